"""The results that every part of penwright hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

RESULT_FORMAT = 1
"""The version of the JSON that `Generation.to_json` writes."""

type Message = Mapping[str, Any]
type Prompt = str | Sequence[int] | Sequence[Message]
StopReason = Literal["end", "length", "stop"]


class Asked(NamedTuple):
    """The controls that a text was written under, or the style that it was written in."""

    control: Mapping[str, Any] | None = None
    length: int | None = None
    to: str | None = None
    model: str | None = None
    """The style run."""

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        """From a result's settings, or from a row."""
        kinds = (Mapping, int, str, str)
        control, length, to, model = (
            value or None if isinstance(value := fields.get(name), kind) else None
            for name, kind in zip(cls._fields, kinds, strict=True)
        )
        return cls(control, length, to, model if to else None)  # type: ignore[arg-type]


class Candidate(NamedTuple):
    """A token that could have been written at some place."""

    token: int
    logprob: float
    """The model's own, before any filter or temperature."""
    confidence: float | None = None
    """Where contrastive search weighed the token: its probability after the filters, against its `penalty`."""
    penalty: float | None = None


@dataclass(frozen=True, kw_only=True)
class Generation:
    """One text that a model wrote."""

    prompt: Prompt
    text: str
    """The continuation alone, without the end token or a stop string. After infilling, the whole text."""
    tokens: list[int]
    """The generated ids, with the end token if there was one."""
    stop_reason: StopReason
    settings: dict[str, Any] = field(repr=False)
    """Everything that decided the result, with defaults and `auto` resolved."""
    logprobs: list[float] | None = None
    """The model's own log-probability of each token, before any filter or temperature."""
    candidates: list[list[Candidate]] | None = field(default=None, repr=False)
    """For each token, the likeliest ones in its place and any others that the strategy weighed, likeliest first."""
    score: float | None = None
    """What a search that ranks its results ranked this one by."""
    trace: list[list[str]] | None = field(default=None, repr=False)
    """A diffusion run's drafts, from noise to the result. Each is a list of pieces, which keep their places."""
    id: str | int | None = None
    references: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        """The row that `--json` and `--output` write."""
        optional: dict[str, Any] = {"logprobs": self.logprobs, "score": self.score, "trace": self.trace}
        optional["candidates"] = self.candidates and [[one._asdict() for one in place] for place in self.candidates]
        optional["references"] = list(self.references) or None
        return {
            "format": RESULT_FORMAT,
            "id": self.id,
            "prompt": self.prompt,
            "text": self.text,
            "tokens": self.tokens,
            "stop_reason": self.stop_reason,
            "settings": self.settings,
        } | {name: value for name, value in optional.items() if value is not None}


@dataclass(frozen=True)
class Score:
    """A metric's value, its 95% confidence interval, and the settings that it was measured under."""

    value: float
    low: float | None
    """None, as is `high`, where too few texts were scored to give an interval."""
    high: float | None
    signature: str
