"""Scoring one system, comparing several, and scoring hypotheses against one another."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from penwright.data import Example
from penwright.errors import OptionError
from penwright.metrics.alignment import Outputs, References, Sources, Wanted, align, listed
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Difference, Estimate, Floats
from penwright.metrics.metric import Metric, SummedMetric, UndefinedScoreError
from penwright.metrics.registry import is_of_transfer, parse_metric
from penwright.metrics.splitters import choose_splitter
from penwright.records import Score

Metrics: TypeAlias = str | Metric | Iterable[str | Metric] | None

DEFAULT_METRICS = ("rep-2", "rep-3", "rep-4", "diversity", "length")
DEFAULT_REFERENCE_METRICS = ("bleu", "chrf", "rouge-l")
STYLE_METRICS = ("style-accuracy", "self-bleu")
STYLE_REFERENCE_METRICS = ("g-score", "bleu")
COPY = "input copied"


def evaluate(
    outputs: Outputs,
    metrics: Metrics = None,
    *,
    references: References | None = None,
    sources: Sources | None = None,
    controls: Wanted | None = None,
    splitter: str = "auto",
) -> dict[str, Score]:
    """Score texts or generations. The result is keyed by each metric's spec, as it was given.

    `references` holds a text or a list of texts for each output. It, `sources` and `controls` replace those that
    generations carry. Without `metrics`, the model-free defaults that the texts allow are used.
    """
    [estimates] = measure(
        [outputs], metrics, references=references, sources=sources, controls=controls, splitter=splitter
    )
    return {name: estimate.score for name, estimate in estimates.items()}


def paired_test(
    first: Outputs,
    second: Outputs,
    metrics: Metrics = None,
    *,
    references: References | None = None,
    sources: Sources | None = None,
    splitter: str = "auto",
) -> dict[str, Difference]:
    """By how much `first` outscores `second` on the same examples, and whether chance would explain it."""
    ours, theirs = measure([first, second], metrics, references=references, sources=sources, splitter=splitter)
    return {name: estimate.versus(theirs[name]) for name, estimate in ours.items() if name in theirs}


def measure(
    systems: Sequence[Outputs],
    metrics: Metrics = None,
    *,
    references: References | None = None,
    sources: Sources | None = None,
    controls: Wanted | None = None,
    splitter: str = "auto",
    skip_undefined: bool = False,
) -> list[dict[str, Estimate]]:
    """Measure several systems alike. An estimate has a `score`, and `versus` tests it without measuring again.

    A metric that has no value for a system is an error, unless it is a default or `skip_undefined` is set:
    then it is left out of that system's estimates, with a warning.
    """
    corpora = align(systems, references, sources, splitter, controls)
    if metrics is None:
        have_references = all(all(corpus.references) for corpus in corpora)
        usual, matching = (
            (STYLE_METRICS, STYLE_REFERENCE_METRICS)
            if corpora[0].asked[0].model
            else (DEFAULT_METRICS, DEFAULT_REFERENCE_METRICS)
        )
        metrics, skip_undefined = (*usual, *matching * have_references), True
    chosen = named_metrics(metrics)
    for metric in chosen.values():
        for corpus in corpora:
            metric.check(corpus)

    results = []
    while corpora:
        corpus, estimates = corpora.pop(0), {}  # Popped, so that one system's shared work is held at a time.
        for name, metric in chosen.items():
            try:
                estimates[name] = metric.estimate(corpus)
            except UndefinedScoreError as error:
                if not skip_undefined:
                    raise
                warnings.warn(str(error), stacklevel=2)
        results.append(estimates)
    return results


def copied(outputs: Sequence[Example], metrics: Metrics) -> list[Example] | None:
    """For style transfer, the inputs as outputs. Copying beats most systems on BLEU, so it must be seen beside them."""
    is_transfer = any(map(is_of_transfer, named_metrics(metrics or ()).values())) or any(
        one.asked and one.asked.model for one in outputs
    )
    if not is_transfer or not all(isinstance(one.source, str) for one in outputs):
        return None
    return [dataclasses.replace(one, text=str(one.source)) for one in outputs]


def named_metrics(metrics: str | Metric | Iterable[str | Metric]) -> dict[str, Metric]:
    """Each metric under its spec, as it was given."""
    return {spec if isinstance(spec, str) else spec.spec: parse_metric(spec) for spec in listed(metrics)}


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
    if not (isinstance(metric, SummedMetric) and metric.needs_references):
        raise OptionError(f"{metric.name} does not score one text against another. Use a utility such as chrf.")
    return metric
