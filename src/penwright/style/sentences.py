"""Text as the models meet it. Typed and tokenised text, in any letter case, give the same words."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import regex

from penwright.data.places import LETTER, UNSPACED

LONGEST = 48
"""A sentence of more words is taken in parts."""

_INSIDE = rf"[{LETTER}_&&[^{UNSPACED}]]"
_CLITIC = rf"['’](?:s|m|d|ll|re|ve)(?!{_INSIDE})"
_NOT = rf"n['’]t(?!{_INSIDE})"
_WORD = regex.compile(
    rf"https?://\S+|[\w.+-]{{1,64}}@\w[\w.-]*\w|[{UNSPACED}]|{_NOT}|{_CLITIC}|{_INSIDE}+?(?={_NOT})"
    rf"|{_INSIDE}+(?:(?:-|(?!{_CLITIC})['’]|(?<=\d)[.,:/](?=\d)){_INSIDE}+)*|\.{{2,}}|\X",
    regex.VERSION1 | regex.IGNORECASE,
)
_BREAK = re.compile(r"""[.!?…]["”’)]?\s++(?![.!?)])|[。！？]+」?|[\n\r\u2028\u2029]""")
_FIXED = regex.compile(r"""[\d_@"“”«»()\[\]{}]|://|^['‘’]$""")


@dataclass(frozen=True)
class Sentence:
    text: str
    """The whole text that it is a part of."""
    start: int
    typed: list[str]
    words: list[str]
    """In lower case."""

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        spans, end = [], self.start
        for word in self.typed:
            spans.append((start := self.text.index(word, end), end := start + len(word)))
        return spans

    def names(self) -> list[bool]:
        """The words with a capital that neither the sentence's start, shouting nor a title's case explains."""
        first = next((place for place, word in enumerate(self.typed) if word[0].isalpha()), 0)
        long = [word for word in self.typed if len(word) > 3 and word.isalpha()]
        is_title = len(long) > 2 and all(word[0].isupper() for word in long)
        return [
            place > first and not (is_title or word.isupper() or word == word.lower())
            for place, word in enumerate(self.typed)
        ]


def sentences_of(text: str) -> Iterator[Sentence]:
    start = 0
    for end in [*(found.end() for found in _BREAK.finditer(text)), len(text)]:
        chunks = [*map(_split, text[start:end].split())]
        typed, words = ([word for chunk in chunks for word in chunk[side]] for side in (0, 1))
        for first in range(0, len(words), LONGEST):
            yield (part := Sentence(text, start, typed[first : first + LONGEST], words[first : first + LONGEST]))
            if first + LONGEST < len(words):
                start = part.spans[-1][1]
        start = end


def is_fixed(word: str) -> bool:
    """Numbers, addresses, placeholders, brackets and quotation marks are never taken out, nor made up."""
    return bool(_FIXED.search(word))


@lru_cache(maxsize=1 << 16)
def _split(chunk: str) -> tuple[list[str], list[str]]:
    """What lies between two spaces. The pattern is slow, and most chunks recur."""
    typed = _WORD.findall(chunk)
    return typed, [unicodedata.normalize("NFC", word).lower().replace("’", "'") for word in typed]
