"""Turns what users give as a prompt (text, token ids or chat messages) into token ids, or says what is wrong."""

import functools
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any, cast

import jinja2

from penwright.data.record import require_unicode
from penwright.data.turns import as_messages, split_turns
from penwright.errors import InputError, OptionError
from penwright.options import FOR_EACH_PROMPT, GenerateOptions, require_gaps
from penwright.records import Message, Prompt

MAX_CHARACTERS_PER_TOKEN = 128
"""Text longer than this many times the window is refused without being tokenised."""
_ESCAPE = "\ufdd0"
"""A Unicode noncharacter, set aside for a program's own use."""


@dataclass(frozen=True)
class Encoded:
    tokens: tuple[int, ...]
    chat: bool


def as_prompts(given: Any) -> list[Prompt]:
    """One bare string, one list of ids or one list of messages is a single prompt."""
    given = _plain(given)
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        return [cast(Prompt, given)]
    listed = [_plain(item) for item in given]
    return [listed] if listed and isinstance(listed[0], numbers.Integral | Mapping) else listed


def prompts_of(given: Any, options: GenerateOptions) -> Sequence[Prompt]:
    """Where prompts may be left out: there are then as many empty ones as the options have values for."""
    if options.infill is not None:
        if given is not None:
            raise OptionError("Give prompts or infill, not both.")
        return require_gaps(options.infill)
    counts = (len(value) for name in FOR_EACH_PROMPT if isinstance(value := getattr(options, name), tuple))
    return [""] * next(counts, 1) if given is None else as_prompts(given)


class PromptEncoder:
    def __init__(
        self, tokenizer: Any, *, vocabulary: int, window: int, opening: int | None, separator: str | None = None
    ) -> None:
        """`opening` is the token that starts a text from nothing, and `separator` parts the turns of a chat's text."""
        self._separator = separator
        self._tokenizer, self._vocabulary, self._window, self._opening = tokenizer, vocabulary, window, opening

    def encode(self, prompt: Prompt, *, chat: bool) -> Encoded:
        if isinstance(prompt, str):
            if chat:
                turns = split_turns(prompt, self._separator) if self._separator else []
                return self.encode(as_messages(turns or [prompt], awaits_reply=True), chat=True)
            tokens, chat = self.text(prompt), False
        elif not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
            raise InputError(f"A prompt is text, a list of token ids or a list of chat messages, not {prompt!r:.60}.")
        elif all(isinstance(token, numbers.Integral) and not isinstance(token, bool) for token in prompt):
            tokens, chat = [int(token) for token in cast(Sequence[int], prompt)], False
        else:
            tokens, chat = self.chat(prompt), True
        if not tokens:
            if self._opening is None:
                raise InputError("The prompt is empty, and this model needs some text to start from.")
            tokens = [self._opening]
        if outside := [token for token in tokens if not 0 <= token < self._vocabulary]:
            raise InputError(f"Token id {outside[0]} is outside the model's vocabulary of {self._vocabulary}.")
        return Encoded(tuple(tokens), chat)

    def text(self, text: str) -> list[int]:
        return self._tokenize(checked_text(text, self._window)) if text else []

    def is_tuned_for_chat(self, end_tokens: Sequence[int]) -> bool:
        """Some base models carry a chat template too, but only a tuned one stops where the template ends a turn."""
        return not set(end_tokens).isdisjoint(self.sample_chat())

    def sample_chat(self) -> list[int]:
        """The tokens of a greeting and its answer, or none without a chat template."""
        turns = as_messages(["Hello", "Hello"], awaits_reply=False)
        return self.chat(turns, reply=False) if self._tokenizer.chat_template else []

    def chat(self, messages: Sequence[Any], *, reply: bool = True) -> list[int]:
        """With `reply`, the tokens end where the model's answer starts."""
        for message in messages:
            if not (
                isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
            ):
                raise InputError(f"A chat message has a 'role' and a 'content', both text, unlike {message!r:.60}.")
        if not self._tokenizer.chat_template:
            raise InputError("This model has no chat template. Give it plain text, without chat (--no-chat).")
        if not any(checked_text(message["content"], self._window).strip() for message in messages):
            raise InputError("The prompt is empty. Say something to the model.")
        # A message that spells out a control token must not be able to end its own turn.
        escaped = [
            {**message, "content": self._controls.sub(lambda found: _ESCAPE.join(found[0]), message["content"])}
            for message in messages
        ]
        rendered = self._render(escaped, reply=reply)
        if _ESCAPE not in rendered:
            return self._tokenize(rendered, add_special_tokens=False)
        return [
            token
            for index, part in enumerate(self._controls.split(rendered))
            for token in self._tokenize(
                part.replace(_ESCAPE, ""), add_special_tokens=False, split_special_tokens=index % 2 == 0
            )
        ]

    @functools.cached_property
    def _controls(self) -> re.Pattern[str]:
        names = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True))) or '(?!)'})")

    def _render(self, messages: Sequence[Message], *, reply: bool) -> str:
        try:
            return str(self._tokenizer.apply_chat_template(list(messages), add_generation_prompt=reply, tokenize=False))
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from error

    def _tokenize(self, text: str, **options: bool) -> list[int]:
        return list(self._tokenizer(text, verbose=False, **options)["input_ids"])


def checked_text(text: str, window: int) -> str:
    if len(text) > MAX_CHARACTERS_PER_TOKEN * window:
        raise InputError(f"{len(text):,} characters cannot fit the context window of {window:,} tokens.")
    return require_unicode(text, "The prompt")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """How many tokens or characters both begin with."""
    return sum(takewhile(bool, map(eq, first, second, strict=False)))
