"""Text as the models meet it. Typed and tokenised text, in any letter case, give the same words."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import regex

from penwright.data.places import CLITIC, LETTER, UNSPACED

LONGEST = 48
"""A sentence of more words is taken in parts."""

_INSIDE = rf"[{LETTER}_&&[^{UNSPACED}]]"
_CLITIC = rf"(?:{CLITIC})(?!{_INSIDE})"
_WORD = regex.compile(
    rf"[{UNSPACED}]|{_CLITIC}|{_INSIDE}+?(?={_CLITIC})"
    rf"|{_INSIDE}+(?:(?:-|(?!{_CLITIC})['’]|(?<=\d)[.,:/](?=\d))(?:(?!{_CLITIC}){_INSIDE})+)*|\.{{2,}}|\X",
    regex.VERSION1 | regex.IGNORECASE,
)
_ADDRESS = re.compile(r"[@#&<]/?\w|://|www\.|\w\.(?:com|org|net|gov|edu|io)\b", re.IGNORECASE)
_IN_ASCII = re.compile(r"([#-&*-~](?:[!-~]*[#-&*+/-9<->@-Z_a-z])?)")
"""An address, less the punctuation round it."""
_BREAK = re.compile(r"""[.!?…।؟]["”’)]?\s++(?![.!?)])|[。！？]+」?|[\n\r\u2028\u2029]\s*+""")
_ABBREVIATION = re.compile(r"(?<![\w'’])(?:mrs?|ms|dr|prof|st|mt|jr|sr|vs|[a-z]) ?\Z", re.IGNORECASE)
_FIXED = regex.compile(r"""[\d_@#&<>%*"„\p{Sc}\p{Ps}\p{Pe}\p{Pi}]|\w\.\w|://|^['’”»]$""")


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

    @cached_property
    def is_title(self) -> bool:
        """Whether its capitals are those of a heading."""
        capitals = [word[0].isupper() for word in self.typed if word[0].isalpha()]
        return len(capitals) > 2 and sum(capitals) >= 0.8 * len(capitals)

    def names(self, forms: Mapping[str, str]) -> list[bool]:
        """The words with a capital that they usually have, or that no start, shouting or heading explains."""
        first = next((place for place, word in enumerate(self.typed) if word[0].isalnum()), 0)
        found = [
            typed != typed.lower()
            and word != "i"
            and (forms.get(word, word) != word or (place > first and not self.is_title and not _is_shouted(typed)))
            for place, (typed, word) in enumerate(zip(self.typed, self.words, strict=True))
        ]
        if self.typed[first].istitle() and any(found[first + 1 : first + 2]):
            found[first] = True
        return found


def sentences_of(text: str) -> Iterator[Sentence]:
    start = 0
    for end in [*_breaks(text), len(text)]:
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


def _is_shouted(word: str) -> bool:
    """Two capitals are more often a name, such as LA."""
    return word.isupper() and len(word) != 2


def _breaks(text: str) -> Iterator[int]:
    is_cased = text != text.lower()
    for found in _BREAK.finditer(text):
        start, end = found.span()
        # A line that was wrapped goes on in lower case, as does a sentence after an abbreviation.
        goes_on = is_cased and text[end : end + 1].islower() and text[start] not in "!?"
        if not goes_on and not (text[start] == "." and _ABBREVIATION.search(text, max(0, start - 6), start)):
            yield end


@lru_cache(maxsize=1 << 16)
def _split(chunk: str) -> tuple[list[str], list[str]]:
    """What lies between two spaces. The pattern is slow, and most chunks recur."""
    parts = _IN_ASCII.split(chunk) if _ADDRESS.search(chunk) else [chunk]
    typed = [
        word for part in parts for word in ([part] if part.isascii() and _ADDRESS.search(part) else _WORD.findall(part))
    ]
    return typed, [unicodedata.normalize("NFC", word).lower().replace("’", "'") for word in typed]
