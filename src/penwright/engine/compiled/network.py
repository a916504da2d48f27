"""The shared cache on the compiled kernels."""

import copy
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numba
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from penwright.engine.compiled import kernel_cache, tables
from penwright.engine.compiled.program import Program
from penwright.engine.compiled.simd import PANEL
from penwright.engine.compiled.tables import FLOAT
from penwright.engine.compiled.trace import ROWS, Tracer
from penwright.engine.compiled.weights import Weights, aligned_bytes
from penwright.engine.frontier import Floats, Integers
from penwright.engine.rowwise import Memory, RowwiseModel, Side
from penwright.engine.shared import Span

_RUNNING = threading.Lock()
"""A pass takes all the threads, and not every threading layer of Numba can be entered twice."""
_ROUNDING = threading.Lock()
_STEP_OVERHEAD = 40 << 20
"""A step's work besides reading weights and keys takes about as long as reading this many bytes."""
_WORTH_GUESSING = 0.65
"""The most that a rough step may cost, as a share of an exact one."""
_WORTH_ROUNDING = 80
"""Guessing for about this many tokens repays making the rough copy."""
_EXACT_DIMENSIONS = 8
_NO_SPANS = np.zeros((2, 0), tables.SPAN)


def _floats(*shape: int) -> Floats:
    return aligned_bytes(int(np.prod(shape)) * FLOAT).view(np.float32).reshape(shape)


@dataclass(eq=False, slots=True)
class _Pool:
    """One prompt's keys and values, as [layers, key heads, keys or values, capacity * padded head size]."""

    memory: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    address: int = 0
    capacity: int = 0

    def reserve(self, shape: tuple[int, int, int], slots: int, spare: int) -> None:
        if slots <= self.capacity:
            return
        layers, heads, size = shape
        capacity, panels = -(-(slots + spare) // PANEL) * PANEL, -(-size // PANEL)
        memory = _floats(layers, heads, 2, capacity * panels * PANEL)
        if self.capacity:
            memory[:, :, 0, : self.capacity * size] = self.memory[:, :, 0, : self.capacity * size]
            values, old_values = (pool[:, :, 1].reshape(layers, heads, panels, -1) for pool in (memory, self.memory))
            values[..., : self.capacity * PANEL] = old_values
        self.memory, self.address, self.capacity = memory, memory.ctypes.data, capacity


@dataclass(frozen=True)
class _Stack:
    program: Program
    pool_shapes: dict[Side, tuple[int, int, int]]


class CompiledNetwork:
    """Holds its own copy of the weights, so the torch model can be dropped."""

    _rough: CompiledNetwork | None = None
    _missed = 0
    """Steps that a rough copy would have served, had there been one."""
    _correction: tuple[Integers, Tensor] | None = None

    @torch.inference_mode(False)  # In that mode torch would hand the tracer its operators undecomposed.
    def __init__(self, model: RowwiseModel, *, int8: bool = False) -> None:
        threads = torch.get_num_threads()
        self._kernels = kernel_cache.load()
        # Numba sets the size of the OpenMP pool when it starts, and torch shares that pool.
        numba.get_num_threads()
        torch.set_num_threads(threads)
        self._weights = Weights(int8=int8)
        shapes: dict[Side, tuple[int, int, int]] = {}
        if model.has_encoder:
            self._encoder, states = self._trace(model.encode, {})
            shapes = {side: shape for side, shape in self._encoder.pool_shapes.items() if side == "source"}
        if model.has_decoder:
            self._decoder, states = self._trace(model.decode, shapes)
            self._head, _ = Tracer(self._weights).record(model.head, states)
        self._weights.release_sources()

    def new_pool(self) -> _Pool:
        return _Pool()

    def encode(self, spans: Sequence[Span]) -> Floats:
        return self._run_stack(self._encoder, spans, spare=0)

    def decode(self, spans: Sequence[Span]) -> Floats:
        return self._run_stack(self._decoder, spans, spare=PANEL)

    def head(self, states: Floats) -> Floats:
        logits = self._run(self._head, len(states), [states], _NO_SPANS, 0)
        if self._correction is not None:
            largest, errors = self._correction
            torch.from_numpy(logits).addmm_(torch.from_numpy(states[:, largest]), errors)
        return logits

    def rough(self, slots: int, left: int, typical: Floats) -> CompiledNetwork | None:
        """This network on int8 weights and the same pools, if a step over so many slots is much cheaper on it."""
        exact, rounded = self._step_bytes
        shared = _STEP_OVERHEAD + slots * 2 * FLOAT * math.prod(self._decoder.pool_shapes["own"])
        if rounded + shared > _WORTH_GUESSING * (exact + shared):
            return None
        with _ROUNDING:
            if self._rough is None:
                self._missed += 1
                if self._missed + left >= _WORTH_ROUNDING:
                    self._rough = self._rounded(typical)
        return self._rough

    def _rounded(self, typical: Floats) -> CompiledNetwork:
        rough, matrices = copy.copy(self), functools.cache(self._weights.rounded)
        rough._decoder = dataclasses.replace(self._decoder, program=self._decoder.program.on(matrices))
        rough._head = self._head.on(matrices)
        # A few huge dimensions of the state cause most of the head's error, so theirs is put right.
        largest = np.argsort(-np.abs(typical).max(axis=0))[:_EXACT_DIMENSIONS]
        units = (largest[:, None] == np.arange(typical.shape[1])).astype(np.float32)
        rough._correction = (largest, torch.from_numpy(self.head(units) - rough.head(units)))
        return rough

    @functools.cached_property
    def _step_bytes(self) -> tuple[int, int]:
        """Of the weights that a step reads: as they are, and as int8 with their scales."""
        programs = (self._decoder.program, self._head)
        count = sum(one.weight_count for one in programs)
        return sum(one.weight_bytes for one in programs), count + count // tables.SCALE_GROUP * FLOAT

    def _trace(
        self, stack: Callable[[Tensor, Tensor, Memory], Tensor], shapes: dict[Side, tuple[int, int, int]]
    ) -> tuple[_Stack, Tensor]:
        tracer = Tracer(self._weights)
        tracer.pool_shapes |= shapes
        tokens, positions = torch.arange(ROWS), torch.arange(ROWS)
        program, states = tracer.record(lambda *_: stack(tokens, positions, tracer), tokens, positions)
        return _Stack(program, tracer.pool_shapes), states

    def _run_stack(self, stack: _Stack, spans: Sequence[Span], spare: int) -> Floats:
        own, sources, row, longest = [], [], 0, 0
        for span in spans:
            (rows, extent), pool = span.distances.shape, span.pool
            pool.reserve(stack.pool_shapes["own"], extent, spare and max(spare, extent // 2))
            slots, distances = span.slots.ctypes.data, (span.distances.ctypes.data, span.distances.strides[0])
            own.append((row, rows, pool.address, pool.capacity, extent, span.settled, slots, *distances))
            if (source := span.source) is not None:
                length = span.source_length
                source.reserve(stack.pool_shapes["source"], length, 0)
                sources.append((row, rows, source.address, source.capacity, length, length, slots, 0, 0))
            row, longest = row + rows, max(longest, extent, span.source_length)
        tokens = [[token] for span in spans for token in span.tokens]
        positions = [[position] for span in spans for position in span.positions]
        scratch = self._kernels.scratch_floats(max(size for _, _, size in stack.pool_shapes.values()), longest)
        table = np.array([own, sources or own], tables.SPAN)
        return self._run(stack.program, row, [tokens, positions], table, scratch).copy()

    def _run(
        self, program: Program, rows: int, inputs: Sequence[ArrayLike], spans: NDArray[np.void], scratch: int
    ) -> Floats:
        frames = _floats(rows, program.frame)
        for columns, values in zip(program.inputs, inputs, strict=True):
            frames[:, columns] = values
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        with _RUNNING:
            numba.set_num_threads(threads)
            self._kernels.run(*program.tables, spans, frames, _floats(threads, scratch))
        return frames[:, program.output]
