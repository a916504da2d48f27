"""CoNT's candidates for a source: the model's own samples and other sources' references, ranked by an oracle."""

from collections.abc import Iterable, Sized
from typing import NamedTuple

import numpy as np

from penwright.decoding.similarity import Tokens
from penwright.decoding.strategies import Diverse, Greedy
from penwright.decoding.strategy import Strategy
from penwright.objectives.oracles import Groups, Oracle, Scores

PENALTY = 2.0


class Ranking(NamedTuple):
    others: list[Tokens]
    """Best first, without the reference or any text twice."""
    scores: Scores
    """Of the reference, which is never outscored, and then of the others."""


def sampler(count: int, penalty: float = PENALTY) -> Strategy:
    """Diverse beam search with a beam to each group."""
    if count == 1:
        return Greedy(no_repeat_ngram=4)
    return Diverse(width=count, groups=count, penalty=penalty, no_repeat_ngram=4)


def room_for_samples(references: Iterable[Sized], window: int) -> int:
    return min(window - 2, max(map(len, references)) * 3 // 2 + 4)


def rank(pools: Groups, references: Groups, oracle: Oracle, limit: int) -> list[Ranking]:
    """Each source's first reference is the one under training. With it, a ranking has at most `limit` texts."""
    distinct = [list(dict.fromkeys([wanted[0], *pool])) for pool, wanted in zip(pools, references, strict=True)]
    rankings = []
    for texts, scores in zip(distinct, oracle(distinct, references), strict=True):
        # A text that is as good as the reference ties with it, but none comes before it.
        scores[0] = scores[0] if scores[0] == scores.max() else np.inf
        order = np.argsort(-scores, kind="stable")[:limit]
        rankings.append(Ranking([texts[index] for index in order[1:]], scores[order]))
    return rankings
