"""Texts laid end to end, seen as a few padded grids that each hold texts of about one length."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_SPARE_CELLS = {"cpu": 1 << 13}
"""How much padding, in pairs of tokens, costs as much as working on one more grid."""
_SPARE_CELLS_ELSEWHERE = 1 << 21


class Grid:
    def __init__(self, lengths: Sequence[int], device: torch.device, groups: list[list[int]] | None = None) -> None:
        """`groups` lists the texts of each grid. By default they are grouped by length."""
        self.lengths, self.device = np.asarray(lengths), device
        self.groups = groups or _by_length(lengths, _SPARE_CELLS.get(device.type, _SPARE_CELLS_ELSEWHERE))
        starts = np.cumsum(self.lengths) - self.lengths
        masks = [np.arange(self.lengths[group].max()) < self.lengths[group, None] for group in self.groups]
        rows = [starts[group, None] + np.arange(mask.shape[1]) for group, mask in zip(self.groups, masks, strict=True)]
        is_real = np.concatenate([mask.ravel() for mask in masks])
        cells = np.concatenate([block.ravel() for block in rows]) * is_real
        places = np.flatnonzero(is_real)[np.argsort(cells[is_real])]
        self._cells, self._places = self.tensor(cells), self.tensor(places)
        self._is_dense = len(masks) == 1 and bool(is_real.all()) and self.groups[0] == sorted(self.groups[0])
        self.masks = [self.tensor(mask) for mask in masks]
        """[texts, longest] for each grid: true where a token is real."""

    def pad(self, rows: Tensor) -> list[Tensor]:
        """[tokens, ...] -> [texts, longest, ...] for each grid. Padding repeats the first token."""
        if self._is_dense:
            return [rows.unflatten(0, self.masks[0].shape)]
        blocks = rows.index_select(0, self._cells).split([mask.numel() for mask in self.masks])
        return [block.unflatten(0, mask.shape) for block, mask in zip(blocks, self.masks, strict=True)]

    def unpad(self, grids: Sequence[Tensor]) -> Tensor:
        blocks = [grid.flatten(0, 1) for grid in grids]
        if self._is_dense:
            return blocks[0]
        return (blocks[0] if len(blocks) == 1 else torch.cat(blocks)).index_select(0, self._places)

    def positions(self) -> Tensor:
        """[tokens]: each token's place in its text."""
        return self.tensor(np.concatenate([np.arange(length) for length in self.lengths]))

    def sums(self, rows: Tensor) -> Tensor:
        """[tokens, ...] -> [texts, ...]."""
        owners = self.tensor(np.repeat(np.arange(len(self.lengths)), self.lengths))
        return rows.new_zeros(len(self.lengths), *rows.shape[1:]).index_add(0, owners, rows)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)


def _by_length(lengths: Sequence[int], spare: int) -> list[list[int]]:
    groups: list[list[int]] = []
    wasted = 0
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        wasted += lengths[groups[-1][0]] ** 2 - lengths[text] ** 2 if groups else 0
        if not groups or wasted > spare:
            groups.append([])
            wasted = 0
        groups[-1].append(text)
    return groups
