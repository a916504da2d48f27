"""Turns documents, pairs and dialogues into tokens, framed just as `generate` will frame a prompt."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from penwright.data.corpora import Dialogue, Document, Item, Pair
from penwright.data.turns import as_messages
from penwright.engine.checkpoint import Habits, Traits
from penwright.engine.frontier import batches
from penwright.errors import InputError, ModelError, OptionError
from penwright.prompts import PromptEncoder
from penwright.records import Message
from penwright.training.corpus import Example
from penwright.training.settings import Settings

DEFAULT_LENGTH = 512
_CHARACTERS_AT_ONCE = 1 << 18
_TURNS = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"


@dataclass
class Tally:
    """What framing met in a file."""

    documents: int = 0
    pairs: int = 0
    dialogues: int = 0
    chats: int = 0
    """How many of those went through a chat template."""
    captions: int = 0
    uncaptioned: int = 0
    skipped: int = 0
    cut: int = 0
    tokens: int = 0
    unknown: int = 0
    digest: str = ""
    """Of what the examples' tokens do not show, such as their pictures."""


class Framer:
    """Owns the tokenizer, and gives it a chat template if the data needs one."""

    def __init__(self, tokenizer: Any, traits: Traits, settings: Settings) -> None:
        self.tokenizer, self._traits, self._settings = tokenizer, traits, settings
        window = min(traits.window, traits.prompt_window)
        self.max_length = settings.max_length or min(window, DEFAULT_LENGTH)
        if self.max_length > window:
            raise OptionError(f"max_length={self.max_length} is more than the model's context window of {window:,}.")
        self._prompts = PromptEncoder(tokenizer, vocabulary=traits.vocabulary, window=1 << 20, opening=None)

    def frame(self, items: Iterable[Item], tally: Tally) -> Iterator[Example]:
        for batch in batches(items, _characters, _CHARACTERS_AT_ONCE):
            texts = [item.text.strip() for item in batch if isinstance(item, Document) and isinstance(item.text, str)]
            tokenised = iter(self._tokenize(texts) if texts else ())
            for item in batch:
                try:
                    before = tally.tokens
                    for example in self._examples(item, tokenised, tally):
                        yield self._checked(example, tally)
                    if isinstance(item, Dialogue):
                        tally.dialogues, tally.skipped = tally.dialogues + 1, tally.skipped + (tally.tokens == before)
                except InputError as error:
                    raise InputError(f"{item.place}: {error}") from None

    def teach(self, model: Any, tally: Tally) -> None:
        """Record in the model and tokenizer how the texts were framed."""
        habits = Habits()
        if tally.documents and self._settings.end_token:
            habits = Habits(ends=True)
        if tally.chats:
            habits = dataclasses.replace(habits, replies=True, separator=self._settings.separator)
        ends = [self._turn_end] if tally.chats else [self._end] if habits.ends else []
        if new := [end for end in ends if end not in self._traits.end_tokens]:
            model.generation_config.eos_token_id = [*new, *self._traits.end_tokens]
        habits.store(model.config)

    def _examples(self, item: Item, tokenised: Iterator[list[int]], tally: Tally) -> Iterator[Example]:
        is_causal = self._traits.start_token is None
        if isinstance(item, Pair):
            tally.pairs += 1
            yield self._pair(item.source, item.target, tally)
        elif isinstance(item, Document):
            if not is_causal:
                raise InputError(
                    "an encoder-decoder model learns from pairs or dialogues, and this is a lone text. "
                    "Give --source and --target, --target-field, or --separator."
                )
            tally.documents += 1
            tokens = next(tokenised) if isinstance(item.text, str) else list(item.text)
            tokens = self._ended(tokens, self._end) if self._settings.end_token else tokens
            yield from self._windows(tokens, slice(self.max_length))
        elif is_causal and not self._settings.replies_only:
            if len(item.messages) > 1:
                tokens = self._chat(item.messages, tally, reply=False)
                yield from self._windows(tokens, slice(-self.max_length, None), self._preamble)
        else:
            for index, message in enumerate(item.messages):
                if index and message["role"] == "assistant":
                    # Every turn is at least a token, so no earlier one could be kept.
                    context = item.messages[max(0, index - self.max_length) // 2 * 2 : index]
                    yield self._pair(context, message["content"], tally)

    def _windows(self, tokens: list[int], keep: slice, preamble: Sequence[int] = ()) -> Iterator[Example]:
        """Each window starts with the last token of the one before, so every token is predicted once."""
        if self._settings.truncate:
            tokens = tokens[keep]
        for start in range(0, len(tokens) - 1, self.max_length - 1):
            window = tokens[start : start + self.max_length]
            known = 0 if start else len(_common_start(window, preamble))
            if known < len(window):
                yield Example(_array(window), max(1, known))

    def _pair(self, source: str | Sequence[Message], target: str, tally: Tally) -> Example:
        start, limit = self._traits.start_token, self.max_length
        if start is not None and isinstance(source, str):
            [context] = self._tokenize([source.strip()])
        else:
            turns = [{"role": "user", "content": source.strip()}] if isinstance(source, str) else source
            context = self._chat(turns, tally, reply=True)
        if start is None:
            [reply] = self._tokenize([target.strip()], add_special_tokens=False, split_special_tokens=True)
            reply = self._ended(reply, self._turn_end)
            kept = context[-max(limit - len(reply), limit // 2) :]
            tally.cut += len(context) + len(reply) > limit
            return Example(_array((kept + reply)[:limit]), len(kept), is_reply=True)
        [reply] = self._tokenize(None, text_target=[target.strip()])
        reply = [start, *self._ended(reply, self._end)]
        tally.cut += max(len(context), len(reply)) > limit
        if len(context) > limit:
            context = [*context[: limit - 1], context[-1]] if isinstance(source, str) else context[-limit:]
        return Example(_array(reply[:limit]), 1, _array(context))

    def _chat(self, messages: Sequence[Message], tally: Tally, *, reply: bool) -> list[int]:
        tally.chats += 1
        _ = self._turn_end
        return self._prompts.chat(messages, reply=reply)

    def _checked(self, example: Example, tally: Tally) -> Example:
        both = np.concatenate([example.source, example.tokens])
        if both.min() < 0 or both.max() >= self._traits.vocabulary:
            raise InputError(f"it has a token outside the model's vocabulary of {self._traits.vocabulary}.")
        tally.tokens += len(both)
        if (unknown := self._unknown) is not None:
            tally.unknown += int(np.count_nonzero(both == unknown))
        return example

    @functools.cached_property
    def _preamble(self) -> list[int]:
        """What a template puts before any first turn, such as a system prompt. There is nothing in it to learn."""
        openings = [self._prompts.chat(as_messages([text], awaits_reply=True)) for text in ("Hello", "42")]
        return _common_start(*openings)

    @functools.cached_property
    def _unknown(self) -> int | None:
        """GPT-2 names its end token as the unknown one, and has no other."""
        token: int | None = self.tokenizer.unk_token_id
        return None if token in self._traits.end_tokens else token

    @functools.cached_property
    def _end(self) -> int:
        """A model with BERT's tokenizer often states an end token that is not in its vocabulary, and uses [SEP]."""
        candidates = (self.tokenizer.eos_token_id, self.tokenizer.sep_token_id, *self._traits.end_tokens)
        if (end := next((token for token in candidates if token is not None), None)) is None:
            raise ModelError("The model has no end token, so it cannot learn to stop. Add one to its tokenizer.")
        return int(end)

    @functools.cached_property
    def _turn_end(self) -> int:
        """Where the tokenizer has no template whose turns end in a special token, it gets one."""
        special = {index for index, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        if ends := [token for token in self._prompts.sample_chat()[-3:] if token in special]:
            return next((token for token in ends if token in self._traits.end_tokens), ends[-1])
        self.tokenizer.eos_token = self.tokenizer.convert_ids_to_tokens(self._end)
        [opening] = self.tokenizer.convert_ids_to_tokens(self._tokenize(["a"])[0][:1])
        starts = [name for name in ("bos_token", "cls_token") if getattr(self.tokenizer, name) == opening]
        self.tokenizer.chat_template = "".join(f"{{{{ {name} }}}}" for name in starts[:1]) + _TURNS
        return self._end

    def _tokenize(self, texts: list[str] | None, **options: Any) -> list[list[int]]:
        return list(self.tokenizer(texts, verbose=False, return_attention_mask=False, **options)["input_ids"])

    @staticmethod
    def _ended(tokens: list[int], end: int) -> list[int]:
        return tokens if tokens[-1:] == [end] else [*tokens, end]


def _common_start(one: Sequence[int], other: Sequence[int]) -> list[int]:
    return [token for token, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


def _characters(item: Item) -> int:
    return 200 if isinstance(item, Dialogue | Pair) else len(item.text)


def _array(tokens: list[int]) -> np.ndarray:
    try:
        return np.array(tokens, np.int64)
    except OverflowError:
        raise InputError("it has a token id that is far too large.") from None
