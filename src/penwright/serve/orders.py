"""From a request's body to an order: a call of `generate` that is within the server's limits."""

import base64
import io
from dataclasses import dataclass
from typing import Any

from penwright.decoding.strategies import MBR
from penwright.decoding.strategy import AnyStrategy
from penwright.errors import MissingExtraError
from penwright.loading import AnyModel
from penwright.model import Model
from penwright.records import Prompt
from penwright.serve.catalogue import Catalogue
from penwright.serve.limits import Limits, RefusalError
from penwright.serve.protocol import Body, ChatBody, CompletionBody
from penwright.serve.strategies import strategy_of
from penwright.style_model import StyleModel

EXPLAINED_CANDIDATES = 8
_CHARACTERS_PER_TOKEN = 16
"""A text with more than this for each token of the limit is refused before time goes into tokenising it."""
_MOST_CANDIDATES = 100_000
"""In one reply, where each takes about a hundred bytes."""
_PICTURE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MOST_PIXELS = 25_000_000


@dataclass(eq=False)
class Order:
    body: Body
    model: AnyModel
    prompts: list[Prompt]
    strategy: AnyStrategy
    options: dict[str, Any]
    prompt_tokens: int = 0
    """Known once its lane has taken it."""
    is_cancelled: bool = False
    """Its client has gone, or one of its texts has failed."""

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.body.n


def order_of(body: Body, catalogue: Catalogue, limits: Limits) -> Order:
    model = catalogue.find(body.model)
    limits.require("max_tokens", "max_tokens", body.max_tokens or 0, "max_tokens")
    limits.require("max_tokens", "min_tokens", body.min_tokens, "min_tokens")
    options = _options(body, model)
    if isinstance(body, ChatBody):
        prompts = [_chat_prompt(body, model)]
        options |= {"image": _picture(body.images, model)} if body.images else {}
    else:
        assert isinstance(body, CompletionBody)
        prompts = [*body.prompt]
        options |= {} if body.chat is None else {"chat": body.chat}
        if body.echo:
            _check_echo(body, model)
    if isinstance(model, StyleModel) and body.to is None:
        raise RefusalError(f"Name the style to write in with `to`: {', '.join(model.styles)}.", param="to")
    order = Order(body, model, prompts, strategy_of(body, model, catalogue, limits), options)
    limits.require("max_samples", "The number of prompts times n", order.choices, "n")
    if isinstance(order.strategy, MBR):
        limits.require("max_samples", "The number of prompts times samples", len(prompts) * order.strategy.samples, "n")
    for prompt in prompts:
        _check_size(prompt, model, limits)
    most = body.max_tokens or body.usual_tokens
    if order.choices * max(most, body.min_tokens) * options["candidates"] > _MOST_CANDIDATES:
        raise RefusalError(f"The reply could list more than {_MOST_CANDIDATES:,} candidate tokens. Ask for fewer.")
    return order


def _check_echo(body: CompletionBody, model: AnyModel) -> None:
    continues = isinstance(model, Model) and model.traits.start_token is None and not body.chat
    if not (continues and body.logprobs is None and all(isinstance(prompt, str) for prompt in body.prompt)):
        raise RefusalError("echo works where a model continues a text prompt, and without logprobs.", param="echo")


def _options(body: Body, model: AnyModel) -> dict[str, Any]:
    is_generator = model.kind == "generator"
    return {
        "samples": body.n,
        # A restyled text is about as long as its source, but many clients always send a limit.
        "max_new_tokens": None if model.kind == "style" else body.max_tokens,
        "min_new_tokens": body.min_tokens,
        "stop": tuple(body.stop),
        "seed": None if body.seed is None else body.seed % (1 << 64),
        "logprobs": body.alternatives is not None,
        "candidates": max(body.alternatives or 0, EXPLAINED_CANDIDATES * body.explain) if is_generator else 0,
        "trace": body.explain and not is_generator,
        "to": body.to,
        "length": body.length,
        "control": body.control or None,
        "fluency": body.fluency,
    }


def _chat_prompt(body: ChatBody, model: AnyModel) -> Prompt:
    messages = [message.plain for message in body.messages]
    if isinstance(model, Model):
        if model.tokenizer.chat_template:
            return messages
        if model.traits.start_token is None:
            raise RefusalError(f"{model.name} continues text, and cannot chat. Use /v1/completions.", param="model")
    if [message["role"] for message in messages] != ["user"]:
        raise RefusalError(f"{model.name} takes one user message, and no other.", param="messages")
    return messages[0]["content"]


def _check_size(prompt: Prompt, model: AnyModel, limits: Limits) -> None:
    if isinstance(prompt, str) and model.kind == "style":
        limits.require("max_tokens", "The number of words", max(len(prompt.split()), len(prompt) // 8), "prompt")
    parts = [prompt] if isinstance(prompt, str) else [item["content"] for item in prompt if isinstance(item, dict)]
    limits.require("max_prompt_tokens", "The prompt's number of tokens", 0 if parts else len(prompt), "prompt")
    if (size := sum(map(len, parts))) > (most := _CHARACTERS_PER_TOKEN * limits.max_prompt_tokens):
        raise RefusalError(
            f"The prompt has {size:,} characters, and --max-prompt-tokens allows {most:,}.", param="prompt"
        )


def _picture(links: list[str], model: AnyModel) -> Any:
    """Only data is taken: a link or a path would let a client reach whatever the server can."""
    if model.kind != "diffusion":
        raise RefusalError(f"{model.name} does not read pictures.", param="messages")
    kind, _, data = links[0].partition(";base64,")
    if len(links) > 1 or not kind.startswith("data:image/"):
        raise RefusalError("Send one picture, as data:image/png;base64,... No link is fetched.", param="messages")
    try:
        from PIL import Image
    except ImportError as error:
        raise MissingExtraError("Captioning", "images") from error
    try:
        picture = Image.open(io.BytesIO(base64.b64decode(data)), formats=_PICTURE_FORMATS)
    except OSError, ValueError, Image.DecompressionBombError:
        picture = None
    if picture is None or picture.width * picture.height > _MOST_PIXELS:
        formats = ", ".join(_PICTURE_FORMATS)
        raise RefusalError(f"A picture is one of {formats}, with {_MOST_PIXELS:,} pixels at most.", param="messages")
    return picture
