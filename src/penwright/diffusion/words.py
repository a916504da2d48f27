"""Which kinds of token may fill a text's gaps, so that each gap holds whole words and their number is exact.

An automaton reads the kinds and counts words. Viterbi's algorithm finds the best row of kinds that it accepts.
"""

from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from penwright.engine.frontier import Integers


class Kind(IntEnum):
    SPACED = 0
    """A space and the start of a word."""
    ATTACHED = auto()
    BLANK = auto()
    UNSPACED = auto()
    """A Chinese character under WordPiece, which needs no space even to start a word."""
    JOINER = auto()
    """A hyphen or apostrophe under WordPiece: it is attached, and so is the next token."""
    OPENER = auto()
    """A bracket or currency sign under WordPiece: it is spaced, and the next token attached."""
    PAD = auto()
    OTHER = auto()
    """Such as a token with white space inside. The automaton takes none."""

    # Marks between the tokens.
    GAP_AFTER_SPACE = auto()
    GAP_IN_WORD = auto()
    GAP_AFTER_SIGN = auto()
    NOTHING = auto()


_IN_WORD, _BEFORE_SPACE, _AFTER_SPACE, _JOINED, _ENDED = _STATES = range(5)
_MOVES = {
    _IN_WORD: {
        Kind.SPACED: (_IN_WORD, 1),
        Kind.ATTACHED: (_IN_WORD, 0),
        Kind.UNSPACED: (_IN_WORD, 0),
        Kind.BLANK: (_AFTER_SPACE, 0),
        Kind.JOINER: (_JOINED, 0),
        Kind.OPENER: (_JOINED, 1),
        Kind.PAD: (_ENDED, 0),
        Kind.GAP_AFTER_SPACE: (_BEFORE_SPACE, 0),
        Kind.GAP_IN_WORD: (_AFTER_SPACE, 0),
        Kind.GAP_AFTER_SIGN: (_JOINED, 1),
        Kind.NOTHING: (_IN_WORD, 0),
    },
    _BEFORE_SPACE: {
        Kind.SPACED: (_IN_WORD, 1),
        Kind.UNSPACED: (_IN_WORD, 1),
        Kind.BLANK: (_AFTER_SPACE, 0),
        Kind.OPENER: (_JOINED, 1),
    },
    _AFTER_SPACE: dict.fromkeys((Kind.ATTACHED, Kind.UNSPACED), (_IN_WORD, 1)),
    _JOINED: dict.fromkeys((Kind.SPACED, Kind.ATTACHED, Kind.UNSPACED), (_IN_WORD, 0)),
    _ENDED: dict.fromkeys((Kind.PAD, Kind.NOTHING), (_ENDED, 0)),
}
"""From a state, by a kind: the next state, and how many words begin."""
_EDGES = np.array([(before, kind, *move) for before, moves in _MOVES.items() for kind, move in moves.items()])


def best_kinds(scores: NDArray[np.floating], words: Integers | None) -> tuple[Integers, NDArray[np.bool_]]:
    """From [texts, places, kinds] scores to [texts, places] kinds, and whether any row is accepted for each text.

    `words` is how many each text must have. A score of minus infinity rules a kind out.
    """
    texts, places, _ = scores.shape
    totals, is_possible = np.zeros(texts, int) if words is None else words, np.isfinite(scores).any(0)
    edges = _EDGES * [1, 1, 1, words is not None]
    # Column 0 stands for a count of -1, so that a count can always be lowered.
    best = np.full((places + 1, len(_STATES), totals.max() + 2, texts), -np.inf, scores.dtype)
    best[0, _IN_WORD, 1] = 0
    by_place, listed = np.ascontiguousarray(scores.transpose(1, 2, 0)), edges.tolist()
    for now, following, own, possible in zip(best, best[1:], by_place, is_possible.tolist(), strict=False):
        for before, kind, after, begun in listed:
            if possible[kind]:
                reached = following[after, 1:]
                np.maximum(reached, now[before, 1 - begun : now.shape[1] - begun] + own[kind], out=reached)

    befores, kinds, afters, beguns = edges.T[:, :, None]
    text, count, found = np.arange(texts), totals + 1, np.empty((texts, places), np.int64)
    in_word, ended = best[-1, _IN_WORD, count, text], best[-1, _ENDED, count, text]
    state = np.where(in_word >= ended, _IN_WORD, _ENDED)
    for place in reversed(range(places)):
        through = best[place, befores, np.maximum(count - beguns, 0), text] + by_place[place, kinds, text]
        edge = np.where(afters == state, through, -np.inf).argmax(0)
        found[:, place], state, count = kinds[edge, 0], befores[edge, 0], count - beguns[edge, 0]
    return found, np.isfinite(np.maximum(in_word, ended))
