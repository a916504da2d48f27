"""Metrics by name. A metric's module is imported only when it is asked for."""

import dataclasses
from importlib import import_module
from typing import Any

from penwright.errors import OptionError
from penwright.metrics.metric import Metric
from penwright.specs import parse_spec, unknown

_CLASSES = {
    "rep-n": "repetition.Repetition",
    "diversity": "repetition.Diversity",
    "distinct-n": "repetition.Distinct",
    "length": "repetition.Length",
    "bleu": "translation.Bleu",
    "chrf": "translation.Chrf",
    "rouge-n": "rouge.RougeN",
    "rouge-l": "rouge.RougeL",
    "rouge-lsum": "rouge.RougeLsum",
    "cider": "cider.Cider",
    "perplexity": "likelihood.Perplexity",
    "bound": "bound.Bound",
    "accuracy": "likelihood.Accuracy",
    "rep": "likelihood.Rep",
    "wrep": "likelihood.WrongRep",
    "gen-ppl": "likelihood.GenerativePerplexity",
    "coherence-logprob": "likelihood.LogprobCoherence",
    "coherence": "coherence.Coherence",
    "mauve": "mauve_texts.Mauve",
    "bertscore": "bertscore.BertScore",
    "content-match": "success.ContentMatch",
    "length-match": "success.LengthMatch",
    "pos-match": "success.TagMatch",
    "tree-f1": "success.TreeF1",
    "span-match": "success.SpanMatch",
    "style-accuracy": "transfer.StyleAccuracy",
    "self-bleu": "transfer.SelfBleu",
    "sst-bleu": "transfer.SstBleu",
    "sst-self-bleu": "transfer.SstSelfBleu",
    "sst-g-bleu": "transfer.SstGBleu",
    "g-bleu": "transfer.GBleu",
    "g-score": "transfer.GScore",
    "t-ppl": "transfer.TPpl",
}
_ORDERS = {"rep": (2, 3, 4), "distinct": (1, 2, 3), "rouge": (1, 2)}
_SHORTHANDS = {f"{family}-{n}": (f"{family}-n", {"n": str(n)}) for family, orders in _ORDERS.items() for n in orders}


def is_of_transfer(metric: Metric) -> bool:
    return _CLASSES.get(metric.name, "").startswith("transfer.")


def metric_names() -> list[str]:
    return sorted([*_CLASSES, *_SHORTHANDS])


def parse_metric(spec: str | Metric, **overrides: Any) -> Metric:
    """The metric that a spec such as `bleu:lowercase=true` names. Keywords set options too: `model=loaded_model`."""
    if isinstance(spec, Metric):
        return dataclasses.replace(spec, **overrides) if overrides else spec
    given, spelt = parse_spec(spec)
    options = spelt | overrides
    name, implied = _SHORTHANDS.get(given, (given, {}))
    if name not in _CLASSES:
        raise OptionError(unknown("metric", given, metric_names()))
    if clash := implied.keys() & options.keys():
        raise OptionError(f"{given} already sets {clash.pop()}. To choose it, use {name}.")
    module, _, class_name = _CLASSES[name].partition(".")
    metric: Metric = getattr(import_module(f"{__package__}.{module}"), class_name)(**implied, **options)
    return metric
