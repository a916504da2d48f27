"""How long the training texts are. A text's length is drawn first, so the denoiser never has to write padding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from penwright.engine.frontier import Integers


@dataclass(frozen=True)
class Lengths:
    counts: Sequence[int]
    """Of the texts with 1, 2, 3 and more tokens."""
    tokens_per_word: float
    deviation: float
    """Of one word's tokens."""

    @classmethod
    def of(cls, tokens: Integers, words: Integers, longest: int) -> Self:
        words = np.maximum(words, 1)
        ratio = tokens.sum() / words.sum()
        deviation = math.sqrt(np.square(tokens - ratio * words).sum() / words.sum())
        return cls(np.bincount(tokens - 1, minlength=longest).tolist(), float(ratio), deviation)

    @property
    def longest(self) -> int:
        return len(self.counts)

    @property
    def chances(self) -> np.ndarray:
        """A length that never occurred stays possible, so that every text has a likelihood."""
        counts = np.array(self.counts) + 0.1 / self.longest
        return counts / counts.sum()  # type: ignore[no-any-return]

    def draw(self, shortest: int, longest: int, random: np.random.Generator) -> int:
        sums = self.chances[shortest - 1 : longest].cumsum()
        return shortest + int(sums.searchsorted(random.random() * sums[-1]))

    def for_words(self, words: int, random: np.random.Generator) -> int:
        return round(words * self.tokens_per_word + random.normal() * self.deviation * math.sqrt(words))
