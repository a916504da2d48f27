"""What a request may ask of the server, and the refusal of one that asks for more."""

from typing import Annotated

from pydantic import Field

from penwright.errors import PenwrightError
from penwright.specs import Options

_Positive = Annotated[int, Field(ge=1)]


class Limits(Options):
    name = "serve"

    max_body_bytes: _Positive = 4 << 20
    """The size of a request."""
    max_prompt_tokens: _Positive = 8192
    """The length of a prompt, where the model's window is longer."""
    max_tokens: _Positive = 2048
    """New tokens of one text, steps of a diffusion sampler, and words of a text to restyle."""
    max_width: _Positive = 64
    """A strategy's k, width, samples, candidates and the like."""
    max_samples: _Positive = 64
    """Texts for one request: its prompts times n."""
    max_queue: _Positive = 256
    """Requests that are waiting or being answered."""

    def require(self, limit: str, what: str, value: int, param: str | None = None) -> None:
        if value > (most := getattr(self, limit)):
            flag = limit.replace("_", "-")
            raise RefusalError(f"{what} is {value:,}, and this server's limit is {most:,} (--{flag}).", param=param)


class RefusalError(PenwrightError):
    """With the status, parameter and code of OpenAI's error body."""

    def __init__(self, message: str, status: int = 400, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code
