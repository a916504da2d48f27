"""A model's weights, copied into the layout that the kernels stream through."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from penwright.engine.compiled.simd import PANEL
from penwright.engine.compiled.tables import SCALE_GROUP, Storage

_ALIGNMENT = 128
_BLOCK_BYTES = 128 << 20
_ROUND_ELEMENTS = 1 << 18
"""Weights are rounded a few at a time, so that the temporaries stay in the cache and off the peak memory."""
_COPY_ELEMENTS = 1 << 23
"""A plain copy takes many huge pages at a time, so that the threads share the wait for fresh ones."""
_DTYPES = {
    Storage.BFLOAT16: torch.bfloat16,
    Storage.FLOAT16: torch.float16,
    Storage.FLOAT32: torch.float32,
    Storage.INT8: torch.int8,
}


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """Uninitialised memory in which no vector straddles a cache line. NumPy backs large arrays with huge pages."""
    memory = np.empty(count + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + count]


@dataclass(frozen=True)
class Matrix:
    """[depth, columns] as panels of `PANEL` columns, each contiguous."""

    address: int
    storage: Storage
    depth: int
    panels: int
    scales: int

    @property
    def fields(self) -> dict[str, int]:
        """Its part of a product's record."""
        shape = {"depth": self.depth, "panels": self.panels}
        size = self.depth * PANEL * _DTYPES[self.storage].itemsize
        return shape | {"weights": self.address, "storage": self.storage, "panel_bytes": size, "scales": self.scales}


class Weights:
    """Owns the memory behind every address that it hands out."""

    def __init__(self, *, int8: bool) -> None:
        self._int8 = int8
        self._blocks = [aligned_bytes(0)]
        self._used = 0
        self._matrices: dict[object, Matrix] = {}
        self._packed: dict[int, Tensor] = {}
        self._numbers: dict[float, int] = {}
        self._sources: list[Tensor] = []

    def matrix(self, source: Tensor, *, exact: bool = False) -> Matrix:
        """Pack a [depth, columns] matrix, once however often it is used."""
        quantise = self._int8 and not exact
        key = (source.data_ptr(), source.shape, source.stride(), quantise)
        if key not in self._matrices:
            self._sources.append(source)
            self._matrices[key] = self._pack(source, Storage.INT8 if quantise else _narrowest_exact(source))
        return self._matrices[key]

    def constant(self, values: Tensor) -> int:
        """The address of a contiguous float32 copy, padded to whole vectors."""
        padded = functional.pad(values.reshape(-1).float(), (0, -values.numel() % PANEL))
        return self._allocate(torch.float32, len(padded)).copy_(padded).data_ptr()

    def number(self, value: float) -> int:
        if value not in self._numbers:
            self._numbers[value] = self.constant(torch.tensor(value))
        return self._numbers[value]

    def release_sources(self) -> None:
        """Until now they were held, so that no other tensor could take an address that serves as a key."""
        self._sources.clear()
        self._matrices.clear()

    def rounded(self, address: int) -> Matrix:
        """An int8 copy of the matrix that is packed at this address."""
        exact = self._packed[address]
        return self._fill(Storage.INT8, len(exact), exact.shape[1], lambda panels: exact[panels].float())

    def _pack(self, source: Tensor, storage: Storage) -> Matrix:
        def values(panels: slice) -> Tensor:
            part = source[:, panels.start * PANEL : panels.stop * PANEL]
            if part.shape[1] % PANEL:
                part = functional.pad(part, (0, -part.shape[1] % PANEL))
            return torch.unflatten(part, 1, (-1, PANEL)).transpose(0, 1)

        return self._fill(storage, -(-source.shape[1] // PANEL), len(source), values)

    def _fill(self, storage: Storage, panels: int, depth: int, values: Callable[[slice], Tensor]) -> Matrix:
        groups = -(-depth // SCALE_GROUP)
        packed = self._allocate(_DTYPES[storage], panels, depth, PANEL)
        scales = self._allocate(torch.float32, panels, groups if storage is Storage.INT8 else 0, PANEL)
        step = max(1, (_ROUND_ELEMENTS if storage is Storage.INT8 else _COPY_ELEMENTS) // (depth * PANEL))
        for first in range(0, panels, step):
            part = values(some := slice(first, first + step))
            if storage is Storage.INT8:
                whole = functional.pad(part, (0, 0, 0, -depth % SCALE_GROUP)) if depth % SCALE_GROUP else part
                grouped = whole.unflatten(1, (groups, SCALE_GROUP))
                scale = grouped.abs().amax(dim=2, keepdim=True).clamp_(min=1e-20).div_(127)
                scales[some] = scale[:, :, 0]
                part = (grouped / scale).round_().flatten(1, 2)[:, :depth]
            packed[some] = part
        self._packed[packed.data_ptr()] = packed
        return Matrix(packed.data_ptr(), storage, depth, panels, scales.data_ptr())

    def _allocate(self, dtype: torch.dtype, *shape: int) -> Tensor:
        """Tensors lie in the order of their first use, so the prefetch past one lands in the next."""
        size = int(np.prod(shape)) * dtype.itemsize
        if self._used + size > len(self._blocks[-1]):
            self._blocks.append(aligned_bytes(max(size, _BLOCK_BYTES)))
            self._used = 0
        memory = torch.from_numpy(self._blocks[-1])[self._used : self._used + size]
        self._used += size + -size % _ALIGNMENT
        return memory.view(dtype).view(shape)


def _narrowest_exact(source: Tensor) -> Storage:
    """Many checkpoints hold 16-bit values. Keeping them so halves the bytes that a step reads, and loses nothing."""
    rows = source if source.is_contiguous() else source.t()
    parts = rows.split(max(1, _ROUND_ELEMENTS // rows.shape[1]))
    for storage in (Storage.BFLOAT16, Storage.FLOAT16):
        if all(torch.equal(part.to(_DTYPES[storage]).float(), part) for part in parts):
            return storage
    return Storage.FLOAT32
