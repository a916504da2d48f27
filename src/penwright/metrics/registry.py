"""Metrics by name. A metric's module is imported only when it is asked for."""

from importlib import import_module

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
}
_ORDERS = {"rep": (2, 3, 4), "distinct": (1, 2, 3), "rouge": (1, 2)}
_SHORTHANDS = {f"{family}-{n}": (f"{family}-n", {"n": str(n)}) for family, orders in _ORDERS.items() for n in orders}


def metric_names() -> list[str]:
    return sorted([*_CLASSES, *_SHORTHANDS])


def parse_metric(spec: str | Metric) -> Metric:
    """The metric that a spec such as `bleu:lowercase=true` names."""
    if isinstance(spec, Metric):
        return spec
    given, options = parse_spec(spec)
    name, implied = _SHORTHANDS.get(given, (given, {}))
    if name not in _CLASSES:
        raise OptionError(unknown("metric", given, metric_names()))
    if clash := implied.keys() & options.keys():
        raise OptionError(f"{given} already sets {clash.pop()}. To choose it, use {name}.")
    module, _, class_name = _CLASSES[name].partition(".")
    metric: Metric = getattr(import_module(f"{__package__}.{module}"), class_name)(**implied, **options)
    return metric
