"""From the specs and models that were asked for to the rows of a comparison, and their names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from penwright.decoding.strategy import AnyStrategy, parse_any_strategy
from penwright.errors import OptionError
from penwright.specs import expand_sweep, parse_spec


class Setting(NamedTuple):
    name: str
    strategy: AnyStrategy
    sweep: str
    varied: str


def expand_settings(specs: Iterable[str | AnyStrategy]) -> list[Setting]:
    """One setting for each different strategy, named as it was written."""
    settings: dict[str, Setting] = {}
    for spec in specs:
        for setting in _members(spec):
            settings.setdefault(setting.strategy.spec, setting)
    if not settings:
        raise OptionError("There are no strategies to compare.")
    return list(settings.values())


def model_labels(names: Sequence[str]) -> list[str]:
    """What goes before a setting's name: nothing for a lone model, and otherwise the least that tells them apart."""
    if len(names) == 1:
        return [""]
    for labels in ([PurePath(name).name or name for name in names], names):
        if max(Counter(labels).values()) == 1:
            return [f"{label} " for label in labels]
    return [f"{name}#{number} " for number, name in enumerate(names, 1)]


def _members(spec: str | AnyStrategy) -> list[Setting]:
    if not isinstance(spec, str):
        strategy = parse_any_strategy(spec)
        return [Setting(strategy.spec, strategy, strategy.spec, "")]
    members = expand_sweep(spec)
    swept = [option for option, values in parse_spec(spec)[1].items() if "|" in values]
    return [
        Setting(
            name=member,
            strategy=parse_any_strategy(member),
            sweep=spec.strip() if swept else member,
            varied=",".join(f"{option}={parse_spec(member)[1][option]}" for option in swept),
        )
        for member in members
    ]
