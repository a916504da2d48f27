"""Texts of any lengths, laid end to end, each with random numbers of its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from penwright.engine.frontier import Integers
from penwright.engine.teaching import Grid


class Batch:
    def __init__(
        self,
        lengths: Sequence[int] | Integers,
        randoms: Sequence[np.random.Generator],
        device: torch.device,
        images: Tensor | None = None,
    ) -> None:
        """`images` are [texts, patches, features]."""
        self.lengths, self.randoms, self.device, self.images = np.asarray(lengths), randoms, device, images
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.owners = np.repeat(np.arange(len(self.lengths)), self.lengths)
        """[tokens]: the text of each."""
        self.places = np.arange(len(self.owners)) - self.starts[self.owners]
        self.memo: dict[Any, Any] = {}
        """For what a network derives from the lengths alone, which sampling needs at every step."""

    @functools.cached_property
    def grid(self) -> Grid:
        return Grid(self.lengths.tolist(), self.device)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """[tokens, ...] -> a view for each text."""
        return [values[start : start + n] for start, n in zip(self.starts.tolist(), self.lengths.tolist(), strict=True)]

    def select(self, texts: Integers) -> tuple[Batch, Integers]:
        """Some of the texts, in their order here, and where their tokens lie here."""
        images = None if self.images is None else self.images[self.tensor(texts)]
        chosen = Batch(self.lengths[texts], [self.randoms[text] for text in texts], self.device, images)
        return chosen, self.starts[texts][chosen.owners] + chosen.places

    def draw(self, draws: Callable[[np.random.Generator, int], np.ndarray]) -> np.ndarray:
        """[tokens, ...], from a function of a text's generator and its length."""
        return np.concatenate(list(map(draws, self.randoms, self.lengths.tolist(), strict=True)))

    def uniform(self) -> np.ndarray:
        return self.draw(np.random.Generator.random)

    def normal(self, width: int) -> Tensor:
        return self.tensor(self.draw(lambda random, length: random.standard_normal((length, width), np.float32)))


def categorical(weights: Tensor, uniform: Tensor) -> Tensor:
    """A column for each row, by the inverse distribution function. In float32 the tail would be cut off."""
    sums = weights.cumsum(1, dtype=torch.float64)
    # 1 - u is above 0, so a column of weight 0 is never reached.
    return torch.searchsorted(sums, (1 - uniform[:, None]) * sums[:, -1:])[:, 0]
