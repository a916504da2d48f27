"""Confidence intervals and paired tests, written once for every metric."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from penwright.errors import InputError
from penwright.records import Score

type Floats = NDArray[np.float64]

RESAMPLES = 1000
MIN_EXAMPLES = 5
"""With fewer, even the span from the worst example to the best misses the truth far more than 5% of the time."""


@dataclass(frozen=True)
class Difference(Score):
    """One system's score minus another's."""

    p_value: float
    """Two-sided: how often a difference this large arises between systems that are equally good."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """A score together with what it takes to test it against another system's."""

    value: float
    replicates: Floats = field(repr=False)
    """The value on each of `resamples`. NaN where it has none."""
    examples: int
    """How many examples bear on the value."""
    bounds: tuple[float, float]
    signature: str
    """What two estimates must share to be comparable."""
    notes: str = ""
    """What a reader should know of this system alone."""

    @property
    def score(self) -> Score:
        low, high, method = _interval(self.value, self.replicates, self.examples, self.bounds)
        return Score(self.value, low, high, "|".join(filter(None, [self.signature, self.notes, method])))

    def versus(self, other: Self) -> Difference:
        """This system minus another that was measured on the same examples."""
        if self.signature != other.signature:
            raise InputError(f"Cannot compare '{self.signature}' with '{other.signature}'. Measure them together.")
        difference, span = self.value - other.value, self.bounds[1] - self.bounds[0]
        examples = min(self.examples, other.examples)
        low, high, method = _interval(difference, self.replicates - other.replicates, examples, (-span, span))
        return Difference(difference, low, high, f"{self.signature}|{method}", self.p_value(other))

    def p_value(self, other: Self) -> float:
        """By the paired bootstrap, moved to a difference of zero."""
        differences = self.replicates - other.replicates
        return _tail_share(differences - np.nanmean(differences), self.value - other.value)


@dataclass(frozen=True, kw_only=True, eq=False)
class SummedEstimate(Estimate):
    """The estimate of a metric that is a function of sums over examples."""

    statistics: Floats = field(repr=False)
    reduce: Callable[[Floats], Floats] = field(repr=False)

    @classmethod
    def of(
        cls,
        statistics: Floats,
        reduce: Callable[[Floats], Floats],
        *,
        bounds: tuple[float, float],
        signature: str,
        notes: str = "",
    ) -> Self:
        """From [examples, k] statistics, and a reduction of [resamples, k] sums."""
        return cls(
            value=float(reduce(statistics.sum(0, keepdims=True))[0]),
            replicates=reduce(np.array([draws @ statistics for draws in resamples(len(statistics))])),
            examples=int(statistics.any(axis=1).sum()),
            bounds=bounds,
            signature=signature,
            notes=notes,
            statistics=statistics,
            reduce=reduce,
        )

    def p_value(self, other: Self) -> float:
        """By swapping the two systems' outputs at random, which unlike the bootstrap holds for few examples."""
        gaps, random = other.statistics - self.statistics, np.random.default_rng(0)
        moved = np.array([random.integers(2, size=len(gaps), dtype=bool) @ gaps for _ in range(RESAMPLES)])
        chance = self.reduce(self.statistics.sum(0) + moved) - self.reduce(other.statistics.sum(0) - moved)
        return _tail_share(chance, self.value - other.value)


def ratio(sums: Floats) -> Floats:
    """The usual reduction: the first sum over the second."""
    return sums[:, 0] / sums[:, 1]


def resamples(examples: int) -> Iterator[NDArray[np.intp]]:
    """How often each example is drawn, per resample. The draws are the same for all systems, which pairs them."""
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(examples, size=examples), minlength=examples)


def _interval(
    value: float, replicates: Floats, examples: int, bounds: tuple[float, float]
) -> tuple[float | None, float | None, str]:
    """The 95% percentile interval, widened as Student's t widens the normal one."""
    if examples < MIN_EXAMPLES:
        return None, None, "ci=none"
    normal, freedom = NormalDist(), examples - 1
    z = normal.inv_cdf(0.975)
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)  # Cornish-Fisher
    tail = normal.cdf(-t * (examples / freedom) ** 0.5)
    low, high = np.clip(np.quantile(replicates[np.isfinite(replicates)], [tail, 1 - tail]), *bounds)
    return min(float(low), value), max(float(high), value), "ci=bootstrap"


def _tail_share(chance: Floats, observed: float) -> float:
    chance = chance[np.isfinite(chance)]
    as_large = np.abs(chance) >= abs(observed) - 1e-9  # A tie must survive rounding.
    return float((as_large.sum() + 1) / (len(chance) + 1))
