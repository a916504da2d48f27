"""Tokenised examples, mapped from disk, and the order in which a run meets them."""

import copy
import functools
import hashlib
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from penwright.engine.frontier import Integers, batches
from penwright.training.files import explaining_failure

_ENTRY = np.dtype(
    [("start", "<i8"), ("source", "<i4"), ("tokens", "<i4"), ("first", "<i4"), ("is_reply", "?"), ("group", "<u4")]
)
_TOKEN = np.dtype("<i4")
_FEWEST_TO_SPLIT = 100
_MOST_HELD_OUT = 2000
_MOST_ALTERNATIVES = 64


class Example(NamedTuple):
    tokens: Integers
    """What the decoder reads and writes. An encoder-decoder model's start token comes first."""
    first: int = 1
    """The tokens from here on are to be predicted."""
    source: Integers = np.empty(0, np.int64)
    """What the encoder reads, if there is one."""
    alternatives: Sequence[Integers] = ()
    """The labels of other examples with this source, if the objective asked for them."""
    is_reply: bool = False
    """Whether the tokens before `first` are a causal model's prompt."""

    @property
    def size(self) -> int:
        return len(self.source) + len(self.tokens)

    @property
    def is_pair(self) -> bool:
        return self.is_reply or len(self.source) > 0

    @property
    def labels(self) -> Integers:
        return self.tokens[self.first :]

    @property
    def prompt(self) -> Integers:
        """What `generate` would be given to write the labels."""
        return self.source if len(self.source) else self.tokens[: self.first]


def write_corpus(examples: Iterable[Example], stem: Path) -> tuple[int, str]:
    """Returns how many there were, and a fingerprint of them."""
    digest, start, count = hashlib.sha256(), 0, 0
    for batch in batches(examples, lambda example: example.size, 1 << 16):
        entries = []
        for one in batch:
            # Copies of a text, and the references of one source, must not end up on both sides of a split.
            group = zlib.crc32((one.prompt if one.is_pair else one.tokens).tobytes())
            entries.append((start, len(one.source), len(one.tokens), one.first, one.is_reply, group))
            start += one.size
        tokens = np.concatenate([part for one in batch for part in (one.source, one.tokens)]).astype(_TOKEN)
        for suffix, values in ((".tokens", tokens), (".index", np.array(entries, _ENTRY))):
            with explaining_failure(stem), stem.with_suffix(suffix).open("ab" if count else "wb") as file:
                file.write(values.data)
            digest.update(values.data)
        count += len(batch)
    return count, digest.hexdigest()[:16]


class Corpus:
    def __init__(self, stem: Path) -> None:
        self._tokens = np.memmap(stem.with_suffix(".tokens"), _TOKEN, "r").view(np.ndarray)
        self._index = np.memmap(stem.with_suffix(".index"), _ENTRY, "r").view(np.ndarray)
        self._rows: Integers | None = None
        self._by_group: tuple[Integers, NDArray[np.uint32]] | None = None
        self.mean_size = len(self._tokens) / len(self._index)

    def __len__(self) -> int:
        return len(self._index if self._rows is None else self._rows)

    @property
    def longest(self) -> int:
        """Among all the file's examples, held out or not."""
        return int(self._index["tokens"].max())

    def __getitem__(self, row: int) -> Example:
        entry = row if self._rows is None else int(self._rows[row])
        example = self._read(entry)
        if self._by_group is None:
            return example
        entries, groups = self._by_group
        first = groups.searchsorted(group := self._index[entry]["group"])
        near = slice(first, first + _MOST_ALTERNATIVES)
        others = (self._read(other) for other in entries[near][groups[near] == group] if other != entry)
        return example._replace(
            alternatives=[one.labels for one in others if np.array_equal(one.source, example.source)]
        )

    def with_alternatives(self) -> Self:
        found, entries = copy.copy(self), np.argsort(self._index["group"], kind="stable")
        found._by_group = entries, self._index["group"][entries]
        return found

    def scrambled(self) -> Self:
        """In an order that has nothing to do with the file's, so that any run of rows is a fair sample."""
        return self._select(np.random.default_rng(0).permutation(len(self) if self._rows is None else self._rows))

    def split(self, share: float | None) -> tuple[Self, Self | None]:
        """Hold about this share out for validation. By default that is 5%, or none of a very small corpus."""
        groups = self._index["group"]
        if share is None:
            share = min(0.05, _MOST_HELD_OUT / len(groups)) if len(groups) >= _FEWEST_TO_SPLIT else 0
        count = int(share * len(groups))
        held: NDArray[np.bool_] = groups < np.partition(groups, count)[count]
        if not held.any():
            return self, None
        return self._select(np.flatnonzero(~held)), self._select(np.flatnonzero(held)).scrambled()

    def _read(self, entry: int) -> Example:
        start, source, length, first, is_reply, _ = self._index[entry].tolist()
        both = self._tokens[start : start + source + length].astype(np.int64)
        return Example(both[source:], first, both[:source], is_reply=is_reply)

    def _select(self, rows: Integers) -> Self:
        selection = copy.copy(self)
        selection._rows = rows
        return selection


class Shuffle:
    """Epoch after epoch of shuffled rows. A batch depends on the seed and the step alone, so resuming replays none."""

    def __init__(self, rows: int, batch_size: int, seed: int) -> None:
        self._rows, self._batch_size = rows, batch_size
        self._order = functools.lru_cache(maxsize=1)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(rows)
        )

    def batch(self, step: int) -> Sequence[int]:
        """The rows of the update that follows `step` others."""
        places = (divmod(step * self._batch_size + offset, self._rows) for offset in range(self._batch_size))
        return [int(self._order(epoch)[place]) for epoch, place in places]
