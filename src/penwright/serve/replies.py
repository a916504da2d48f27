"""The bodies of replies, whole or as server-sent events, in OpenAI's shapes."""

import itertools
import json
import logging
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from starlette.responses import Response

from penwright.errors import ModelError, PenwrightError
from penwright.report.repeats import split_repeats
from penwright.serve.limits import RefusalError
from penwright.serve.orders import Order
from penwright.serve.pieces import Piece, Token
from penwright.serve.protocol import CompletionBody

_LEAST_LOGPROB = -9999.0
"""JSON has no infinity, and this is what OpenAI sends in its place."""
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_log = logging.getLogger(__name__)


class Reply(ABC):
    prefix: ClassVar[str]
    objects: ClassVar[tuple[str, str]]
    """What a whole reply and a chunk are called."""

    def __init__(self, order: Order) -> None:
        self._order, self._body = order, order.body
        self._head = {"id": f"{self.prefix}-{secrets.token_hex(12)}", "created": int(time.time())}
        self._head["model"] = order.model.name
        self._texts: dict[int, str] = {}
        self.new_tokens = 0

    def whole(self, pieces: Sequence[Piece]) -> dict[str, Any]:
        choices = sorted(map(self._choice, pieces), key=lambda choice: choice["index"])
        return self._head | {"object": self.objects[0], "choices": choices, "usage": self._usage()}

    def chunk(self, piece: Piece) -> str:
        usage = {"usage": None} if self._body.stream_options.include_usage else {}
        return event(self._head | {"object": self.objects[1], "choices": [self._choice(piece)]} | usage)

    def ending(self) -> str:
        usage = self._head | {"object": self.objects[1], "choices": [], "usage": self._usage()}
        return (event(usage) if self._body.stream_options.include_usage else "") + "data: [DONE]\n\n"

    @abstractmethod
    def _content(self, piece: Piece, *, is_first: bool) -> dict[str, Any]: ...

    @abstractmethod
    def _logprobs(self, piece: Piece, alternatives: int) -> dict[str, Any]: ...

    def _choice(self, piece: Piece) -> dict[str, Any]:
        result, alternatives = piece.result, self._body.alternatives
        choice = {
            "index": piece.choice,
            **self._content(piece, is_first=piece.choice not in self._texts),
            "logprobs": None if alternatives is None else self._logprobs(piece, alternatives),
            "finish_reason": result and ("length" if result.stop_reason == "length" else "stop"),
        }
        text = self._texts[piece.choice] = self._texts.get(piece.choice, "") + piece.text
        if self._body.explain:
            choice["explanation"] = _explanation(piece, text)
        if result:
            self.new_tokens += len(result.tokens)
            choice["settings"] = result.settings
        return choice

    def _usage(self) -> dict[str, int]:
        read, written = self._order.prompt_tokens, self.new_tokens
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


class CompletionReply(Reply):
    prefix = "cmpl"
    objects = ("text_completion", "text_completion")

    def _content(self, piece: Piece, *, is_first: bool) -> dict[str, Any]:
        assert isinstance(self._body, CompletionBody)
        return {"text": (self._prompt(piece) if self._body.echo and is_first else "") + piece.text}

    def _logprobs(self, piece: Piece, alternatives: int) -> dict[str, Any]:
        def likeliest(token: Token) -> dict[str, float]:
            found = {name: _finite(one.logprob) for name, one in token.candidates[:alternatives]}
            return found | {token.text: _finite(token.logprob)}

        return {
            "tokens": [token.text for token in piece.tokens],
            "token_logprobs": [_finite(token.logprob) for token in piece.tokens],
            "top_logprobs": [*map(likeliest, piece.tokens)],
            "text_offset": [len(self._prompt(piece)) + token.offset for token in piece.tokens],
        }

    def _prompt(self, piece: Piece) -> str:
        return prompt if isinstance(prompt := self._order.prompts[piece.choice // self._body.n], str) else ""


class ChatReply(Reply):
    prefix = "chatcmpl"
    objects = ("chat.completion", "chat.completion.chunk")

    def _content(self, piece: Piece, *, is_first: bool) -> dict[str, Any]:
        message = {"role": "assistant", "content": piece.text, "refusal": None} if is_first else {"content": piece.text}
        return {"delta" if self._body.stream else "message": message}

    def _logprobs(self, piece: Piece, alternatives: int) -> dict[str, Any]:
        def entry(text: str, logprob: float) -> dict[str, Any]:
            return {"token": text, "logprob": _finite(logprob), "bytes": [*text.encode()]}

        content = [
            entry(token.text, token.logprob)
            | {"bytes": [*token.bytes]}
            | {"top_logprobs": [entry(name, one.logprob) for name, one in token.candidates[:alternatives]]}
            for token in piece.tokens
        ]
        return {"content": content, "refusal": None}


def _explanation(piece: Piece, text: str) -> dict[str, Any]:
    """What the playground shows. Offsets count the characters of the choice's text."""
    runs = split_repeats(text)
    ends = itertools.accumulate(len(run) for run, _ in runs)
    repeats = [[end - len(run), end] for (run, is_repeat), end in zip(runs, ends, strict=True) if is_repeat]
    tokens = [
        {
            "text": token.text,
            "offset": token.offset,
            "logprob": _finite(token.logprob),
            "candidates": [
                one._asdict() | {"text": name, "logprob": _finite(one.logprob), "chosen": one.token == token.id}
                for name, one in token.candidates
            ],
        }
        for token in piece.tokens
    ]
    return {"tokens": tokens, "repeats": repeats, "trace": piece.result and piece.result.trace}


def _finite(logprob: float) -> float:
    return max(logprob, _LEAST_LOGPROB)


def event(data: Any) -> str:
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"


def json_response(data: Any, status: int = 200) -> Response:
    return Response(json.dumps(data, separators=(",", ":")), status, _HEADERS.get(status), "application/json")


def refusal_of(error: Exception) -> RefusalError:
    """A fault is logged, and the client learns nothing of the server's insides from it."""
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, PenwrightError) and not isinstance(error, ModelError):
        return RefusalError(str(error).replace("_new_tokens", "_tokens"))
    _log.error("A request failed.", exc_info=error)
    return RefusalError("The server failed on this request. Its log has the cause.", 500)


def error_body(refusal: RefusalError) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(min(refusal.status, 500), "invalid_request_error")
    return {"error": {"message": str(refusal), "type": kind, "param": refusal.param, "code": refusal.code}}


def error_response(refusal: RefusalError) -> Response:
    return json_response(error_body(refusal), refusal.status)
