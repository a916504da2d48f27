"""Charts: a label for every span of a text, from the states at its two ends (Kitaev and Klein 2018)."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from penwright.engine.frontier import Integers


def span_item(first: int, last: int) -> int:
    """A span's place among a chart's items, which does not depend on the text's length."""
    return last * (last + 1) // 2 + first


def span_counts(lengths: Integers) -> Integers:
    return lengths * (lengths + 1) // 2


def span_ends(lengths: Integers) -> Integers:
    """[2, spans]: the last and first token of each span, in texts that are laid end to end."""
    starts = np.cumsum(lengths) - lengths
    return np.hstack([np.add(np.tril_indices(n), start) for n, start in zip(lengths, starts, strict=True)])


def span_states(states: Tensor, ends: Tensor) -> Tensor:
    """[tokens, 2 * width] -> [spans, width]."""
    (lasts, firsts), (as_first, as_last) = ends, states.chunk(2, 1)
    return (as_first.index_select(0, firsts) + as_last.index_select(0, lasts)).relu_()


def best_spans(gains: np.ndarray) -> Iterator[tuple[int, int]]:
    """The spans that do not cross and have the highest sum of `gains`, which is [first, last]. This is CKY."""
    size = len(gains)
    best, splits = np.diag(np.maximum(gains.diagonal(), 0)), np.zeros((size, size), np.int64)
    for extra in range(1, size):
        firsts = np.arange(size - extra)
        cuts, lasts = firsts[:, None] + np.arange(extra), firsts + extra
        inside = best[firsts[:, None], cuts] + best[cuts + 1, lasts[:, None]]
        best[firsts, lasts] = inside.max(1) + np.maximum(gains[firsts, lasts], 0)
        splits[firsts, lasts] = firsts + inside.argmax(1)
    waiting = [(0, size - 1)]
    while waiting:
        first, last = waiting.pop()
        if gains[first, last] > 0:
            yield first, last
        if first < last:
            waiting += [(first, cut := int(splits[first, last])), (cut + 1, last)]
