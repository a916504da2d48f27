"""Judges texts against the restaurant descriptions that a model was trained on."""

import collections
import re

import numpy as np
import scipy.stats

import penwright as pw


def words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text)


def trigrams(text: str) -> list[tuple[str, ...]]:
    return list(zip(*(words(text)[first:] for first in range(3)), strict=False))


class Judge:
    def __init__(self, training: list[str]) -> None:
        self._texts = {tuple(words(text)) for text in training}
        self._trigrams = {trigram for text in training for trigram in trigrams(text)}

    def known(self, texts: list[str]) -> str:
        """The percentage of their trigrams that occur in training, with its standard error."""
        counts = np.array([(sum(map(self._trigrams.__contains__, own)), len(own)) for own in map(trigrams, texts)])
        share = counts[:, 0].sum() / counts[:, 1].sum()
        error = np.linalg.norm(counts[:, 0] - share * counts[:, 1]) / counts[:, 1].sum()
        return f"{100 * share:.1f} ± {100 * error:.1f}"

    def cells(self, texts: list[str]) -> list[str]:
        frequencies = collections.Counter(word for text in texts for word in words(text))
        return [
            self.known(texts),
            f"{100 * np.mean([tuple(words(text)) in self._texts for text in texts]):.1f}",
            f"{pw.evaluate(texts, 'perplexity')['perplexity'].value:.0f}",
            f"{scipy.stats.entropy(list(frequencies.values()), base=2):.2f}",
        ]
