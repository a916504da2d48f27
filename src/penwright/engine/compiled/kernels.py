"""The Numba kernels that run a program over the frames of a pass. `tables` describes their operands."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from penwright.engine.compiled import simd, tables
from penwright.engine.compiled.simd import PANEL, TILE_ROWS, if_less, load, read, splat, store, write
from penwright.engine.compiled.tables import FLOAT, SCALE_GROUP, Op, Storage, Work

_BLOCK_ROWS = 16 * TILE_ROWS
"""Rows that meet a panel of weights together: few enough for their inputs to stay in the cache."""
_EXP_RANGE = 60.0
_COUNTER_PADDING = 8
"""Each counter has a cache line to itself."""
_PATIENCE = 50_000
"""Looks at a counter, some tens of microseconds' worth, before a waiting thread offers its core to others."""
_VECTOR = PANEL * FLOAT
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH


def _kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return cast(Function, numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))


@_kernel
def _exp(x: Any) -> Any:
    """Exact to rounding within the range; zero below it and level above, so that no result is ever subnormal."""
    bounded = if_less(_EXP_RANGE, x, _EXP_RANGE, if_less(x, -_EXP_RANGE, -_EXP_RANGE, x))
    whole = simd.rint(bounded * (1 / math.log(2)))
    r = bounded - whole * _LN2_HIGH - whole * _LN2_LOW
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))))))
    return if_less(x, -_EXP_RANGE, 0, series * simd.power_of_two(whole))


@_kernel
def _erf(x: Any) -> Any:
    """Abramowitz and Stegun 7.1.26, within 1.5e-7."""
    t = 1 / (1 + 0.3275911 * if_less(x, 0, 0 - x, x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    tail = series * _exp(0 - x * x)
    return if_less(x, 0, tail - 1, 1 - tail)


@_kernel
def _elementwise(step: Any, out: int, a: int, b: int) -> None:
    op, length, a_moves, b_moves = step.op, step.length, step.a_moves, step.b_moves
    x, y = splat(read(a)), splat(read(b))
    for first in range(0, length, PANEL):
        count, offset = length - first, first * FLOAT
        if a_moves:
            x = load(a + offset, count, 1)
        if b_moves:
            y = load(b + offset, count, 1)
        if op == Op.MULTIPLY:
            result = x * y
        elif op == Op.ADD:
            result = x + y
        elif op == Op.COPY:
            result = x
        elif op == Op.SUBTRACT:
            result = x - y
        elif op == Op.DIVIDE:
            result = x / y
        elif op == Op.MAXIMUM:
            result = if_less(x, y, y, x)
        elif op == Op.LOGISTIC:
            result = 1 / (1 + _exp(0 - x))
        elif op == Op.ERF:
            result = _erf(x)
        elif op == Op.SQRT:
            result = simd.sqrt(x)
        elif op == Op.COS:
            result = simd.cos(x)
        else:
            result = simd.sin(x)
        store(out + offset, count, result)


@_kernel
def _look_up(step: Any, out: int, entry: int, table: int) -> None:
    """An embedding is a column of a packed matrix, which a tied head then shares. One that is not there reads NaN."""
    first = entry // PANEL * step.length * PANEL + entry % PANEL
    for i in range(step.length):
        value = simd.read_weight(step.storage, table, first + i * PANEL) if 0 <= entry < step.entries else np.nan
        write(out + i * FLOAT, value)


@_kernel
def _arithmetic(steps: Any, frame: int) -> None:
    for step in steps:
        out, a, b = frame + step.out, frame * step.a_framed + step.a, frame * step.b_framed + step.b
        for _ in range(step.runs):
            if step.op == Op.SUM:
                running = splat(0)
                for first in range(0, step.length, PANEL):
                    running = running + load(a + first * FLOAT, step.length - first, 0)
                write(out, simd.total(running))
            elif step.op == Op.LOOKUP:
                _look_up(step, out, int(read(a)), b)
            else:
                _elementwise(step, out, a, b)
            out, a, b = out + step.out_stride, a + step.a_stride, b + step.b_stride


@_kernel
def _share(count: int, part: int, parts: int) -> range:
    return range(count * part // parts, count * (part + 1) // parts)


@_kernel
def _multiply(product: Any, frames: int, stride: int, rows: int, part: int, parts: int) -> None:
    blocks = -(-rows // _BLOCK_ROWS)
    scale_bytes = -(-product.depth // SCALE_GROUP) * _VECTOR
    for block in range(blocks):
        block_rows = _share(rows, block, blocks)
        tiles = -(-len(block_rows) // TILE_ROWS)
        for panel in _share(product.panels, part, parts):
            weights, scales = product.weights + panel * product.panel_bytes, product.scales + panel * scale_bytes
            bias = load(product.bias + panel * _VECTOR, PANEL, 0) if product.bias else splat(0)
            for tile in range(tiles):
                tile_rows = _share(len(block_rows), tile, tiles)
                frame = frames + (block_rows.start + tile_rows.start) * stride
                x, out = frame + product.x, frame + product.out + panel * _VECTOR
                count, depth = len(tile_rows), product.depth
                simd.tile(product.storage, count, x, stride, weights, scales, depth, out, stride, bias, tile, tiles)


@_kernel
def _head_memory(layer: Any, span: Any, head: int) -> tuple[int, int]:
    """A head's keys, as [slots / PANEL, size, PANEL], and its values, as [size / PANEL, slots, PANEL]."""
    half = span.capacity * -(-layer.size // PANEL) * _VECTOR
    keys = span.pool + (layer.layer * layer.key_heads + head) * 2 * half
    return keys, keys + half


@_kernel
def _store(layer: Any, spans: Any, frames: int, stride: int, part: int, parts: int) -> None:
    for item in range(part, len(spans) * layer.key_heads, parts):
        span, head = spans[item // layer.key_heads], item % layer.key_heads
        keys, values = _head_memory(layer, span, head)
        for row in range(span.rows):
            slot = simd.read_integer(span.slots + 8 * row)
            given = frames + (span.row + row) * stride + head * layer.size * FLOAT
            column = keys + slot // PANEL * layer.size * _VECTOR + slot % PANEL * FLOAT
            for i in range(layer.size):
                write(column + i * _VECTOR, read(given + layer.a + i * FLOAT))
            for first in range(0, layer.size, PANEL):
                value = load(given + layer.b + first * FLOAT, layer.size - first, 0)
                store(values + (first // PANEL * span.capacity + slot) * _VECTOR, PANEL, value)


@_kernel
def _soften(layer: Any, scores: int, extent: int, distances: int, head: int) -> float:
    """Turn one query's scores into weights, in place, and return their sum."""
    if layer.bias:
        table = layer.bias + (head * (2 * layer.reach + 1) + layer.reach) * FLOAT
        for slot in range(extent):
            distance = int(max(-layer.reach, min(layer.reach, read(distances + slot * FLOAT))))
            write(scores + slot * FLOAT, read(scores + slot * FLOAT) + read(table + distance * FLOAT))
    peaks = splat(-np.inf)
    for first in range(0, extent, PANEL):
        visible = load(scores + first * FLOAT, extent - first, -np.inf)
        if distances:
            visible = if_less(load(distances + first * FLOAT, extent - first, 0), layer.window, visible, -np.inf)
        peaks = if_less(peaks, visible, visible, peaks)
        store(scores + first * FLOAT, PANEL, visible)
    peak, running = simd.largest(peaks), splat(0)
    for first in range(0, extent, PANEL):
        weights = _exp(load(scores + first * FLOAT, PANEL, 0) - peak)
        running = running + weights
        store(scores + first * FLOAT, PANEL, weights)
    return float(simd.total(running))


@_kernel
def _attend_tile(layer: Any, span: Any, key_head: int, members: range, frames: int, stride: int, scratch: int) -> None:
    """`members` counts the span's queries on this key head: by row, then by query head."""
    group, size, count = layer.heads // layer.key_heads, layer.size, len(members)
    keys, values = _head_memory(layer, span, key_head)
    extent = span.settled
    if span.distances:
        extent = max(extent, simd.read_integer(span.slots + 8 * ((members.stop - 1) // group)) + 1)
    query_stride, score_stride = -(-size // PANEL) * _VECTOR, (-(-extent // PANEL) | 1) * _VECTOR
    queries, sums = scratch, scratch + TILE_ROWS * query_stride
    scores = sums + TILE_ROWS * _VECTOR
    for i in range(count):
        row, head = divmod(members.start + i, group)
        query = frames + (span.row + row) * stride + layer.a + (key_head * group + head) * size * FLOAT
        for first in range(0, size, PANEL):
            scaled = load(query + first * FLOAT, size - first, 0) * layer.scale
            store(queries + i * query_stride + first * FLOAT, PANEL, scaled)
    for first in range(0, extent, PANEL):
        page, out = keys + first * size * FLOAT, scores + first * FLOAT
        simd.tile(Storage.FLOAT32, count, queries, query_stride, page, 0, size, out, score_stride, 0, 0, 1)
    for i in range(count):
        row, head = divmod(members.start + i, group)
        distances = span.distances + row * span.distances_stride
        write(sums + i * FLOAT, _soften(layer, scores + i * score_stride, extent, distances, key_head * group + head))
    for first in range(0, size, PANEL):
        page, out = values + first * span.capacity * FLOAT, queries + first * FLOAT
        simd.tile(Storage.FLOAT32, count, scores, score_stride, page, 0, extent, out, query_stride, 0, 0, 1)
    for i in range(count):
        row, head = divmod(members.start + i, group)
        out = frames + (span.row + row) * stride + layer.b + (key_head * group + head) * size * FLOAT
        for first in range(0, size, PANEL):
            mixed = load(queries + i * query_stride + first * FLOAT, PANEL, 0)
            store(out + first * FLOAT, size - first, mixed / read(sums + i * FLOAT))


@_kernel
def _attend(layer: Any, spans: Any, frames: int, stride: int, scratch: int, part: int, parts: int) -> None:
    item = 0
    for span in spans:
        queries = span.rows * (layer.heads // layer.key_heads)
        tiles = -(-queries // TILE_ROWS)
        for key_head in range(layer.key_heads):
            for tile in range(tiles):
                if item % parts == part:
                    _attend_tile(layer, span, key_head, _share(queries, tile, tiles), frames, stride, scratch)
                item += 1


@_kernel
def _work(
    stage: Any,
    arithmetic: Any,
    products: Any,
    attention: Any,
    spans: Any,
    frames: int,
    stride: int,
    rows: int,
    scratch: int,
    part: int,
    parts: int,
) -> None:
    if stage.work == Work.ARITHMETIC:
        for row in _share(rows, part, parts):
            _arithmetic(arithmetic[stage.first : stage.end], frames + row * stride)
    elif stage.work == Work.PRODUCTS:
        for product in products[stage.first : stage.end]:
            _multiply(product, frames, stride, rows, part, parts)
    else:
        layer = attention[stage.first]
        if stage.work == Work.STORE:
            _store(layer, spans[layer.side], frames, stride, part, parts)
        else:
            _attend(layer, spans[layer.side], frames, stride, scratch, part, parts)


def scratch_floats(head_size: int, extent: int) -> int:
    """The working space that `_attend_tile` needs on each thread."""
    return TILE_ROWS * PANEL * (-(-head_size // PANEL) + -(-extent // PANEL) + 2)


def _table(record: np.dtype[np.void], axes: int = 1) -> Any:
    return numba.types.Array(numba.from_dtype(record), axes, "C")


@numba.njit(  # type: ignore[untyped-decorator]
    numba.void(
        *map(_table, (tables.STAGE, tables.ARITHMETIC, tables.PRODUCT, tables.ATTENTION)),
        _table(tables.SPAN, 2),
        *[numba.float32[:, ::1]] * 2,
    ),
    cache=True,
    nogil=True,
    parallel=True,
    error_model="numpy",
)
def run(stages: Any, arithmetic: Any, products: Any, attention: Any, spans: Any, frames: Any, scratch: Any) -> None:
    """`spans` is [own or source, prompts], `frames` is [rows, frame], and `scratch` has a row for each thread."""
    threads, stride = len(scratch), frames.strides[0]
    if threads == 1:
        # Numba ends a forked process that enters a parallel loop, even on one thread.
        memory = (numba.int64(frames.ctypes.data), stride, len(frames), numba.int64(scratch.ctypes.data))
        for stage in stages:
            _work(stage, arithmetic, products, attention, spans, *memory, threads - 1, threads)
        return
    counters = np.zeros((len(stages), threads + 1, _COUNTER_PADDING), np.int64)
    for worker in numba.prange(threads):
        base, space = numba.int64(frames.ctypes.data), numba.int64(scratch[worker].ctypes.data)
        for index in range(len(stages)):
            done = numba.int64(counters[index, threads].ctypes.data)
            # A thread takes its own part of a stage and then any that is unclaimed, so the pass never waits for a
            # thread that the system has put aside: on a busy machine, barriers would make it tens of times slower.
            for turn in range(threads):
                part = (numba.int64(worker) + turn) % threads
                claim = numba.int64(counters[index, part].ctypes.data)
                if not simd.observe(claim) and not simd.increment(claim):
                    tasks = (stages[index], arithmetic, products, attention, spans)
                    _work(*tasks, base, stride, len(frames), space, part, threads)
                    simd.increment(done)
            waited = 0
            while simd.observe(done) < threads:
                waited += 1
                if waited > _PATIENCE:
                    simd.give_way()
