"""The places that controls count: a run of letters and digits, one character of a script without spaces, or a sign."""

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
LETTER = r"\p{L}\p{M}\p{N}"
PLACE = rf"[{UNSPACED}]|[{LETTER}&&[^{UNSPACED}]]+|[^\s{LETTER}]"
CLITIC = r"n['’]t|['’](?:s|m|d|ll|re|ve)"
"""The ends of English contractions, which tokenised text has as words."""

_WITH_SPACE = regex.compile(rf"\s*+(?:{PLACE})", regex.VERSION1)


def spaced_places(text: str) -> list[str]:
    """Each with the white space before it."""
    return _WITH_SPACE.findall(text.rstrip())


def places(text: str) -> list[str]:
    return [place.lstrip() for place in spaced_places(text)]
