"""Turns the steps of a trace into the kernels' tables: groups them into stages and places their buffers in a frame."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from penwright.engine.compiled import tables
from penwright.engine.compiled.simd import PANEL
from penwright.engine.compiled.tables import FLOAT, Work
from penwright.engine.compiled.weights import Matrix
from penwright.engine.frontier import UnsupportedError

_RECORDS = {
    Work.ARITHMETIC: tables.ARITHMETIC,
    Work.PRODUCTS: tables.PRODUCT,
    Work.STORE: tables.ATTENTION,
    Work.ATTEND: tables.ATTENTION,
}
_TABLES = (tables.STAGE, tables.ARITHMETIC, tables.PRODUCT, tables.ATTENTION)
_PRODUCTS = _TABLES.index(tables.PRODUCT)


@dataclass(eq=False)
class Buffer:
    """The floats that one tensor has per row. `start` is their place in the frame, in floats."""

    width: int
    start: int = -1

    @property
    def end(self) -> int:
        """Products write whole vectors, so each buffer is padded to them."""
        return self.start + self.width + -self.width % PANEL


class Place(NamedTuple):
    buffer: Buffer
    offset: int = 0

    @property
    def start(self) -> int:
        return self.buffer.start + self.offset


@dataclass
class Step:
    """A row of the table for `work`. Its fields that are places become offsets once the frame is laid out."""

    work: Work
    fields: dict[str, Any]
    writes: Buffer | None
    reads: list[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        places = [value.buffer for value in self.fields.values() if isinstance(value, Place)]
        self.reads = [buffer for buffer in places if buffer is not self.writes]


class Program:
    def __init__(self, steps: Sequence[Step], inputs: Sequence[Buffer], output: Place, output_width: int) -> None:
        stages = _group(steps)
        ordered = [step for stage in stages for step in stage]
        frame = _place(ordered, inputs, output.buffer)
        # With an odd number of cache lines to a frame, the same buffer of different rows falls in different sets.
        self.frame = frame + 16
        self.inputs = [slice(buffer.start, buffer.start + buffer.width) for buffer in inputs]
        self.output = slice(output.start, output.start + output_width)
        rows: dict[np.dtype[np.void], list[tuple[Any, ...]]] = {record: [] for record in _TABLES}
        for stage in stages:
            record = _RECORDS[stage[0].work]
            rows[tables.STAGE].append((stage[0].work, len(rows[record]), len(rows[record]) + len(stage)))
            rows[record] += [tuple(_resolve(step, record)) for step in stage]
        self.tables: list[NDArray[np.void]] = [np.array(table, record) for record, table in rows.items()]

    @property
    def weight_bytes(self) -> int:
        """What the products of one pass read."""
        return int((self.tables[_PRODUCTS]["panels"] * self.tables[_PRODUCTS]["panel_bytes"]).sum())

    @property
    def weight_count(self) -> int:
        return int((self.tables[_PRODUCTS]["panels"] * self.tables[_PRODUCTS]["depth"]).sum()) * PANEL

    def on(self, replace: Callable[[int], Matrix]) -> Program:
        """The same program, with other matrices in place of those at its products' addresses."""
        other = copy.copy(self)
        other.tables = [table.copy() for table in self.tables]
        for product in other.tables[_PRODUCTS]:
            for name, value in replace(int(product["weights"])).fields.items():
                product[name] = value
        return other


def _resolve(step: Step, record: np.dtype[np.void]) -> Iterator[Any]:
    for name in record.names or ():
        value = step.fields.get(name, 0)
        yield value.start * FLOAT if isinstance(value, Place) else value


def _group(steps: Sequence[Step]) -> list[list[Step]]:
    """Arithmetic runs on without a wait, and so do products of the same input, such as queries, keys and values."""
    stages: list[list[Step]] = []
    products_of: dict[Buffer | None, list[Step]] = {}
    for step in steps:
        if step.work is Work.PRODUCTS and step.reads[0] in products_of:
            products_of[step.reads[0]].append(step)
        elif step.work is Work.ARITHMETIC and stages and stages[-1][0].work is Work.ARITHMETIC:
            stages[-1].append(step)
        else:
            stages.append([step])
            if step.work is Work.PRODUCTS:
                products_of[step.reads[0]] = stages[-1]
        products_of.pop(step.writes, None)
    return stages


def _place(steps: Sequence[Step], inputs: Sequence[Buffer], output: Buffer) -> int:
    """Give each buffer the first gap that is free for its lifetime, and return the frame's size in floats."""
    last_read = {buffer: step for step in steps for buffer in step.reads if buffer is not output}
    live: list[Buffer] = []
    size = 0

    def admit(buffer: Buffer) -> None:
        nonlocal size
        buffer.start = index = 0
        while index < len(live) and buffer.end > live[index].start:
            buffer.start = live[index].end
            index += 1
        live.insert(index, buffer)
        size = max(size, buffer.end)

    for buffer in inputs:
        admit(buffer)
    for step in steps:
        if any(buffer.start < 0 for buffer in step.reads):
            raise UnsupportedError("it uses a tensor that the trace never saw made")
        if step.writes is not None and step.writes.start < 0:
            admit(step.writes)
        live[:] = [buffer for buffer in live if last_read.get(buffer) is not step]
    return size
