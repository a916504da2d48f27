"""What a diffusion model takes from its corpus by counting."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penwright.diffusion.lengths import Lengths
from penwright.diffusion.vocabulary import Vocabulary
from penwright.engine.frontier import batches
from penwright.training.corpus import Corpus

_COUNTED_TOKENS = 1 << 21
_CONTEXTS = 128


class Census:
    """Of a sample that is the same whenever the run starts."""

    def __init__(self, data: Corpus, vocabulary: Vocabulary, longest: int) -> None:
        self._longest = longest
        rows = data.scrambled()
        texts = next(batches((rows[row].tokens for row in range(len(rows))), len, _COUNTED_TOKENS))
        self.vocabulary, self._tokens = vocabulary, np.concatenate(texts)
        self._sizes = np.array([len(text) for text in texts])
        self._starts = np.cumsum(self._sizes) - self._sizes

    def lengths(self) -> Lengths:
        begins = self.vocabulary.starts_word | self.vocabulary.unknown
        words = np.add.reduceat(begins[self._tokens].astype(int), self._starts)
        return Lengths.of(self._sizes, words, self._longest)

    def frequencies(self) -> Tensor:
        """[vocabulary], none of them 0."""
        counts = np.bincount(self._tokens, minlength=self.vocabulary.size) + 0.1
        if self.vocabulary.pad is not None:
            counts[self.vocabulary.pad] += (self._longest - self._sizes).sum()
        return torch.from_numpy(counts / counts.sum())

    @functools.cached_property
    def embeddings(self) -> Tensor:
        """[vocabulary, any]: unit vectors, which are close for tokens that have like neighbours on either side.

        They are the square roots of how often each of the commonest tokens comes before and after.
        """
        size, tokens = self.vocabulary.size, self._tokens
        context = self.frequencies().argsort(descending=True, stable=True).argsort().clamp_max(_CONTEXTS - 1).numpy()
        inside = np.setdiff1d(np.arange(1, len(tokens)), self._starts, assume_unique=True)
        # A token that never occurs gets a direction too.
        counts = np.full((size, 2 * _CONTEXTS), 1e-4, np.float32)
        np.add.at(counts, (tokens[inside], context[tokens[inside - 1]]), 1)
        np.add.at(counts, (tokens[inside - 1], _CONTEXTS + context[tokens[inside]]), 1)
        return functional.normalize(torch.from_numpy(counts).sqrt_())
