"""The strategy that a request asks for, by its spec and by OpenAI's sampling fields."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from penwright.decoding.filters import Filter, History
from penwright.decoding.strategies import Auto, Sample
from penwright.decoding.strategy import AnyStrategy, Strategy, parse_any_strategy
from penwright.diffusion.samplers import Sampler
from penwright.engine.frontier import Floats
from penwright.loading import AnyModel
from penwright.model import Model
from penwright.serve.catalogue import Catalogue
from penwright.serve.limits import Limits, RefusalError
from penwright.serve.protocol import Body
from penwright.specs import parse_spec

_UTILITIES = ("chrf", "bleu", "rouge-1", "rouge-2", "rouge-l")
"""The other metrics, and options of these, would load models."""
_WIDTHS = ("k", "width", "samples", "candidates", "widths", "updates")
_LEAST_TOP_P = 1e-9
"""OpenAI's top_p may be 0, which keeps the likeliest token alone."""


def strategy_of(body: Body, model: AnyModel, catalogue: Catalogue, limits: Limits) -> AnyStrategy:
    spec = body.strategy or _implied_spec(body, model)
    _, spelt = parse_spec(spec)
    if spelt.get("utility", _UTILITIES[0]).lower() not in _UTILITIES:
        raise RefusalError(f"On this server utility is one of {', '.join(_UTILITIES)}.", param="strategy")
    if "model" in spelt:
        catalogue.generator(spelt["model"])
    strategy = parse_any_strategy(spec)
    for name in (*_WIDTHS, "steps"):
        if isinstance(value := getattr(strategy, name, None), int):
            limits.require("max_tokens" if name == "steps" else "max_width", name, value, "strategy")
    changes = _sampling_options(body, model, strategy)
    if twice := sorted(changes.keys() & spelt.keys()):
        raise RefusalError(f"{twice[0]} is set both in the request and in its strategy. Keep one.", param=twice[0])
    if body.logit_bias:
        if not (isinstance(strategy, Strategy) and isinstance(model, Model)):
            raise RefusalError(f"logit_bias does not apply to {model.name}.", param="logit_bias")
        changes["filters"] = (*strategy.filters, _biasing(body.logit_bias, model.traits.vocabulary))
    return dataclasses.replace(strategy, **changes) if changes else strategy


def _implied_spec(body: Body, model: AnyModel) -> str:
    if model.kind != "generator" or (body.temperature is None and body.top_p is None):
        return "auto"
    return "greedy" if body.temperature == 0 and body.n == 1 else "sample"


def _sampling_options(body: Body, model: AnyModel, strategy: AnyStrategy) -> dict[str, Any]:
    """A value that asks for nothing goes with any strategy, since clients send those by habit."""
    is_own_choice = isinstance(strategy, Auto) and body.n > 1
    is_random = model.kind == "diffusion" or is_own_choice or (isinstance(strategy, Strategy) and strategy.is_random)
    takers: dict[str, tuple[Any, Any, bool]] = {
        "temperature": (body.temperature, Sample | Sampler, body.temperature == 1),
        "top_p": (body.top_p or _LEAST_TOP_P, Sample, body.top_p in (None, 1)),
        "presence_penalty": (body.presence_penalty, Strategy, not body.presence_penalty),
        "frequency_penalty": (body.frequency_penalty, Strategy, not body.frequency_penalty),
    }
    options = {}
    for name, (value, kinds, is_idle) in takers.items():
        if value is None or is_idle:
            continue
        if isinstance(strategy, kinds):
            options[name] = value
        elif body.temperature != 0 or is_random or kinds is Strategy:
            advice = "Leave it out, or name a strategy that has it."
            raise RefusalError(f"{name} does not apply to the strategy {strategy.name}. {advice}", param=name)
    return options


def _biasing(biases: Mapping[int, float], vocabulary: int) -> Filter:
    if max(biases) >= vocabulary:
        raise RefusalError(f"logit_bias has a token outside the vocabulary of {vocabulary}.", param="logit_bias")
    tokens, values = np.array([*biases]), np.array([*biases.values()], np.float32)

    def logit_bias(scores: Floats, _: History) -> None:
        scores[tokens] += values

    return logit_bias
