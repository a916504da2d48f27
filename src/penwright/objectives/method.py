"""The options of an objective, and the names by which specs find them."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch

from penwright.errors import OptionError
from penwright.specs import Options, parse_spec, unknown
from penwright.training.groundwork import Groundwork
from penwright.training.settings import Settings


class Method(Options):
    """A subclass with a `name` of its own can be named in a spec."""

    known: ClassVar[dict[str, type[Method]]] = {}
    way_out: ClassVar[str] = "choose another --out"
    """For a user whose folder holds a different run."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            cls.known[cls.name] = cls

    @classmethod
    def gather_data(cls, options: dict[str, Any]) -> None:
        """Turn any options of its own that name training data into `data`."""

    def folder(self, out: Any, settings: Settings) -> Path:
        """Where the run goes."""
        if not isinstance(out, str | os.PathLike) or not out:
            raise OptionError("Name a folder for the run with --out.")
        return Path(out).expanduser()

    def groundwork(self, settings: Settings, device: torch.device) -> Groundwork:
        raise NotImplementedError


def parse_method(
    given: str | Method, options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> tuple[Method, Settings]:
    """Share options out between the objective that a spec such as `simctg:margin=0.3` names, and the loop.

    A spec's own options and `options` both override `defaults`.
    """
    if isinstance(given, Method):
        kind, own = type(given), {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
    else:
        name, own = parse_spec(str(given))
        if name not in Method.known:
            raise OptionError(unknown("objective", name, Method.known))
        if twice := sorted(own.keys() & options.keys()):
            raise OptionError(f"{twice[0]} is given both in {given!r} and on its own. Keep one.")
        kind = Method.known[name]
    ours, general = ([field.name for field in dataclasses.fields(owner)] for owner in (kind, Settings))
    merged = {**defaults, **own, **options}
    kind.gather_data(merged)
    if strange := [name for name in merged if name not in ours + general]:
        raise OptionError(unknown(f"{kind.name} option", strange[0], ours + general))
    method = kind(**{name: value for name, value in merged.items() if name in ours})
    return method, Settings(**{name: value for name, value in merged.items() if name not in ours})
