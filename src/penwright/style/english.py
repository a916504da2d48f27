"""English words whose form depends on the next, which an edit may have changed."""

import itertools
from collections.abc import Container, Sequence

_BEFORE_NOT = {"can": "ca", "will": "wo", "shall": "sha"}
_ALONE = {stem: word for word, stem in _BEFORE_NOT.items()} | {"ai": "is"}
_CONTRACTING = {
    *_ALONE,
    "do",
    "does",
    "did",
    "is",
    "are",
    "was",
    "were",
    "has",
    "have",
    "had",
    "could",
    "would",
    "should",
}
_UNCERTAIN = ("h", "u", "eu", "one", "once")
"""Their spelling does not tell whether they take a or an."""


def is_english(words: Container[str]) -> bool:
    return "the" in words and "was" in words


def mended(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Pairs of words that the user wrote stay as they are."""
    found, written = [*new], {*itertools.pairwise([*old, ""])}
    for place, (word, after) in enumerate(itertools.pairwise([*new, ""])):
        if (word, after) in written:
            continue
        if after == "n't":
            found[place] = _BEFORE_NOT.get(word, word)
            found[place + 1] = after if found[place] in _CONTRACTING else "not"
        elif word in _ALONE and (word, "n't") in written:
            found[place] = _ALONE[word]
        elif word in ("a", "an") and after[:1].isalpha() and not after.startswith(_UNCERTAIN):
            found[place] = "an" if after[0] in "aeio" else "a"
    return found
