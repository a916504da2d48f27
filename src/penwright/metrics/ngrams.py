"""Counting n-grams within a text, between texts and across a corpus."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Annotated

import numpy as np
import pydantic

from penwright.metrics.corpus import Tokens
from penwright.metrics.estimates import Floats

Order = Annotated[int, pydantic.Field(ge=1, le=32)]


def ngrams(tokens: Sequence[Hashable], n: int) -> Iterator[Hashable]:
    return iter(tokens) if n == 1 else zip(*(tokens[start:] for start in range(n)), strict=False)


def ngram_count(tokens: Sequence[Hashable], n: int) -> int:
    return max(0, len(tokens) - n + 1)


def fingerprints(tokens: Tokens, n: int) -> Iterator[int]:
    """64 bits for each n-gram. The chance that any two of ten million collide is about 3 in a million."""
    return map(hash, ngrams(tokens, n))


def recurring(documents: Iterable[set[int]]) -> dict[int, int]:
    """The number of documents that hold each fingerprint, where that is two or more.

    Most n-grams occur once. Sorting finds the others in a tenth of the memory that counting them all would take.
    """
    every = np.fromiter(chain.from_iterable(documents), np.int64)
    every.sort()
    repeated, repeats = np.unique(every[1:][every[1:] == every[:-1]], return_counts=True)
    del every
    return dict(zip(repeated.tolist(), (repeats + 1).tolist(), strict=True))


def overlap(first: Mapping[Hashable, int], second: Mapping[Hashable, int]) -> int:
    """The matches between two bags, each item counted as often as the poorer bag has it."""
    common = first.keys() & second.keys()
    return sum(map(min, map(first.__getitem__, common), map(second.__getitem__, common), strict=True))


def overlap_matrix(bags: Sequence[Counter[Hashable]]) -> Floats:
    """The `overlap` of every pair. The diagonal holds each bag's size.

    With one bit for each copy of each item, the overlap of two bags is the number of bits that they share.
    """
    bit_of: defaultdict[Hashable, int] = defaultdict(count().__next__)
    positions = [[bit_of[item, copy] for item, copies in bag.items() for copy in range(copies)] for bag in bags]
    masks = np.zeros((len(bags), len(bit_of) // 64 + 1), np.uint64)
    for mask, bits in zip(masks, positions, strict=True):
        mask[:] = np.packbits(np.bincount(np.array(bits, np.intp), minlength=64 * len(mask))).view(np.uint64)
    return np.array([np.bitwise_count(mask & masks).sum(1) for mask in masks], np.float64)
