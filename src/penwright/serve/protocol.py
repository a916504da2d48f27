"""The bodies of requests: OpenAI's fields, and after them penwright's own."""

from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from penwright.options import DEFAULT_REPLY_TOKENS
from penwright.serve.limits import RefusalError
from penwright.specs import unknown

_Positive = Annotated[int, Field(ge=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Name = Annotated[str, Field(max_length=1000)]
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_Control = Annotated[str, Field(max_length=4000)] | int | float
_Ids = Annotated[list[pydantic.StrictInt], Field(fail_fast=True)]
_Alternatives = Annotated[int, Field(ge=0, le=20)]

_MOST_KEYS = 4096
"""Of any object. Each bad one would cost an error report, on the thread that all requests share."""
_BOOKKEEPING = {
    *("user", "metadata", "store", "safety_identifier", "service_tier", "parallel_tool_calls"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
"""Fields that do not change the text."""
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "suffix": ("",),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    **dict.fromkeys(("audio", "moderation", "prediction", "web_search_options"), (None,)),
}
"""With the values that ask for nothing, which clients send by habit."""


class _StreamOptions(BaseModel):
    include_usage: bool = False


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    usual_tokens: ClassVar[int] = DEFAULT_REPLY_TOKENS

    model: _Name | None = None
    n: _Positive = 1
    max_tokens: _Positive | None = None
    stop: Annotated[
        list[_Stop], Field(max_length=16, fail_fast=True), BeforeValidator(lambda v: [v] if isinstance(v, str) else v)
    ] = []
    seed: Annotated[int, Field(ge=-(1 << 63), lt=1 << 64)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: dict[Annotated[int, Field(ge=0)], Annotated[float, Field(ge=-100, le=100)]] = {}
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()

    strategy: _Name | None = None
    min_tokens: Annotated[int, Field(ge=0)] = 0
    explain: bool = False
    to: _Name | None = None
    length: _Positive | None = None
    control: Annotated[
        dict[_Name, _Control | Annotated[list[_Control], Field(max_length=256, fail_fast=True)]], Field(max_length=32)
    ] = {}
    fluency: Annotated[float, Field(gt=0)] | None = None

    @classmethod
    def read(cls, content: bytes) -> Self:
        try:
            return cls.model_validate_json(content)
        except pydantic.ValidationError as error:
            problem = error.errors(include_input=False)[0]
        param = str(problem["loc"][0])[:80] if problem["loc"] else None
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            raise RefusalError(unknown("field", str(param), cls.model_fields), param=param, code="unknown_parameter")
        place = ".".join(str(part)[:80] for part in problem["loc"] if "[" not in str(part))
        raise RefusalError(f"{place or 'The body'}: {problem['msg']}.", param=param)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if any(isinstance(value, dict) and len(value) > _MOST_KEYS for value in (given, *given.values())):
            raise RefusalError(f"An object in the body has more than {_MOST_KEYS:,} keys.")
        fields = {name: value for name, value in given.items() if value is not None and name not in _BOOKKEEPING}
        for name, idle in (_UNSUPPORTED | {"best_of": (1, given.get("n"))}).items():
            if fields.pop(name, idle[0]) not in idle:
                raise RefusalError(f"This server does not support {name}.", param=name, code="unsupported_parameter")
        return fields

    @property
    def alternatives(self) -> int | None:
        """How many tokens to list beside each one that was written, or None for no log-probabilities at all."""
        raise NotImplementedError


def _as_prompts(given: Any) -> Any:
    is_one = not isinstance(given, list) or not given or isinstance(given[0], int)
    return [given] if is_one else given


class CompletionBody(Body):
    usual_tokens = 16

    prompt: Annotated[list[str | _Ids], Field(fail_fast=True), BeforeValidator(_as_prompts)] = [""]
    logprobs: _Alternatives | None = None
    echo: bool = False
    chat: bool | None = None

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class _Link(BaseModel):
    url: str


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: _Link


def _as_parts(given: Any) -> Any:
    return [{"type": "text", "text": given}] if isinstance(given, str) else given


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        list[Annotated[_TextPart | _ImagePart, Field(discriminator="type")]],
        Field(fail_fast=True),
        BeforeValidator(_as_parts),
    ]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_tools(cls, given: Any) -> Any:
        if isinstance(given, dict) and (given.get("tool_calls") or given.get("function_call")):
            raise RefusalError("This server does not support tools.", param="messages", code="unsupported_parameter")
        return given

    @property
    def plain(self) -> dict[str, str]:
        """As chat templates know it."""
        text = "\n".join(part.text for part in self.content if isinstance(part, _TextPart))
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class ChatBody(Body):
    messages: Annotated[list[_Message], Field(min_length=1, max_length=4096, fail_fast=True)]
    max_completion_tokens: _Positive | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives = 0

    def model_post_init(self, _: Any) -> None:
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        if self.top_logprobs and not self.logprobs:
            raise RefusalError("top_logprobs applies only when logprobs is true.", param="top_logprobs")

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    @property
    def images(self) -> list[str]:
        return [part.image_url.url for one in self.messages for part in one.content if isinstance(part, _ImagePart)]
