"""The training losses as plain functions of tensors, for any loop.

`logits` is [rows, positions, vocabulary] and `labels` [rows, positions]. The logits at a position predict the label at
that same position, so shift a causal model's labels first. A label of -100 is padding. Each loss is a mean, or with
`total` a sum divided by that number, which lets the passes of one update share a denominator.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

IGNORE = -100
SEQUENCE_FLOOR = 1e-20
_CACHED_VALUES = 1 << 18


def mle_loss(logits: Tensor, labels: Tensor, *, total: float | None = None) -> Tensor:
    """The negative log-likelihood of a label."""
    real = labels != IGNORE
    picked = picked_log_probs(logits.flatten(0, -2), labels.clamp(min=0).reshape(-1, 1))
    return _mean(-picked.view_as(labels).where(real, 0), real, total)


def simctg_loss(hidden: Tensor, mask: Tensor, margin: float = 0.5, *, total: float | None = None) -> Tensor:
    """SimCTG's contrastive term (Su et al. 2022), which is added to `mle_loss`.

    The mean of max(0, margin - 1 + cos(h_i, h_j)) over the pairs of different real positions of a row. `hidden` is
    [rows, positions, width], the final hidden states, and `mask` is [rows, positions], true or 1 at real tokens.
    """
    real = mask.bool()
    with torch.autocast(hidden.device.type, enabled=False):
        directions = functional.normalize(_widened(hidden).where(real[..., None], 0), dim=-1, eps=1e-8)
        cosines = directions @ directions.transpose(1, 2)
    pairs = real[:, :, None] & real[:, None] & ~torch.eye(real.shape[1], dtype=torch.bool, device=real.device)
    return _mean(functional.relu(cosines + (margin - 1)) * pairs, pairs, total)


def unlikelihood_loss(logits: Tensor, labels: Tensor, *, total: float | None = None) -> Tensor:
    """The token-level term of Welleck et al. 2020, which is added to `mle_loss`.

    Per label, the sum of -log(1 - p(c)) over the other tokens c that are earlier labels of its row, each counted once.
    """
    candidates = earlier_labels(labels).flatten(0, 1)
    picked = picked_log_probs(logits.flatten(0, 1), candidates.clamp(min=0))
    return _mean(unlikelihood(picked, candidates != IGNORE), labels != IGNORE, total)


def sequence_unlikelihood_loss(logits: Tensor, labels: Tensor, n: int = 4, *, total: float | None = None) -> Tensor:
    """The sequence-level loss of Welleck et al. 2020. `labels` are tokens that the model generated itself.

    Per generated token, -log(1 - p(token)) if it is part of an n-gram that occurred earlier in its row, and else 0.
    """
    picked = picked_log_probs(logits.flatten(0, 1), labels.clamp(min=0).reshape(-1, 1))
    return _mean(unlikelihood(picked, repeated(labels, n).reshape(-1, 1), SEQUENCE_FLOOR), labels != IGNORE, total)


def n_pairs_loss(
    cosines: Tensor, scores: Tensor, margin: float = 0.01, tie: float = 0.01, *, totals: Tensor | None = None
) -> Tensor:
    """CoNT's loss (An et al. 2022). Both tensors are [sources, candidates], with the best by `scores` first.

    For ranks r < s whose scores are more than `tie` apart, max(0, cos_s - cos_r + margin * (s - r)). It is averaged
    over the pairs of each gap in rank, or divided by that gap's entry in `totals`, and summed over the gaps. A score of
    NaN is padding.
    """
    gaps, kept = _rank_gaps(scores), _ranked_pairs(scores, tie)
    hinges = functional.relu(cosines[:, None] - cosines[:, :, None] + margin * gaps)
    totals = count_pairs(scores, tie) if totals is None else totals
    return (hinges.where(kept, 0) / totals.clamp(min=1)[gaps]).sum()


def count_pairs(scores: Tensor, tie: float) -> Tensor:
    """[candidates]: how many pairs `n_pairs_loss` keeps at each gap in rank."""
    return (
        _rank_gaps(scores).expand(len(scores), -1, -1)[_ranked_pairs(scores, tie)].bincount(minlength=scores.shape[1])
    )


def info_nce_loss(cosines: Tensor, mask: Tensor, temperature: float = 0.1, *, total: float | None = None) -> Tensor:
    """The cross-entropy of picking each row's first column, its positive, among the columns where `mask` is true."""
    terms = -(cosines / temperature).where(mask.bool(), -torch.inf).log_softmax(1)[:, 0]
    return _mean(terms, torch.ones_like(terms), total)


def unlikelihood(log_probs: Tensor, unwanted: Tensor, floor: float = 1e-5) -> Tensor:
    """-log max(1 - p, floor) where `unwanted`, and 0 elsewhere."""
    return -(-log_probs.expm1()).clamp(min=floor).log() * unwanted


def earlier_labels(labels: Tensor) -> Tensor:
    """[rows, positions, positions]: for each label, the distinct other labels before it; all else is -100."""
    same = labels[:, :, None] == labels[:, None]
    is_first = ~same.tril(-1).any(-1)
    wanted = (~same).tril(-1) & is_first[:, None] & (labels != IGNORE)[:, :, None]
    return labels[:, None].where(wanted, IGNORE)


def repeated(labels: Tensor, n: int) -> Tensor:
    """[rows, positions]: true on every token of an n-gram that also starts earlier in its row."""
    grams = functional.pad(labels, (0, n - 1), value=IGNORE).unfold(1, n, 1)
    starts = (grams[:, :, None] == grams[:, None]).all(-1).tril(-1).any(-1) & (grams != IGNORE).all(-1)
    return functional.pad(starts, (n - 1, 0)).unfold(1, n, 1).any(-1)


def picked_log_probs(logits: Tensor, picks: Tensor) -> Tensor:
    """`logits.log_softmax(-1).gather(-1, picks)` in at least float32, for [tokens, vocabulary] logits."""
    picked: Tensor = _Picked.apply(logits, picks)
    return picked


class _Picked(torch.autograd.Function):
    """Plain autograd would make four more tensors of the logits' size. This makes one, a cacheful at a time."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, picks: Tensor) -> Tensor:
        ctx.save_for_backward(logits, picks)
        ctx.rows = max(1, _CACHED_VALUES // logits.shape[1] if logits.device.type == "cpu" else len(logits))
        blocks = zip(logits.split(ctx.rows), picks.split(ctx.rows), strict=True)
        return torch.cat([_widened(block).log_softmax(1).gather(1, ids) for block, ids in blocks])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        logits, picks = ctx.saved_tensors
        result = torch.empty_like(logits)
        parts = (result, logits, picks, gradient, -gradient.sum(1, keepdim=True))
        for out, block, ids, own, shared in zip(*(part.split(ctx.rows) for part in parts), strict=True):
            out.copy_(_widened(block).softmax(1).mul_(shared).scatter_add_(1, ids, own))
        return result, None


def _rank_gaps(scores: Tensor) -> Tensor:
    ranks = torch.arange(scores.shape[1], device=scores.device)
    return (ranks - ranks[:, None]).clamp(min=0)


def _ranked_pairs(scores: Tensor, tie: float) -> Tensor:
    return (scores[:, :, None] - scores[:, None] > tie).triu(1)


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _mean(terms: Tensor, counted: Tensor, total: float | None) -> Tensor:
    return terms.sum() / (counted.sum().clamp(min=1) if total is None else max(total, 1))
