"""Scores with confidence intervals, paired tests and signatures. Only metrics that need a model import torch."""

from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Difference, Estimate
from penwright.metrics.evaluation import evaluate, measure, paired_test
from penwright.metrics.metric import Metric, SummedMetric, UndefinedScoreError
from penwright.metrics.registry import metric_names, parse_metric
from penwright.metrics.utilities import pairwise_utility

__all__ = [
    "Corpus",
    "Difference",
    "Estimate",
    "Metric",
    "SummedMetric",
    "UndefinedScoreError",
    "evaluate",
    "measure",
    "metric_names",
    "paired_test",
    "pairwise_utility",
    "parse_metric",
]
