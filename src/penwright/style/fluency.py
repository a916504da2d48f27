"""A trigram model of each style's words, with interpolated Kneser-Ney smoothing (Chen and Goodman 1998)."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from penwright.engine.frontier import Integers

MOST_WORDS = (1 << 21) - 2
"""Three words make one 63-bit key."""
_BITS, _EDGE, UNKNOWN = 21, MOST_WORDS, MOST_WORDS + 1
_DISCOUNT = 0.75


class Trigrams:
    def __init__(self, stored: Mapping[str, Integers]) -> None:
        """It has the sorted `keys` of the trigrams, and their `counts`. The lower orders follow from those."""
        self.stored, keys, counts = stored, stored["keys"], stored["counts"]
        self._orders: list[tuple[Integers, ...]] = []
        for order in (3, 2, 1):
            contexts, firsts, kinds = np.unique(keys >> _BITS, return_index=True, return_counts=True)
            self._orders.insert(0, (keys, counts, contexts, np.add.reduceat(counts, firsts), kinds))
            keys, counts = np.unique(keys & ((1 << _BITS * (order - 1)) - 1), return_counts=True)

    @classmethod
    def count(cls, sentences: Sequence[Sequence[int] | Integers]) -> Self:
        return cls(dict(zip(("keys", "counts"), np.unique(_keys(sentences), return_counts=True), strict=True)))

    def log_probabilities(self, sentences: Sequence[Sequence[int] | Integers]) -> np.ndarray:
        """[sentences], their ends included."""
        trigrams, places = np.unique(_keys(sentences), return_inverse=True)
        chances = np.full(len(trigrams), 1 / (len(self._orders[0][0]) + 1))
        for order, (keys, counts, contexts, totals, kinds) in enumerate(self._orders, 1):
            asked = trigrams & ((1 << _BITS * order) - 1)
            [count], (total, kind) = _look_up(keys, asked, counts), _look_up(contexts, asked >> _BITS, totals, kinds)
            smoothed = (np.maximum(count - _DISCOUNT, 0) + _DISCOUNT * kind * chances) / np.maximum(total, 1)
            chances = np.where(total, smoothed, chances)
        sizes = np.array([len(words) + 1 for words in sentences])
        return np.add.reduceat(np.log(chances)[places], sizes.cumsum() - sizes)


def _keys(sentences: Sequence[Sequence[int] | Integers]) -> Integers:
    """One for each word and each end."""
    words = np.fromiter((word for own in sentences for word in (_EDGE, _EDGE, *own, _EDGE)), np.int64)
    sizes = np.array([len(own) + 3 for own in sentences])
    keys = words[:-2] << 2 * _BITS | words[1:-1] << _BITS | words[2:]
    return np.delete(keys, (sizes.cumsum()[:-1, None] - [1, 2]).ravel())


def _look_up(keys: Integers, asked: Integers, *columns: Integers) -> list[Integers]:
    places = keys.searchsorted(asked).clip(max=len(keys) - 1)
    return [np.where(keys[places] == asked, column[places], 0) for column in columns]
