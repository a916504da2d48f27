"""Metrics as plain functions of single texts, for a training oracle and for minimum Bayes risk decoding."""

from collections.abc import Callable, Sequence

from penwright.errors import OptionError
from penwright.metrics.alignment import align
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Floats
from penwright.metrics.metric import Metric, SummedMetric
from penwright.metrics.registry import is_of_transfer, parse_metric
from penwright.metrics.splitters import choose_splitter


def sentence_scorer(spec: str | Metric) -> Callable[[Sequence[str], Sequence[Sequence[str]]], Floats]:
    """A function that scores each output on its own against its references, with 1 as the best."""
    metric = _comparing(spec)

    def score(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> Floats:
        splitter = choose_splitter(list({text for texts in references for text in texts}))
        return metric.each(Corpus(outputs, references, [None] * len(outputs), splitter)) / metric.bounds[1]

    return score


def pairwise_utility(spec: str | Metric) -> Callable[[Sequence[str]], Floats]:
    """For minimum Bayes risk decoding: a function whose [i, j] scores hypothesis i with hypothesis j as reference."""
    metric = _comparing(spec)

    def utility(hypotheses: Sequence[str]) -> Floats:
        [corpus] = align([hypotheses], None, None, "auto")
        return metric.pairwise(corpus)

    utility.__name__ = spec if isinstance(spec, str) else metric.spec
    return utility


def _comparing(spec: str | Metric) -> SummedMetric:
    metric = parse_metric(spec)
    if not (isinstance(metric, SummedMetric) and metric.needs_references) or is_of_transfer(metric):
        raise OptionError(f"{metric.name} does not score one text against another. Use a utility such as chrf.")
    return metric
