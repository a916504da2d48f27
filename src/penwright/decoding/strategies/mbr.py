"""Minimum Bayes risk decoding."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from penwright.decoding.strategies.sampling import Sample
from penwright.decoding.strategy import MAX_WIDTH, Situation, Strategy, register
from penwright.decoding.tree import Hypothesis, Tree
from penwright.errors import OptionError
from penwright.metrics import Metric, pairwise_utility

_POOL = 16
"""Candidates are drawn this many at a time: attention over one shared cache grows with the square of their number."""


@register
class MBR(Sample):
    """Draw candidates, and return the one that agrees best with the others (Eikema and Aziz 2020).

    A candidate's score is its mean utility with each other candidate as the reference.
    """

    name = "mbr"
    samples_per_search = MAX_WIDTH

    epsilon: Annotated[float, Field(ge=0, le=1)] | None = 0.02
    """As in `sample`, but on by default: candidates from the far tail are poor references."""
    samples: Annotated[int, Field(ge=2, le=MAX_WIDTH)] = 16
    utility: str | Metric | Callable[[str, str], float] = "chrf"
    """A metric that takes references, or a function of a text and its reference. Higher is better."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._pairwise()

    def resolve(self, situation: Situation) -> Strategy:
        if situation.samples > self.samples:
            raise OptionError(f"samples={situation.samples} is more than the {self.samples} candidates that mbr draws.")
        return self

    def rows(self, samples: int) -> int:
        return min(self.samples, _POOL)

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        own_randoms, candidates = randoms[0].spawn(self.samples), list[Hypothesis]()
        for first in range(0, self.samples, _POOL):
            candidates += await super().search(tree.twin(), own_randoms[first : first + _POOL])
        best = self.rank([tree.text(candidate) for candidate in candidates])[: len(randoms)]
        return [dataclasses.replace(candidates[index], score=gain) for index, gain in best]

    def rank(self, texts: Sequence[str]) -> list[tuple[int, float]]:
        """Each candidate's index and score, the best first."""
        gains = expected_utility(self._pairwise()(texts))
        return [(int(index), float(gains[index])) for index in np.argsort(-gains, kind="stable")]

    def _pairwise(self) -> Callable[[Sequence[str]], NDArray[Any]]:
        utility = self.utility
        if isinstance(utility, str | Metric):
            return pairwise_utility(utility)
        return lambda texts: np.array([[utility(text, reference) for reference in texts] for text in texts], float)


def expected_utility(pairwise: NDArray[Any]) -> NDArray[Any]:
    """The mean of each row of a [candidates, references] matrix, leaving out a candidate's agreement with itself."""
    gains: NDArray[Any] = (pairwise.sum(axis=1) - pairwise.diagonal()) / (len(pairwise) - 1)
    return gains
