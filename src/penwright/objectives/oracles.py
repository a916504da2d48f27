"""What says how good a candidate is, given the references of its source."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from penwright.decoding.similarity import Tokens
from penwright.errors import OptionError
from penwright.metrics.utilities import sentence_scorer

OVERLAP = "overlap"

type Groups = Sequence[Sequence[Tokens]]
"""Some texts for each source."""
type Scores = NDArray[np.float64]
type Oracle = Callable[[Groups, Groups], list[Scores]]
"""From candidates and references to the candidates' scores."""
type TextScorer = Callable[[str, Sequence[str]], float]


def make_oracle(given: str | TextScorer, decode: Callable[[Tokens], str]) -> Oracle:
    """`given` is "overlap", a metric's spec, or a function of a text and its references."""
    if given == OVERLAP:
        return overlap
    scorer = (
        sentence_scorer(given) if isinstance(given, str) else lambda *columns: list(map(given, *columns, strict=True))
    )

    def oracle(candidates: Groups, references: Groups) -> list[Scores]:
        texts = [decode(text).strip() for group in candidates for text in group]
        wanted = [[decode(text).strip() for text in group] for group in references]
        scores = np.array(scorer(texts, [wanted[owner] for owner in _owners(candidates)]), np.float64)
        if not np.isfinite(scores).all():
            raise OptionError(f"The oracle gave no finite score for {texts[np.isfinite(scores).argmin()]!r:.80}.")
        return _by_source(scores, candidates)

    return oracle


def overlap(candidates: Groups, references: Groups) -> list[Scores]:
    """The share of a text's token bigrams that are in a reference, times BLEU's penalty for being too short."""
    base = 2 + max(max(text, default=0) for group in (*candidates, *references) for text in group)
    (ours, texts), (theirs, _) = _bigrams(candidates, base), _bigrams(references, base)
    lengths = np.array([len(text) for group in candidates for text in group])
    matches = np.bincount(texts, np.isin(ours, theirs), len(lengths))
    nearest = [
        min(map(len, references[owner]), key=lambda other: (abs(other - length), other))
        for owner, length in zip(_owners(candidates), lengths.tolist(), strict=True)
    ]
    brevity = np.exp(np.minimum(0, 1 - np.array(nearest) / np.maximum(lengths, 1)))
    return _by_source(matches / np.maximum(lengths - 1, 1) * brevity, candidates)


def _bigrams(groups: Groups, base: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A number for each bigram and its source, and the text that it is in. A lone token counts as a bigram."""
    texts = [(*text, base - 1) if len(text) == 1 else text for group in groups for text in group]
    tokens = np.fromiter(itertools.chain.from_iterable(texts), np.int64)
    which = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    inside = which[:-1] == which[1:]
    return ((_owners(groups)[which[1:]] * base + tokens[:-1]) * base + tokens[1:])[inside], which[1:][inside]


def _owners(groups: Groups) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(groups)), [len(group) for group in groups])


def _by_source(scores: Scores, groups: Groups) -> list[Scores]:
    return np.split(scores, np.cumsum([len(group) for group in groups])[:-1])
