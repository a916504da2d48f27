"""Phrases from the dependencies of spaCy's English pipelines: each word heads the phrase of what depends on it."""

from collections.abc import Iterator
from typing import Any

PHRASES = frozenset({"S", "SBAR", "NP", "VP", "PP", "ADJP", "ADVP"})

_MODIFIERS = ("compound", "nummod", "amod", "nmod", "det", "quantmod", "case", "aux", "auxpass", "mark", "prt", "cc")
_AFTER_A_NOUN = ("prep", "relcl", "acl", "appos")
_CLAUSES = ("ROOT", "ccomp", "xcomp", "advcl", "relcl", "pcomp", "csubj", "parataxis")


def phrases_of(doc: Any) -> Iterator[tuple[int, int, str]]:
    """First word, last word and label. Of those with the same words, the outer comes first."""
    for word in doc:
        first, last = word.left_edge.i, word.right_edge.i
        if word.dep_ in _MODIFIERS:
            continue
        if word.pos_ in ("VERB", "AUX"):
            yield from _clause(word, first, last)
        elif word.pos_ in ("NOUN", "PROPN", "PRON", "NUM") and (word.dep_ != "poss" or first < last):
            yield first, last, "NP"
            if after := next((one for one in word.rights if one.dep_ in _AFTER_A_NOUN), None):
                yield first, _unpunctuated(doc, word.i, after.left_edge.i - 1), "NP"
        elif label := {"ADP": "PP", "ADJ": "ADJP", "ADV": "ADVP"}.get(word.pos_):
            yield first, last, label


def _clause(verb: Any, first: int, last: int) -> Iterator[tuple[int, int, str]]:
    opener = next((one for one in verb.lefts if one.dep_ == "mark" or one.tag_.startswith("W")), None)
    if verb.dep_ != "ROOT" and (opener is not None or verb.dep_ in ("relcl", "ccomp")):
        yield first, last, "SBAR"
        first = first if opener is None else opener.right_edge.i + 1
    if verb.dep_ in _CLAUSES or any("subj" in one.dep_ for one in verb.lefts):
        yield first, last, "S"
    for start in [*(one for one in verb.lefts if one.dep_.startswith("aux")), verb]:
        yield start.i, _unpunctuated(verb.doc, verb.i, last), "VP"


def _unpunctuated(doc: Any, head: int, last: int) -> int:
    return next((place for place in range(last, head, -1) if not doc[place].is_punct), head)
