"""Chooses among the rewritings of a sentence, by style, fluency and kept content."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from penwright.style.classifier import log_odds
from penwright.style.surface import Edit, edited
from penwright.style.system import Styles

# Against one nat of the generator's own probability. They were chosen on Yelp's dev set.
_STYLE, _FLUENCY, _CHANGE = 3.0, 0.4, 0.6
_WORD = 2.5
"""Every word lowers a probability, so without this the shortest text would win."""
_BY_TRIGRAMS = 0.15
"""Their share in the odds of the style. The classifier's maximum overlooks what is left of the old one."""
_LONGEST_RUN = 4


class Candidate(NamedTuple):
    edits: Sequence[Edit]
    logprob: float


def best(
    styles: Styles,
    sentences: Sequence[Sequence[str]],
    candidates: Sequence[Sequence[Candidate]],
    target: int,
    alpha: float,
) -> Iterator[tuple[Sequence[Edit], bool]]:
    """Each sentence's best edits, and whether they bring the other styles' probability below `alpha`.

    Past that point, more style earns nothing.
    """
    groups = [[edited(words, one.edits) for one in own] for words, own in zip(sentences, candidates, strict=True)]
    texts, classifier = [text for group in groups for text in group], styles.classifier
    numbered = [*map(styles.numbered, texts)]
    chances = np.array([trigrams.log_probabilities(numbered) for trigrams in styles.trigrams])
    by_trigrams = chances[target] - np.logaddexp.reduce(np.delete(chances, target, 0))
    by_classifier = log_odds(classifier(*styles.read(texts)), classifier.tensor([target] * len(texts))).cpu().numpy()
    odds = by_classifier + _BY_TRIGRAMS * (by_trigrams - by_classifier)
    enough = -float(torch.tensor(alpha, dtype=torch.float64).logit(1e-9))
    changes = [
        len(old ^ _runs(text)) for old, group in zip(map(_runs, sentences), groups, strict=True) for text in group
    ]
    scores = _STYLE * np.minimum(odds, enough) + _FLUENCY * chances[target] - _CHANGE * np.array(changes)
    scores += _WORD * np.array([*map(len, texts)]) + [one.logprob for own in candidates for one in own]
    start = 0
    for own in candidates:
        chosen = int(scores[start : start + len(own)].argmax())
        yield own[chosen].edits, bool(odds[start + chosen] >= enough)
        start += len(own)


def _runs(words: Sequence[str]) -> set[tuple[str, ...]]:
    return {tuple(words[start : start + n]) for n in range(1, _LONGEST_RUN + 1) for start in range(len(words) - n + 1)}
