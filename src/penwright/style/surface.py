"""Puts new words into the user's own text, with its spacing and letter case."""

import difflib
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from penwright.data.places import CLITIC, UNSPACED
from penwright.style.sentences import Sentence

_CLINGS = regex.compile(rf"[.,;:!?%…।؟)\]}}]+|{CLITIC}", regex.IGNORECASE)
_OPENS = regex.compile(r"[(\[{\p{Sc}]")
_NO_SPACE = regex.compile(rf"[{UNSPACED}\u3000-\u303f\uff00-\uffef]")


class Edit(NamedTuple):
    """These words go in place of those from `start` up to `end`."""

    start: int
    end: int
    words: Sequence[str]


def edits_between(old: Sequence[str], new: Sequence[str]) -> list[Edit]:
    blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [Edit(start, end, new[first:last]) for kind, start, end, first, last in blocks if kind != "equal"]


def edited(words: Sequence[str], edits: Sequence[Edit]) -> list[str]:
    found = [*words]
    for start, end, new in reversed(edits):
        found[start:end] = new
    return found


class Spelling(NamedTuple):
    forms: Mapping[str, str]
    """Each word as it is spelt inside a sentence."""
    common: Container[str]
    """Words that are too frequent to be names."""


def pieces(text: str, rewritten: Sequence[tuple[Sentence, Sequence[str]]], spelling: Spelling) -> list[list[str]]:
    """The text before and after, in pieces that keep their places."""
    typist = _Typist(text, [sentence for sentence, _ in rewritten], spelling)
    pairs, done = list[tuple[str, str]](), 0
    for sentence, words in rewritten:
        if edits := edits_between(sentence.words, words):
            pairs += [(between := text[done : sentence.spans[0][0]], between), *typist.pairs(sentence, edits)]
            done = sentence.spans[-1][1]
    runs = itertools.groupby([*pairs, (text[done:], text[done:])], lambda pair: pair[0] == pair[1])
    joined = [[*map("".join, zip(*run, strict=True))] for _, run in runs]
    return [[*side] for side in zip(*joined, strict=True)]


class _Word(NamedTuple):
    text: str
    first: int
    last: int
    """The old words that it stands for. An inserted word lies between `last` and `first`."""
    is_kept: bool


class _Typist:
    def __init__(self, text: str, sentences: Sequence[Sentence], spelling: Spelling) -> None:
        self._text, self._common, self._forms = text, spelling.common, spelling.forms if text != text.lower() else {}
        starts = [start for one in sentences for start, end in one.spans[1:] if _CLINGS.fullmatch(text, start, end)]
        self._by_sign = " " if 2 * sum(text[start - 1].isspace() for start in starts) > len(starts) else ""
        """Tokenised text has a space there."""
        self._apostrophe = "’" if "’" in text else "'"

    def pairs(self, sentence: Sentence, edits: Sequence[Edit]) -> Iterator[tuple[str, str]]:
        """Each kept word, and what lies between two, as it was and as it is now."""
        words, done, new = self._words(sentence, edits), sentence.spans[0][0], ""
        self._move_capital(sentence, words)
        for before, word in zip([None, *words], words, strict=False):
            new += self._gap(sentence, before, word) if before else ""
            if word.is_kept:
                start, end = sentence.spans[word.first]
                yield from ((self._text[done:start], new), (self._text[start:end], word.text))
                done, new = end, ""
            else:
                new += word.text
        yield self._text[done : sentence.spans[-1][1]], new

    def _words(self, sentence: Sentence, edits: Sequence[Edit]) -> list[_Word]:
        words = [_Word(word, place, place, True) for place, word in enumerate(sentence.typed)]
        for start, end, new in reversed(edits):
            is_shouted = any(
                len(text := "".join(some)) > 2 and text.isupper()
                for some in (sentence.typed, sentence.typed[start:end])
            )
            case = str.upper if is_shouted else _capitalised if sentence.is_title else str
            spelt = (self._forms.get(word, word).replace("'", self._apostrophe) for word in new)
            words[start:end] = [_Word(case(word), start, end - 1, False) for word in spelt]
        return words

    def _move_capital(self, sentence: Sentence, words: list[_Word]) -> None:
        old = next((place for place, word in enumerate(sentence.typed) if word[0].isalnum()), None)
        new = next((place for place, word in enumerate(words) if word.text[0].isalnum()), None)
        if old is None or new is None or not sentence.typed[old][0].isupper():
            return
        was_first = sentence.words[old]
        for place, word in enumerate(words):
            if place == new:
                words[place] = word._replace(text=_capitalised(word.text))
            elif (
                word.is_kept
                and word.first == old
                and word.text.istitle()
                and was_first in self._common
                and not sentence.is_title
            ):
                words[place] = word._replace(text=self._forms.get(was_first, was_first))

    def _gap(self, sentence: Sentence, left: _Word, right: _Word) -> str:
        """The user's own spacing stays wherever the words on both sides are of the kinds that stood there."""
        typed, spans = sentence.typed, sentence.spans
        for place in [left.last + 1] * left.is_kept + [right.first] * right.is_kept:
            if 0 < place < len(typed) and [*map(_kind, typed[place - 1 : place + 1])] == [
                _kind(left.text),
                _kind(right.text),
            ]:
                return self._text[spans[place - 1][1] : spans[place][0]]
        if _CLINGS.fullmatch(right.text) or _OPENS.fullmatch(left.text):
            return self._by_sign
        return "" if _NO_SPACE.match(left.text[-1]) or _NO_SPACE.match(right.text) else " "


def _capitalised(word: str) -> str:
    return word[0].upper() + word[1:] if word.islower() and not _CLINGS.fullmatch(word) else word


def _kind(word: str) -> str:
    if _NO_SPACE.match(word):
        return "unspaced"
    return "clinging" if _CLINGS.fullmatch(word) else "word" if word[0].isalnum() else word
