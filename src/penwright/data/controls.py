"""The controls of one text, sorted by kind. Steering and judging read them alike."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, Self

from penwright.data.record import fold, require_unicode
from penwright.errors import InputError, OptionError

NAMES = ("length", "phrase", "pos", "tree", "span")
"""Any other name is an attribute's."""
_SCORER = "scorer"
_SPAN = re.compile(r"\s*(\d{1,6})\s*:\s*(\d{1,6})\s*:\s*(\S+)\s*")


@dataclass
class Controls:
    length: int | None = None
    attributes: list[tuple[str, str]] = field(default_factory=list)
    phrases: list[str] = field(default_factory=list)
    tags: Sequence[str] | None = None
    trees: list[str] = field(default_factory=list)
    spans: list[tuple[int, int, str]] = field(default_factory=list)
    scorers: list[Callable[..., Any]] = field(default_factory=list)

    @classmethod
    def of(cls, control: Mapping[str, Any], length: int | None = None) -> Self:
        controls = cls(length)
        for name, given in control.items():
            values = given if isinstance(given, list | tuple) else [given]
            controls.scorers += filter(callable, values)
            texts = [_text(name, value) for value in values if not callable(value) and not _names_scorer(value)]
            match fold(name) if texts else None:
                case "length":
                    for text in texts:
                        controls.length = _length(text, controls.length)
                case "phrase":
                    controls.phrases += texts
                case "pos":
                    if controls.tags is not None or (len(texts) > 1 and any(" " in text for text in texts)):
                        raise InputError("Give pos once: one tag for each token.")
                    controls.tags = " ".join(texts).split()
                case "tree":
                    controls.trees += texts
                case "span":
                    controls.spans += map(_span, texts)
                case _:
                    controls.attributes += [(name, text) for text in texts]
        return controls


def parse_controls(given: Sequence[str]) -> dict[str, Any]:
    found: dict[str, list[str]] = {}
    for control in given:
        name, _, value = (part.strip() for part in control.partition("="))
        if not (name and value):
            raise OptionError(f"The control {control!r:.60} should be KIND=VALUE, as in food=Japanese.")
        found.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in found.items()}


def own_controls(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a row asks for: an object, a list of KIND=VALUE, or several of those with ; between."""
    own = next((value for name, value in fields.items() if fold(name) == "control"), None)
    if isinstance(own, str) and "=" in own:
        return parse_controls([*filter(str.strip, own.split(";"))])
    if isinstance(own, list) and all(isinstance(control, str) and "=" in control for control in own):
        return parse_controls(own)
    if isinstance(own, dict):
        # Parquet gives every row the keys of all rows.
        return {name: value for name, value in own.items() if value is not None}
    if isinstance(own, str | list) and own and str(own).strip():
        warnings.warn("A row's control is neither KIND=VALUE nor an object, so it steers nothing.", stacklevel=1)
    return {}


def stated(control: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON, in which a scorer has only its name."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(plain, value)]
        if callable(value):
            return {_SCORER: getattr(value, "__name__", type(value).__name__)}
        return value if isinstance(value, str | int | float | Mapping) else str(value)

    return {name: plain(value) for name, value in control.items()}


def _names_scorer(value: object) -> bool:
    return isinstance(value, Mapping) and [*value] == [_SCORER]


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | Number) or not str(value).strip():
        raise InputError(f"The value of {name} is {value!r:.40}. Give a text, a number or a scorer.")
    return unicodedata.normalize("NFC", require_unicode(str(value).strip(), f"The value of {name!a:.40}"))


def _length(text: str, other: int | None) -> int:
    # pandas makes floats of a column that has gaps.
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text := text.removesuffix(".0")):
        raise InputError(f"length={text!r:.40} should be a number of words.")
    if other not in (None, int(text)):
        raise InputError(f"The length is given as both {other} and {text}. Keep one.")
    return int(text)


def _span(text: str) -> tuple[int, int, str]:
    if not (found := _SPAN.fullmatch(text)) or int(found[1]) > int(found[2]):
        raise InputError(f"span={text!r:.40} should be FIRST:LAST:LABEL, counted from 0, as in 3:5:PP.")
    return int(found[1]), int(found[2]), found[3]
