"""Turns tokens into text as they arrive, and finds stop strings in it."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from penwright.data.turns import join_chinese
from penwright.prompts import shared_start

_INCOMPLETE = "\ufffd"
_LONGEST_ANCHOR = 16


class Text(NamedTuple):
    """Text decoded so far. It is immutable, so the branches of a search share it."""

    settled: str
    anchor: tuple[int, ...]
    """The tokens before the pending ones. A token decoded alone may lose its leading space."""
    pending: tuple[int, ...] = ()
    """Tokens that end in the middle of a character."""
    tail: str = ""
    """What the pending tokens read as if nothing follows."""

    @property
    def whole(self) -> str:
        return self.settled + self.tail


class Detokenizer:
    def __init__(self, tokenizer: Any) -> None:
        decode = functools.partial(tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        # BERT's tokenizer, which Chinese GPT-2 models use, puts a space round every Chinese character.
        tidy = join_chinese if getattr(tokenizer, "tokenize_chinese_chars", False) else str
        self.decode = functools.lru_cache(maxsize=1 << 14)(lambda tokens: tidy(decode(list(tokens))))

    def start(self, context: Sequence[int] = ()) -> Text:
        """Empty text that continues `context`."""
        anchor: tuple[int, ...] = ()
        for size in range(1, min(len(context), _LONGEST_ANCHOR) + 1):
            anchor = tuple(context[-size:])
            if self.decode(anchor)[:1] not in ("", _INCOMPLETE):
                break
        return Text("", anchor)

    def splits_characters(self, tokens: Sequence[int]) -> bool:
        """Whether a good part of the latest tokens are pieces of characters."""
        latest = tokens[-64:]
        return 5 * sum(_INCOMPLETE in self.decode((token,)) for token in latest) > len(latest)

    def extend(self, text: Text, tokens: Iterable[int]) -> Text:
        for token in tokens:
            pending = (*text.pending, token)
            before, after = self.decode(text.anchor), self.decode(text.anchor + pending)
            piece = after[shared_start(before, after) :]
            if piece and not piece.endswith(_INCOMPLETE):
                text = Text(text.settled + piece, pending)
            elif len(pending) > _LONGEST_ANCHOR and text.tail and piece[:-1].startswith(text.tail):
                # A long run of bytes that make no characters: what the newest token left alone is final.
                text = Text(text.whole, text.pending, (token,), piece[len(text.tail) :])
            else:
                text = Text(text.settled, text.anchor, pending, piece)
        return text


def find_stop(text: str, stops: Sequence[str], checked: int = 0) -> int | None:
    """Where the first stop string starts, given that none ends within the first `checked` characters."""
    starts = (text.find(stop, max(0, checked - len(stop) + 1)) for stop in stops)
    return min((start for start in starts if start >= 0), default=None)


def without_partial_stop(text: str, stops: Sequence[str]) -> str:
    """The text up to where a stop string may be starting."""
    for start in range(max(0, len(text) - max(map(len, stops), default=0)), len(text)):
        if any(stop.startswith(text[start:]) for stop in stops):
            return text[:start]
    return text
