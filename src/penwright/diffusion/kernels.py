"""D3PM's transition matrices with a uniform prior (Austin et al. 2021, appendix A.2), none built at a large size.

Distributions are rows. Q(s, t)[i, j] is the probability that token i at step s is j at step t.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from penwright.diffusion.batch import Batch, categorical
from penwright.engine.teaching.head import chunks

DENSE_GAUSSIAN, DENSE_GRAPH = 100, 2048
"""The largest vocabularies for which the paper's own matrices are used."""
_LEAK = 1e-3
"""The rate of jumps to any token. They join the parts of a graph, and keep far tails above the round-off."""
_CLUSTER_RATE = 9.0
_FIRST_BETA, _LAST_BETA = 0.1, 20.0
"""Times the number of steps. With 1,000 that is the paper's schedule, and any other number adds as much noise."""


class Kernel(nn.Module):
    """`s` and `t` are steps, with one for each row."""

    memory = 16
    """As in `Process`."""

    def __init__(self, size: int, timesteps: int) -> None:
        super().__init__()
        self.size, self.timesteps = size, timesteps

    def spread(self, rows: Tensor, s: Tensor, t: Tensor) -> Tensor:
        """rows Q(s, t), in float64, for rows that each sum to 1."""
        raise NotImplementedError

    def row(self, tokens: Tensor, s: Tensor, t: Tensor) -> Tensor:
        return self.spread(self.one_hot(tokens), s, t)

    def column(self, tokens: Tensor, s: Tensor, t: Tensor) -> Tensor:
        """For a symmetric matrix, the row."""
        return self.row(tokens, s, t)

    def corrupt(self, tokens: Tensor, t: Tensor, batch: Batch) -> Tensor:
        """Draw x_t given x_0."""
        draws, runs = batch.tensor(batch.uniform()), chunks(tokens, self.size * self.memory)
        return torch.cat([categorical(self.row(tokens[run], 0 * t[run], t[run]), draws[run]) for run in runs])

    def losses(self, logits: Tensor, clean: Tensor, noised: Tensor, s: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """KL(q(x_s | x_t, x_0) || p(x_s | x_t)), and the same for s = 0, which is the cross-entropy of x_0."""
        log_guess, start = logits.double().log_softmax(1), 0 * s
        column, true = self.column(noised, s, t), self.row(clean, start, s)
        guessed = self.spread(log_guess.exp(), start, s)
        joint = true * column
        true_total, guessed_total = joint.sum(1), (guessed * column).sum(1)
        # The column is a factor of both posteriors, so it cancels in their ratio.
        totals = guessed_total.log() - true_total.log()
        divergence = (joint * (_log(true) - _log(guessed))).sum(1) / true_total + totals
        return divergence, totals - log_guess.gather(1, clean[:, None])[:, 0]

    def _apply(self, *given: Any, **options: Any) -> Any:
        """torch moves a module through this. What was derived from the buffers must not stay behind."""
        vars(self).pop("_derived", None)
        return super()._apply(*given, **options)  # type: ignore[no-untyped-call]

    def one_hot(self, tokens: Tensor) -> Tensor:
        zeros = torch.zeros(len(tokens), self.size, dtype=torch.float64, device=tokens.device)
        return zeros.scatter_(1, tokens[:, None], 1)


class Walk(Kernel):
    """Q(s, t) = exp((clock[t] - clock[s]) R), for a symmetric rate matrix R that also jumps to any token."""

    clock: Tensor
    leak = _LEAK

    def __init__(self, size: int, timesteps: int) -> None:
        super().__init__(size, timesteps)
        self.register_buffer("clock", torch.zeros(timesteps + 1, dtype=torch.float64))

    def spread(self, rows: Tensor, s: Tensor, t: Tensor) -> Tensor:
        return self.after(rows, (self.clock[t] - self.clock[s])[:, None])

    def after(self, rows: Tensor, time: Tensor) -> Tensor:
        # No time must leave a probability of 0 at exactly 0.
        walked = torch.where(time == 0, rows, self._walk(rows, time).clamp_min(0))
        return walked * (-self.leak * time).exp() - (-self.leak * time).expm1() / self.size

    def _walk(self, rows: Tensor, time: Tensor) -> Tensor:
        return rows


class Uniform(Walk):
    """With the cosine schedule of Hoogeboom et al. (2021). Its matrices have two different entries each."""

    leak, memory = 1.0, 1

    def __init__(self, size: int, timesteps: int) -> None:
        super().__init__(size, timesteps)
        kept = np.cos(math.pi / 2 * (np.arange(timesteps + 1) / timesteps + 0.008) / 1.008)
        self.clock[1:] = torch.from_numpy(-np.log(np.maximum(kept[1:] / kept[:-1], 0.001)).cumsum())

    def corrupt(self, tokens: Tensor, t: Tensor, batch: Batch) -> Tensor:
        others = batch.tensor(batch.draw(lambda random, length: random.integers(self.size, size=length)))
        return torch.where(batch.tensor(batch.uniform()) < (-self.clock[t]).exp(), tokens, others)

    def losses(self, logits: Tensor, clean: Tensor, noised: Tensor, s: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior has one value at x_0, one at x_t and one everywhere else, so one sum is all that is dense."""
        (kept_s, moved_s), (kept, moved), (kept_t, moved_t) = (
            ((-time).exp(), -(-time).expm1() / self.size)
            for time in (self.clock[s], self.clock[t] - self.clock[s], self.clock[t])
        )
        # With s = 0 the sum has no weight, and any floor will do.
        floor = torch.where(s > 0, moved_s / kept_s, 1)
        log_ends, log_sum = _LogSum.apply(logits, torch.stack([clean, noised], 1), floor.float())
        (log_clean, log_noised), is_same = log_ends.unbind(1), clean == noised
        true_total = kept_t * is_same + moved_t
        totals = (kept_t * log_noised.exp() + moved_t).log() - true_total.log()

        def log_ratio(log_guess: Tensor, is_clean: Tensor | int) -> Tensor:
            return _log(kept_s * is_clean + moved_s) - torch.logaddexp(log_guess - self.clock[s], moved_s.log())

        everywhere = (1 + floor).log() - floor.log() - log_sum
        divergence = (
            moved_s * moved * everywhere
            + kept_s * (moved + kept * is_same) * log_ratio(log_clean, 1)
            + moved_s * kept * log_ratio(log_noised, is_same)
        )
        return divergence / true_total + totals, totals - log_clean


class _LogSum(torch.autograd.Function):
    """For p = softmax(logits): log p at two tokens of each row, and the sum of log(1 + p / floor).

    Autograd would take a dozen passes through memory. Here a few rows at a time stay in the cache.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, tokens: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(logits, tokens, floor)
        ends, sums = [], []
        for run in _cached_runs(logits):
            logs = logits[run].log_softmax(1, dtype=torch.float32)
            ends.append(logs.gather(1, tokens[run]))
            sums.append(logs.exp_().div_(floor[run, None]).add_(1).log_().sum(1))
        return torch.cat(ends).double(), torch.cat(sums).double()

    @staticmethod
    def backward(ctx: Any, of_ends: Tensor, of_sums: Tensor) -> tuple[Tensor | None, ...]:
        logits, tokens, floor = ctx.saved_tensors
        gradient, of_ends, of_sums = torch.empty_like(logits), of_ends.float(), of_sums.float()
        for run in _cached_runs(logits):
            chances = logits[run].softmax(1, dtype=torch.float32)
            of_logs = chances.div(chances + floor[run, None]).mul_(of_sums[run, None])
            of_logs.scatter_add_(1, tokens[run], of_ends[run])
            gradient[run] = of_logs.addcmul_(chances, of_logs.sum(1, keepdim=True), value=-1)
        return gradient, None, None


class Ordered(Kernel):
    """A kernel under which tokens jump to their neighbours in some order."""

    order: Tensor
    """The tokens, from first to last."""

    def __init__(self, size: int, timesteps: int) -> None:
        super().__init__(size, timesteps)
        self.register_buffer("order", torch.arange(size))
        self.betas = np.linspace(_FIRST_BETA, _LAST_BETA, timesteps) / timesteps


class Gaussian(Ordered):
    """The discretised Gaussian, with every product of its steps from 0 stored."""

    def spread(self, rows: Tensor, s: Tensor, t: Tensor) -> Tensor:
        return self._times(rows, s, t, transposed=False)

    def column(self, tokens: Tensor, s: Tensor, t: Tensor) -> Tensor:
        return self._times(self.one_hot(tokens), s, t, transposed=True)

    def _times(self, rows: Tensor, s: Tensor, t: Tensor, *, transposed: bool) -> Tensor:
        """The rows of one text share their steps."""
        spans, counts = (s * (self.timesteps + 1) + t).unique_consecutive(return_counts=True)
        matrices = (self._matrix(*divmod(span, self.timesteps + 1)) for span in spans.tolist())
        runs = zip(rows.split(counts.tolist()), matrices, strict=True)
        return torch.cat([run @ (matrix.T if transposed else matrix) for run, matrix in runs])

    def _matrix(self, s: int, t: int) -> Tensor:
        steps, from_start = self._derived
        return functools.reduce(torch.matmul, steps[s:t]) if s else from_start[t]

    @functools.cached_property
    def _derived(self) -> tuple[list[Tensor], list[Tensor]]:
        with torch.inference_mode(False):
            ranks, reach = (
                self.order.argsort().double(),
                torch.arange(1 - self.size, self.size, device=self.order.device),
            )
            steps = []
            for beta in self.betas:
                sharpness = -4 / (max(1, self.size - 1) ** 2 * beta)
                step = (sharpness * (ranks[:, None] - ranks) ** 2).exp() / (sharpness * reach.double() ** 2).exp().sum()
                steps.append(step + torch.diag(1 - step.sum(1)))
            return steps, list(itertools.accumulate(steps, torch.matmul, initial=torch.diag(torch.ones_like(ranks))))


class ReflectedWalk(Ordered, Walk):
    """For any vocabulary: a walk between two walls with the Gaussian's variance. Cosines diagonalise it."""

    def __init__(self, size: int, timesteps: int) -> None:
        super().__init__(size, timesteps)
        self.clock[1:] = torch.from_numpy(self.betas.cumsum())

    def _walk(self, rows: Tensor, time: Tensor) -> Tensor:
        ordered, size = rows.index_select(1, self.order), self.size
        waves = torch.arange(size + 1, dtype=torch.float64, device=rows.device) * (math.pi / size)
        decay = (time * ((size - 1) ** 2 / -4 * (waves / 2).sin() ** 2)).exp()
        mirrored = torch.fft.irfft(torch.fft.rfft(torch.cat([ordered, ordered.flip(1)], 1)) * decay)
        return mirrored.index_select(1, self.order.argsort())  # type: ignore[no-any-return]


class Graph(Walk):
    """The embedding-distance kernel: a walk on the graph of nearest neighbours."""

    neighbours: Tensor
    """[size, k]."""

    def __init__(self, size: int, timesteps: int, neighbours: int) -> None:
        super().__init__(size, timesteps)
        self.register_buffer("neighbours", torch.zeros(size, min(neighbours, size - 1), dtype=torch.int64))

    def _walk(self, rows: Tensor, time: Tensor) -> Tensor:
        rates, modes = self._derived
        return (rows @ modes * (time * rates).exp()) @ modes.T

    @functools.cached_property
    def _derived(self) -> tuple[Tensor, Tensor]:
        """The rate matrix's eigenvalues and eigenvectors."""
        with torch.inference_mode(False):
            links = self.clock.new_zeros(self.size, self.size).scatter_(1, self.neighbours, 1)
            links = (links + links.T) / (2 * self.neighbours.shape[1])
            rates, modes = torch.linalg.eigh(links - torch.diag(links.sum(1)))
            return rates.clamp_max(0), modes


class Clusters(Walk):
    """For a large vocabulary: a token stays, jumps within its cluster of embeddings, or jumps anywhere."""

    leak = 1.0
    clusters: Tensor
    """[size]: each token's, numbered below the size."""

    def __init__(self, size: int, timesteps: int) -> None:
        super().__init__(size, timesteps)
        self.register_buffer("clusters", torch.zeros(size, dtype=torch.int64))

    def _walk(self, rows: Tensor, time: Tensor) -> Tensor:
        members = self.clusters.bincount()
        means = rows.new_zeros(len(rows), len(members)).index_add(1, self.clusters, rows) / members.clamp_min(1)
        return means.index_select(1, self.clusters).lerp(rows, (-_CLUSTER_RATE * time).exp())


def make_kernel(name: str, size: int, timesteps: int, neighbours: int) -> Kernel:
    if name == "gaussian":
        # The paper's steps add no noise if their deviation is far below 1, and too little if they are few.
        mixes = (size - 1) ** 2 * _LAST_BETA / timesteps >= 4 and timesteps >= 50
        return (Gaussian if mixes and size <= DENSE_GAUSSIAN else ReflectedWalk)(size, timesteps)
    if name == "embedding":
        return Graph(size, timesteps, neighbours) if size <= DENSE_GRAPH else Clusters(size, timesteps)
    return Uniform(size, timesteps)


def _log(chances: Tensor) -> Tensor:
    return chances.clamp_min(1e-300).log()


def _cached_runs(logits: Tensor) -> list[slice]:
    rows = max(1, (1 << 17) // logits.shape[1]) if logits.device.type == "cpu" else len(logits)
    return [slice(first, first + rows) for first in range(0, len(logits), rows)]
