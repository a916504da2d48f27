"""What decoding asks of a model: start prompts, extend hypotheses, score the next token."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Integers = NDArray[np.int64]


@dataclass(eq=False)
class Branches:
    """The live hypotheses of one prompt. Dropping this object frees their memory."""

    states: Floats
    """[hypotheses, hidden]: the final hidden state at the last token of each."""
    prompt_states: Floats
    """[tokens, hidden]: the same along the prompt, or at the start token of an encoder-decoder model."""
    cache: Any
    """Whatever the frontier needs to continue them."""
    source_states: Floats | None = None
    """[tokens, hidden]: the encoder's final states, if there is an encoder."""


PREVIOUS = -1
"""Where a frontier has a guesser, a growth may be a chain, in which each parent but the first is the one before."""


class Growth(NamedTuple):
    """Hypothesis `i` becomes hypothesis `parents[i]` followed by `tokens[i]`. The old ones are gone afterwards."""

    branches: Branches
    parents: Sequence[int]
    tokens: Sequence[int]


class Frontier(Protocol):
    """A model seen as growing hypotheses. Each call serves many prompts, which never affect each other."""

    def start(self, prompts: Sequence[Sequence[int]]) -> list[Branches]:
        """Read the prompts. Each gets one hypothesis, with nothing generated yet."""

    def extend(self, growths: Sequence[Growth]) -> None:
        """Grow each prompt's hypotheses by one token."""

    def logits(self, picks: Sequence[tuple[Branches, Sequence[int]]]) -> list[Floats]:
        """[picked, vocabulary] per prompt: next-token logits of the picked hypotheses, free to be overwritten."""


class UnsupportedError(Exception):
    """A back end cannot run this model, so a more general one has to."""


def split_rows(rows: Floats, counts: Sequence[int]) -> list[Floats]:
    """Views of consecutive runs of `counts` rows."""
    ends = np.cumsum(counts).tolist()
    return [rows[end - count : end] for count, end in zip(counts, ends, strict=True)]


def batches[Item](items: Iterable[Item], size: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """Consecutive items whose sizes add up to `limit` at most, or one item that is larger."""
    batch: list[Item] = []
    total = 0
    for item in items:
        if batch and total + size(item) > limit:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch
