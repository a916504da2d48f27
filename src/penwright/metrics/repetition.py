"""What can be said of texts with no reference and no model: how much they repeat, and how long they are."""

from typing import ClassVar

import numpy as np

from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Floats
from penwright.metrics.metric import SummedMetric, averaged
from penwright.metrics.ngrams import Order, fingerprints, ngram_count, ngrams, recurring


def _repeats(corpus: Corpus, n: int, keep_last: bool) -> Floats:
    """For each text: its n-grams that repeat an earlier one of its own, and all its n-grams."""
    texts = (words if keep_last else words[:-1] for words in corpus.output_tokens(corpus.splitter.words))
    distinct, total = np.array([(len(set(ngrams(words, n))), ngram_count(words, n)) for words in texts], float).T
    return np.column_stack([total - distinct, total])


class Repetition(SummedMetric):
    """rep-n (Su et al. 2022): the percentage of n-grams that repeat an earlier one in the same text."""

    name: ClassVar[str] = "rep-n"
    bounds: ClassVar[tuple[float, float]] = (0.0, 100.0)

    n: Order
    keep_last: bool = False
    """The authors' code leaves out each text's last word, and so do the published figures."""

    def statistics(self, corpus: Corpus) -> Floats:
        return corpus.shared(_repeats, self.n, self.keep_last)

    def reduce(self, sums: Floats) -> Floats:
        return 100 * super().reduce(sums)

    def why_undefined(self) -> str:
        return f"no text has {self.n + (not self.keep_last)} words"


class Diversity(SummedMetric):
    """The product of 1 - rep-n / 100 over n = 2, 3, 4, with each rep-n rounded to two decimals as published."""

    name: ClassVar[str] = "diversity"
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)

    keep_last: bool = False

    def statistics(self, corpus: Corpus) -> Floats:
        return np.hstack([corpus.shared(_repeats, n, self.keep_last) for n in (2, 3, 4)])

    def reduce(self, sums: Floats) -> Floats:
        return np.asarray(np.prod(1 - np.round(sums[:, 0::2] / sums[:, 1::2], 4), axis=1))

    def why_undefined(self) -> str:
        return Repetition(n=4, keep_last=self.keep_last).why_undefined()


class Distinct(SummedMetric):
    """distinct-n: the different n-grams of the whole corpus as a share of all its n-grams.

    Resampling texts would duplicate some, and so put every replicate far below the value. The statistics are
    jackknife pseudo-values instead: their mean is the value, and their spread is each text's influence on it.
    """

    name: ClassVar[str] = "distinct-n"
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)

    n: Order

    def statistics(self, corpus: Corpus) -> Floats:
        texts = corpus.output_tokens(corpus.splitter.words)
        common = recurring(set(fingerprints(words, self.n)) for words in texts)
        own = np.array([len(set(fingerprints(words, self.n)).difference(common)) for words in texts])
        totals = np.array([ngram_count(words, self.n) for words in texts])

        statistics, counted = np.zeros((len(texts), 2)), totals > 0
        if counted.any():
            distinct, total = len(common) + own.sum(), totals.sum()
            left_out = ((distinct - own) / np.maximum(total - totals, 1))[counted]
            statistics[counted] = averaged(distinct / total + (len(left_out) - 1) * (left_out.mean() - left_out))
        return statistics

    def why_undefined(self) -> str:
        return f"no text has {self.n} words"


class Length(SummedMetric):
    """The mean number of words in a text."""

    name: ClassVar[str] = "length"
    bounds: ClassVar[tuple[float, float]] = (0.0, np.inf)

    def statistics(self, corpus: Corpus) -> Floats:
        return averaged([len(words) for words in corpus.output_tokens(corpus.splitter.words)])
