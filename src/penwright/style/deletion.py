"""Deleting, one word after another, whatever most lowers the probability of a sentence's style (Lee 2020)."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from penwright.engine.frontier import Integers
from penwright.style.classifier import SHORTEST, WIDTHS, WORDS_AT_ONCE, Classifier, log_odds


@dataclass
class Deletion:
    style: int
    left: list[int]
    """The places of the words that remain."""
    budget: int
    order: list[int] = field(default_factory=list)
    """Those of the deleted ones."""
    ranking: Sequence[int] = ()
    """Every place that may be deleted, by what deleting it alone does."""


def budget(length: int, beta: float) -> int:
    """Exactly: in floating point, (1 - 0.8) * 10 is less than 2."""
    return min(length - 1, math.floor((1 - Fraction(str(beta))) * length))


@torch.no_grad()
def delete(
    classifier: Classifier,
    products: Tensor,
    sentences: Sequence[Integers],
    styles: Sequence[int],
    alpha: float,
    budgets: Sequence[int],
    kept: Sequence[Sequence[bool]] | None = None,
) -> list[Deletion]:
    """Each goes on until its style's probability is below `alpha`, or its budget is spent. `kept` words stay.

    The longest sentences go first, and join the next as they shrink, so that no batch needs a mask.
    """
    if kept is not None:
        budgets = [min(most, len(own) - sum(own)) for most, own in zip(budgets, kept, strict=True)]
    found = [
        Deletion(style, [*range(len(words))], most)
        for words, style, most in zip(sentences, styles, budgets, strict=True)
    ]
    waiting, neutral = defaultdict(list), float(torch.tensor(alpha, dtype=torch.float64).logit())
    for index, one in enumerate(found):
        if one.budget > 0:
            waiting[len(one.left)].append(index)
    for length in range(max(waiting, default=0), 1, -1):
        size = max(1, WORDS_AT_ONCE // length)
        for some in (waiting[length][first : first + size] for first in range(0, len(waiting[length]), size)):
            logits = without_each(classifier, products, [sentences[index][found[index].left] for index in some])
            odds = log_odds(logits, classifier.tensor([styles[index] for index in some])).T.cpu().numpy()
            if kept is not None:
                odds[[[kept[index][place] for place in found[index].left] for index in some]] = np.inf
            # The rightmost of equals comes first.
            ranks = length - 1 - odds[:, ::-1].argsort(1, kind="stable")
            for index, own, ranking in zip(some, odds, ranks.tolist(), strict=True):
                if not (one := found[index]).order:
                    one.ranking = ranking[: np.isfinite(own).sum()]
                one.order.append(one.left.pop(ranking[0]))
                if own[ranking[0]] >= neutral and len(one.order) < one.budget:
                    waiting[length - 1].append(index)
    return found


def without_each(classifier: Classifier, products: Tensor, sentences: Sequence[Integers]) -> Tensor:
    """[places, sentences, styles]: the logits with the word at each place cut out, for sentences of one length.

    Only the windows that span the cut are new. Each is the start of one old window and the rest of the next.
    """
    length = len(sentences[0])
    grid, pooled = classifier.grid(sentences, max(length, SHORTEST + 1), products), []
    for width, taps in zip(WIDTHS, products.split(WIDTHS), strict=True):
        *starts, whole = classifier.partial_sums(taps, grid)
        count = len(whole) - 1
        best = whole.new_full((len(grid), *whole.shape[1:]), -torch.inf)
        best[width:] = _running_maximum(whole[:-1])
        best[:count].clamp_min_(_running_maximum(whole[1:].flip(0)).flip(0))
        for cut, start in enumerate(starts, 1):
            best[cut : cut + count].clamp_min_((whole[1:] - start[1:]).add_(start[:-1]))
        pooled.append(best[:length])
    return classifier.logits(torch.cat(pooled, 2))


def _running_maximum(rows: Tensor) -> Tensor:
    """torch.cummax also finds where each lies, and takes ten times as long on a CPU."""
    rows, reach = rows.clone(), 1
    while reach < len(rows):
        rows[reach:] = torch.maximum(rows[reach:], rows[:-reach])
        reach *= 2
    return rows
