"""The options of `generate` and `stream` that do not belong to a strategy."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from pydantic import BeforeValidator, Field

from penwright.errors import InputError, OptionError
from penwright.specs import Options

DEFAULT_NEW_TOKENS = 128
DEFAULT_REPLY_TOKENS = 512
MAX_SAMPLES = 100_000
MAX_CANDIDATES = 100
FOR_EACH_PROMPT = ("seed", "length", "image", "control", "to")
GAP = re.compile(r"[_＿]{3,}")


class GenerateKeywords(TypedDict, total=False):
    """`GenerateOptions` as keyword arguments, for type checkers."""

    max_new_tokens: int | None
    min_new_tokens: int
    stop: str | Sequence[str] | None
    end_tokens: int | Sequence[int] | None
    seed: int | Sequence[int | None] | None
    samples: int
    batch_size: int | None
    chat: bool | None
    logprobs: bool
    candidates: int
    length: int | Sequence[int | None] | None
    infill: str | Sequence[str] | None
    image: Any
    control: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None
    fluency: float | None
    trace: bool
    to: str | Sequence[str] | None


def require_gaps(texts: Sequence[str]) -> Sequence[str]:
    if whole := [text for text in texts if not GAP.search(text)]:
        raise InputError(f"{whole[0]!r:.80} has no gap to fill. Mark each with three underscores: 'left ___ right'.")
    return texts


def _several(value: Any) -> Any:
    return (value,) if isinstance(value, str | int) else value


def _tuple_of_list(value: Any) -> Any:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else value


_Natural = Annotated[int, Field(ge=0)]
_Positive = Annotated[int, Field(ge=1)]


class GenerateOptions(Options):
    name = "generate"

    max_new_tokens: _Positive | None = None
    """By default 128, or 512 for a chat reply, or what is left of the context window if that is less."""
    min_new_tokens: _Natural = 0
    """The end tokens are banned until this many tokens are written. A stop string still stops."""
    stop: Annotated[tuple[Annotated[str, Field(min_length=1)], ...] | None, BeforeValidator(_several)] = None
    end_tokens: Annotated[tuple[_Natural, ...] | None, BeforeValidator(_several)] = None
    """Ids that end a text, in place of the model's own."""
    seed: _Natural | tuple[_Natural | None, ...] | None = None
    """One for all prompts, or one for each. Without one, a fresh seed is drawn and reported in `settings`."""
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = 1
    batch_size: _Positive | None = None
    """Searches that share a forward pass. By default it follows from the strategy and the lengths."""
    chat: bool | None = False
    """Whether plain text is sent as a user's message. None does so if the model is tuned for chat.

    For a model that penwright trained to reply, the default is True."""
    logprobs: bool = False
    candidates: Annotated[int, Field(ge=0, le=MAX_CANDIDATES)] = 0
    """Keep so many of the likeliest tokens at each place, and those that contrastive search weighed there."""

    length: _Positive | tuple[_Positive | None, ...] | None = None
    """For a diffusion run, as are those below: the exact number of words in `text`. One, or one for each prompt."""
    infill: Annotated[tuple[str, ...] | None, BeforeValidator(_several)] = None
    """In place of prompts: texts with gaps, as in `left ___ right`."""
    image: Annotated[Any, BeforeValidator(_tuple_of_list)] = None
    """A file or a PIL image to caption. One, or one for each prompt."""
    control: dict[str, Any] | tuple[dict[str, Any] | None, ...] | None = None
    """Such as {"food": "Japanese", "span": "3:5:PP"}. A value may be a scorer of your own. One, or one for each."""
    fluency: Annotated[float, Field(gt=0)] | None = None
    """Its weight against the controls: 1 is Bayes' rule, and less steers harder. By default each has its own."""
    trace: bool = False
    """Keep up to 32 drafts of each text."""

    to: str | tuple[str, ...] | None = None
    """For a style run: the style to write in. One, or one for each text."""

    def __post_init__(self) -> None:
        if self.max_new_tokens is not None and self.min_new_tokens > self.max_new_tokens:
            raise OptionError(f"min_new_tokens={self.min_new_tokens} is more than max_new_tokens={self.max_new_tokens}")

    def for_each(self, name: str, prompts: int) -> Sequence[Any]:
        """An option that holds one value for all prompts, or one for each."""
        values = value if isinstance(value := getattr(self, name), tuple) else (value,) * prompts
        if len(values) != prompts:
            raise OptionError(f"{name} has {len(values)} values for {prompts} prompts. Give one, or one for each.")
        return values

    def refuse(self, names: Iterable[str], model: str) -> None:
        for name in names:
            value, usual = getattr(self, name), self.__dataclass_fields__[name].default
            if value is not None and value not in (usual, ()):
                raise OptionError(f"{name} does not apply to {model}.")
