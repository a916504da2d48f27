"""What a metric is."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from penwright.errors import InputError
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Estimate, Floats, SummedEstimate, ratio
from penwright.specs import Options


class UndefinedScoreError(InputError):
    """The texts are too few or too short for a metric to have any value."""


class Metric(Options, ABC):
    """Subclass this only if the metric is not a function of sums over examples; otherwise see `SummedMetric`."""

    bounds: ClassVar[tuple[float, float]]
    needs_references: ClassVar[bool] = False
    needs_sources: ClassVar[bool] = False

    @abstractmethod
    def estimate(self, corpus: Corpus) -> Estimate:
        """The value and its replicates. A subclass of `Estimate` can bring its own interval and paired test."""

    def settings(self, corpus: Corpus) -> dict[str, object]:
        """What decides the value besides the options."""
        return {"splitter": corpus.splitter.name}

    def notes(self, corpus: Corpus) -> dict[str, int]:
        """Counts that a reader should know of this system alone. Zeros are not shown."""
        return {"empty": sum(not output.strip() for output in corpus.outputs)}

    def footnote(self, corpus: Corpus) -> str:
        return "|".join(f"{key}={count}" for key, count in self.notes(corpus).items() if count)

    def signature(self, corpus: Corpus) -> str:
        settings = self.settings(corpus)
        if self.needs_references:
            counts = set(map(len, corpus.references))
            settings["refs"] = min(counts) if len(counts) == 1 else f"{min(counts)}-{max(counts)}"
        return "|".join([self.spec, *(f"{key}={value}" for key, value in settings.items()), f"texts={len(corpus)}"])

    def check(self, corpus: Corpus) -> None:
        """Refuse a corpus that lacks what this metric reads."""
        if self.needs_references:
            self._require("a reference", [bool(references) for references in corpus.references])
        if self.needs_sources:
            self._require("a source or prompt", [source is not None for source in corpus.sources])

    def _require(self, what: str, present: Sequence[bool]) -> None:
        if not all(present):
            lack = f"example {present.index(False) + 1} has none" if any(present) else "none were given"
            raise InputError(f"{self.name} needs {what} for every output, but {lack}.")


class SummedMetric(Metric):
    """Statistics per example and a reduction of their sums. The interval and the paired test follow from those."""

    @abstractmethod
    def statistics(self, corpus: Corpus) -> Floats:
        """[examples, k]. A row of zeros is an example that does not count, such as a text too short to score."""

    def reduce(self, sums: Floats) -> Floats:
        """[resamples, k] to [resamples]; by default the first sum over the second. Zero over zero is left as NaN."""
        return ratio(sums)

    def why_undefined(self) -> str:
        return "no text is long enough to score"

    def estimate(self, corpus: Corpus) -> SummedEstimate:
        statistics = self.statistics(corpus)
        reduce = np.errstate(divide="ignore", invalid="ignore")(self.reduce)
        [value] = reduce(statistics.sum(0, keepdims=True))
        if not np.isfinite(value):
            raise UndefinedScoreError(f"{self.spec} has no value: {self.why_undefined()}.")
        signature = self.signature(corpus)
        if corpus.groups is not None:
            by_text, statistics = statistics, np.zeros((max(corpus.groups) + 1, statistics.shape[1]))
            np.add.at(statistics, np.asarray(corpus.groups), by_text)
            signature += f"|groups={len(statistics)}"
        return SummedEstimate.of(
            statistics, reduce, bounds=self.bounds, signature=signature, notes=self.footnote(corpus)
        )

    def each(self, corpus: Corpus) -> Floats:
        """The score of every example on its own."""
        return self.reduce(self.statistics(corpus))

    def pairwise(self, corpus: Corpus) -> Floats:
        """[i, j] is the score of output i with output j as its only reference."""
        size = len(corpus)
        pairs = Corpus(
            [output for output in corpus.outputs for _ in range(size)],
            [(output,) for output in corpus.outputs] * size,
            [None] * size**2,
            corpus.splitter,
        )
        return self.each(pairs).reshape(size, size)


def averaged(values: ArrayLike) -> Floats:
    """The statistics whose default reduction is the mean of one value per example."""
    column = np.asarray(values, dtype=np.float64)
    return np.column_stack([column, np.ones_like(column)])


def expanded(value: Any) -> Any:
    """For an option that names a model."""
    return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value  # noqa: PTH111 - or a Hub name
