"""Scoring one system, and comparing several."""

import warnings
from collections.abc import Iterable, Sequence

from penwright.metrics.alignment import Outputs, References, Sources, Wanted, align, listed
from penwright.metrics.estimates import Difference, Estimate
from penwright.metrics.metric import Metric, UndefinedScoreError
from penwright.metrics.registry import parse_metric
from penwright.records import Score

type Metrics = str | Metric | Iterable[str | Metric] | None

DEFAULT_METRICS = ("rep-2", "rep-3", "rep-4", "diversity", "length")
DEFAULT_REFERENCE_METRICS = ("bleu", "chrf", "rouge-l")
STYLE_METRICS = ("style-accuracy", "self-bleu")
STYLE_REFERENCE_METRICS = ("g-score", "bleu")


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


def named_metrics(metrics: str | Metric | Iterable[str | Metric]) -> dict[str, Metric]:
    """Each metric under its spec, as it was given."""
    return {spec if isinstance(spec, str) else spec.spec: parse_metric(spec) for spec in listed(metrics)}
