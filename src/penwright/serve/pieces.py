"""What a lane hands back for an order, and the spelling of tokens that goes into it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from penwright.decoding.jobs import Search
from penwright.decoding.streaming import Follower
from penwright.decoding.text import Text
from penwright.decoding.tree import Hypothesis
from penwright.records import Candidate, Generation

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


class Token(NamedTuple):
    id: int
    text: str
    """What it adds to the text. A character that takes several tokens goes with the last of them."""
    bytes: bytes
    """Its own part of such a character too."""
    offset: int
    logprob: float
    candidates: list[tuple[str, Candidate]]


@dataclass(frozen=True)
class Piece:
    """More of one choice's text."""

    choice: int
    text: str
    tokens: Sequence[Token] = ()
    result: Generation | None = None
    """Comes with the last piece."""


class Reader:
    """Turns one result of a running search into pieces."""

    def __init__(self, search: Search, number: int, choice: int, tokenizer: Any) -> None:
        self._follower, self._tree, self._number = Follower(search, number), search.tree, number
        self._choice, self._tokenizer = choice, tokenizer
        self._spelt, self._count = search.tree.empty_text, 0

    @property
    def has_begun(self) -> bool:
        return bool(self._follower.text)

    def read(self) -> Piece | None:
        text, result = self._follower.read(), self._follower.result
        if not text and result is None:
            return None
        tokens = self._spell(result or self._tree.committed(self._number)[0]) if self._tree.rules.logprobs else []
        return Piece(self._choice, text, tokens, result)

    def _spell(self, written: Generation | Hypothesis) -> list[Token]:
        """The tokens of the text that has been handed over: so neither the end token, nor those of a stop string."""
        is_over, shown, tokens = isinstance(written, Generation), len(self._follower.text), []
        spoken = len(self._tree.spoken(written))
        assert written.logprobs is not None
        for index in range(self._count, spoken if is_over else self._follower.tokens):
            before, token = self._spelt, written.tokens[index]
            after, offset = self._tree.host.detokenizer.extend(before, [token]), len(before.settled)
            if offset >= shown or (len(after.settled) > shown and not is_over):
                break
            place = written.candidates[index] if written.candidates else ()
            text = (after.whole if is_over and index + 1 == spoken else after.settled)[offset:shown]
            own = self._bytes(token) if before.pending or after.pending else text.encode()
            candidates = [(self._name(before, one.token), one) for one in place]
            tokens.append(Token(token, text, own, offset, written.logprobs[index], candidates))
            self._spelt, self._count = after, index + 1
        return tokens

    def _bytes(self, token: int) -> bytes:
        """A vocabulary spells bytes as SentencePiece does, or as GPT-2 does."""
        name = "" if token in self._tokenizer.all_special_ids else self._tokenizer.convert_ids_to_tokens(token) or ""
        if spelt := re.fullmatch("<0x(..)>", name):
            return bytes.fromhex(spelt[1])
        return bytes(map(_BYTES.__getitem__, name)) if {*name} <= _BYTES.keys() else name.replace("▁", " ").encode()

    def _name(self, before: Text, token: int) -> str:
        """A candidate that would add no whole character goes by its name in the vocabulary."""
        added = self._tree.host.detokenizer.extend(before, [token]).settled[len(before.settled) :]
        return added or str(self._tokenizer.convert_ids_to_tokens(token))
