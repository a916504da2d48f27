"""CIDEr-D (Vedantam et al. 2015), which the COCO tools report as CIDEr."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import fmean
from typing import ClassVar, Literal

import numpy as np

from penwright.metrics.corpus import Corpus, Tokens
from penwright.metrics.estimates import Floats, SummedEstimate
from penwright.metrics.metric import SummedMetric, UndefinedScoreError, averaged
from penwright.metrics.ngrams import fingerprints, recurring

_ORDERS = (1, 2, 3, 4)
_LENGTH_SIGMA = 6.0


class Cider(SummedMetric):
    """Ten times the clipped cosine of tf-idf vectors, less for unequal lengths, averaged over orders and references."""

    name: ClassVar[str] = "cider"
    bounds: ClassVar[tuple[float, float]] = (0.0, 10.0)
    needs_references: ClassVar[bool] = True

    tokenize: Literal["auto", "none"] = "auto"
    """`none` splits at white space only, for text that is already tokenised."""

    def statistics(self, corpus: Corpus) -> Floats:
        split = corpus.splitter.terms if self.tokenize == "auto" else str.split
        outputs, references = corpus.output_tokens(split), corpus.reference_tokens(split)
        return averaged(10 * np.mean([list(_similarities(outputs, references, n)) for n in _ORDERS], axis=0))

    def estimate(self, corpus: Corpus) -> SummedEstimate:
        if len(set(map(tuple, corpus.references))) < 2:
            raise UndefinedScoreError("cider needs two or more different examples: it weighs n-grams by their rarity.")
        return super().estimate(corpus)


def _similarities(outputs: Sequence[Tokens], references: Sequence[Sequence[Tokens]], n: int) -> Iterator[float]:
    # An n-gram in no reference weighs the same as one in a single example's.
    frequency = recurring(set(chain(*(fingerprints(text, n) for text in texts))) for texts in references)
    rarity = [math.log(len(references) / max(1, examples)) for examples in range(len(references) + 1)]

    def weights(text: Tokens) -> dict[int, float]:
        return {gram: count * rarity[frequency.get(gram, 1)] for gram, count in Counter(fingerprints(text, n)).items()}

    for output, texts in zip(outputs, references, strict=True):
        ours = weights(output)
        yield fmean(_clipped_cosine(ours, weights(text)) * _length_penalty(len(output) - len(text)) for text in texts)


def _clipped_cosine(output: dict[int, float], reference: dict[int, float]) -> float:
    product = sum(min(output[gram], reference[gram]) * reference[gram] for gram in output.keys() & reference.keys())
    return product / (math.hypot(*output.values()) * math.hypot(*reference.values())) if product else 0.0


def _length_penalty(difference: int) -> float:
    return math.exp(-(difference**2) / (2 * _LENGTH_SIGMA**2))
