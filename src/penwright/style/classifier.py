"""The style classifier: convolutions over words, and a maximum over the sentence (Kim 2014)."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from penwright.engine.frontier import Integers
from penwright.style.lexicon import Lexicon

WIDTHS = (2, 3, 4, 5)
SHORTEST = max(WIDTHS)
"""A shorter sentence is padded with zeros."""
_EMBEDDING, _FILTERS, _DROPOUT = 256, 100, 0.4
WORDS_AT_ONCE = 1024
"""Their products with the filters stay in a CPU's cache."""


class Classifier(nn.Module):
    """A convolution is a sum of one product for each word of a window. Each different word's are taken once."""

    def __init__(self, vocabulary: int, styles: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, _EMBEDDING)
        # A token that training never shows should count for next to nothing.
        nn.init.normal_(self.embed.weight, std=0.05)
        self.filters = nn.Parameter(torch.randn(sum(WIDTHS), _EMBEDDING, _FILTERS) * 0.04)
        self.bias = nn.Parameter(torch.zeros(len(WIDTHS) * _FILTERS))
        self.head = nn.Linear(len(WIDTHS) * _FILTERS, styles)

    def read(self, sentences: Sequence[Sequence[str]], lexicon: Lexicon) -> tuple[Tensor, list[Integers]]:
        """The `products` of the different words, and each sentence as rows of those. A word sums its tokens."""
        rows = dict(zip(dict.fromkeys(itertools.chain.from_iterable(sentences)), itertools.count()))
        spelt = [*map(lexicon.tokens, rows)]
        tokens, starts = self.tensor([*itertools.chain(*spelt)]), self.tensor(np.cumsum([0, *map(len, spelt)])[:-1])
        vectors = functional.embedding_bag(tokens, self.embed.weight, starts, mode="sum")
        return self.products(vectors), [np.array([rows[word] for word in words], np.int64) for words in sentences]

    def products(self, vectors: Tensor) -> Tensor:
        """[words, embedding] -> [places in all windows, words + 1, filters]. The last row is padding."""
        return (functional.pad(vectors, (0, 0, 0, 1)) @ self.filters).float()

    def forward(self, products: Tensor, sentences: Sequence[Integers]) -> Tensor:
        """[sentences, styles]: logits."""
        lengths = np.array([len(words) for words in sentences]).clip(SHORTEST)
        order, found = lengths.argsort(kind="stable"), []
        size = max(1, WORDS_AT_ONCE // int(lengths.mean()))
        for some in np.split(order, range(size, len(order), size)):
            grid = self.grid([sentences[one] for one in some], lengths[some].max(), products)
            left = self.tensor(lengths[some] - np.arange(len(grid))[:, None])[:, :, None]
            sums = (self.partial_sums(taps, grid)[-1] for taps in products.split(WIDTHS))
            pooled = (
                own.masked_fill(left[: len(own)] < width, -torch.inf).max(0)[0]
                for width, own in zip(WIDTHS, sums, strict=True)
            )
            found.append(torch.cat([*pooled], 1))
        return self.logits(torch.cat(found)[self.tensor(order.argsort())])

    def logits(self, pooled: Tensor) -> Tensor:
        features = functional.dropout((pooled + self.bias).relu_(), _DROPOUT, self.training)
        logits: Tensor = self.head(features).float()
        return logits

    def grid(self, sentences: Sequence[Integers], length: int, products: Tensor) -> Tensor:
        """[length, sentences]."""
        grid = np.full((length, len(sentences)), products.shape[1] - 1)
        for column, words in zip(grid.T, sentences, strict=True):
            column[: len(words)] = words
        return self.tensor(grid)

    @staticmethod
    def partial_sums(taps: Tensor, grid: Tensor) -> list[Tensor]:
        """For each window of one width, the sums over its first word, its first two, and so on."""
        count = len(grid) - len(taps) + 1
        terms = (functional.embedding(grid[place : place + count], tap) for place, tap in enumerate(taps))
        return [*itertools.accumulate(terms)]

    def tensor(self, values: Sequence[int] | Integers) -> Tensor:
        return torch.as_tensor(values, dtype=torch.int64, device=self.bias.device)


def log_odds(logits: Tensor, styles: Tensor) -> Tensor:
    """[..., sentences, styles] -> [..., sentences]. Probabilities would reach 1 and tie."""
    is_own = styles[:, None] == torch.arange(logits.shape[-1], device=logits.device)
    return (logits * is_own).sum(-1) - logits.masked_fill(is_own, -torch.inf).logsumexp(-1)
