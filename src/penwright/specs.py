"""Objects that own their options, and the spec strings that name them: `contrastive:k=8,alpha=0.6`."""

import dataclasses
import difflib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import pydantic

from penwright.errors import OptionError

MAX_SWEEP = 256
MAX_NUMBER = 1e30
"""Of any option, whatever its own range. Not far above, float32 overflows."""
_CONFIG = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Options:
    """A subclass is a frozen dataclass whose fields are checked against their annotations, and parsed from text."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=_CONFIG)
        validate = cls.__init__

        def initialise(self: Self, /, **options: Any) -> None:
            try:
                validate(self, **options)
            except pydantic.ValidationError as error:
                raise OptionError(_explain(cls, error)) from None
            for option in options:
                _require_moderate(cls, option, getattr(self, option))

        cls.__init__ = initialise  # type: ignore[method-assign, assignment]

    @property
    def spec(self) -> str:
        """The string that parses back to this object. Options that are off (None or empty) are left out."""
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.metadata.get("modifier")))
        options = [
            f"{field.name}={_spell(value)}"
            for field in fields
            if (value := getattr(self, field.name)) not in (None, ())
            and not (field.metadata.get("modifier") and value == field.default)
        ]
        return f"{self.name}:{','.join(options)}" if options else self.name


def modifier(default: Any) -> Any:
    """An option that a spec lists last, and only when it is changed."""
    return dataclasses.field(default=default, metadata={"modifier": True})


def parse_spec(text: str) -> tuple[str, dict[str, str]]:
    """Split `name:key=value,key=value` into the name and its options."""
    name, _, listed = text.partition(":")
    if "=" in name:
        raise OptionError(f"{text!r:.200} should start with a name and a colon, as in 'name:key=value,key=value'.")
    options: dict[str, str] = {}
    for item in filter(str.strip, listed.split(",")):
        key, _, value = item.partition("=")
        key = key.strip().lower().replace("-", "_")
        if not key or not value.strip():
            raise OptionError(f"{item.strip()!r:.80} in {text!r:.200} should have the form key=value.")
        if key in options:
            raise OptionError(f"{text!r:.200} sets {key} twice.")
        options[key] = value.strip()
    return name.strip().lower(), options


def expand_sweep(text: str) -> list[str]:
    """The specs that `contrastive:k=4|8,alpha=0.4|0.6` stands for: one per combination."""
    name, options = parse_spec(text)
    choices = [[f"{key}={value.strip()}" for value in values.split("|")] for key, values in options.items()]
    combinations = list(itertools.islice(itertools.product(*choices), MAX_SWEEP + 1))
    if len(combinations) > MAX_SWEEP:
        raise OptionError(f"{text!r:.200} has more than {MAX_SWEEP} combinations. Sweep fewer values.")
    return [f"{name}:{','.join(chosen)}" if chosen else name for chosen in combinations]


def unknown(kind: str, given: str, known: Iterable[str]) -> str:
    """The message for a name that is not among the known ones."""
    choices = list(known)
    guess = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(given, choices, n=1))
    return f"Unknown {kind} {given!r:.80}.{guess} The choices are: {', '.join(choices) or 'none'}."


def _require_moderate(cls: type[Options], option: str, value: object) -> None:
    values = value if isinstance(value, tuple) else (value,)
    if any(isinstance(number, int | float) and abs(number) > MAX_NUMBER for number in values):
        raise OptionError(
            f"{getattr(cls, 'name', cls.__name__)}: {option} is too large. No option passes {MAX_NUMBER}."
        )


def _explain(cls: type[Options], error: pydantic.ValidationError) -> str:
    name = getattr(cls, "name", cls.__name__)
    problem: Mapping[str, Any] = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"{name}: {reason}."
    option = str(problem["loc"][0])
    if problem["type"] == "unexpected_keyword_argument":
        return unknown(f"{name} option", option, (field.name for field in dataclasses.fields(cls)))
    if problem["type"] == "missing":
        return f"{name} needs the option {option}."
    return f"{name}: {option}={problem['input']!r:.80} is not valid. {reason}."


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return "+".join(map(_spell, value))
    if isinstance(value, str | int | float):
        return str(value)
    return str(getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__))
