"""What counts as a word. That is decided once for a corpus, so that a stray character changes no score."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import regex

_HANGUL = r"\p{Hangul}"
_OTHER_UNSPACED = r"\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = r"\p{Han}" + _OTHER_UNSPACED
_SYLLABIC = UNSPACED + _HANGUL
_LETTERS = r"\p{L}\p{N}"

_ASCII_TERMS = {code: chr(code).lower() if chr(code).isalnum() else " " for code in range(128)}

_DECISIVE_SHARE = 0.2


def _finder(pattern: str) -> Callable[[str], list[str]]:
    return regex.compile(pattern, regex.VERSION1).findall


_unspaced_words = _finder(rf"[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+")
_spaced_terms = _finder(rf"[{_LETTERS}][{_LETTERS}\p{{M}}]*")
_syllable_terms = _finder(rf"[[{_SYLLABIC}]&&[{_LETTERS}]]\p{{M}}*|(?:[[{_LETTERS}]--[{_SYLLABIC}]]\p{{M}}*)+")
_syllables = _finder(f"[{_SYLLABIC}]")
_hangul = _finder(_HANGUL)
_other_unspaced = _finder(f"[{_OTHER_UNSPACED}]")
_latin = _finder(r"\p{Latin}+")
_not_latin = _finder(r"[\p{L}--\p{Latin}]")


@dataclass(frozen=True)
class Splitter:
    name: str
    words: Callable[[str], list[str]]
    """For counting and repetition: case and punctuation are kept."""
    _terms: Callable[[str], list[str]]
    bleu_tokenizer: str

    def terms(self, text: str) -> list[str]:
        """For matching a reference: lower-case runs of letters and digits."""
        if text.isascii():  # The same result, several times faster.
            return text.translate(_ASCII_TERMS).split()
        return self._terms(text.lower())


SPLITTERS = {
    splitter.name: splitter
    for splitter in [
        Splitter("spaces", str.split, _spaced_terms, "13a"),
        # Korean has spaces, but its particles cling to their words, so whole words would rarely match.
        Splitter("korean", str.split, _syllable_terms, "char"),
        Splitter("chinese", _unspaced_words, _syllable_terms, "zh"),
        Splitter("unspaced", _unspaced_words, _syllable_terms, "char"),
    ]
}


def choose_splitter(texts: Iterable[str]) -> Splitter:
    """Each text votes. A fifth is enough to leave `spaces`, which can make nothing at all of the other scripts."""
    votes = Counter(_vote(text) for text in texts if text.strip())
    total = votes.total()
    del votes["spaces"]
    return SPLITTERS[votes.most_common(1)[0][0] if votes.total() > _DECISIVE_SHARE * total else "spaces"]


def in_latin_script(texts: Iterable[str]) -> bool:
    """False once over a fifth of the texts have more letters of other scripts than Latin words."""
    votes = [not text.isascii() and len(_not_latin(text)) > len(_latin(text)) for text in texts if text.strip()]
    return sum(votes) <= _DECISIVE_SHARE * len(votes)


def _vote(text: str) -> str:
    syllables = 0 if text.isascii() else len(_syllables(text))
    if not syllables or 2 * syllables <= len(_syllable_terms(text)):
        return "spaces"
    if len(_hangul(text)) > _DECISIVE_SHARE * syllables:
        return "korean"
    return "unspaced" if len(_other_unspaced(text)) > _DECISIVE_SHARE * syllables else "chinese"
