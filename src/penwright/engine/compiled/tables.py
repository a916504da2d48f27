"""The records that the kernels read. Addresses and strides are in bytes.

Each token of a pass has a frame: a run of floats that holds all its activations. An operand is an offset into the
frame, or the address of a constant.
"""

from enum import IntEnum

import numpy as np

FLOAT = 4
SCALE_GROUP = 32
"""This many consecutive int8 weights of a column share one scale."""


class Op(IntEnum):
    COPY = 0
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4
    MAXIMUM = 5
    SQRT = 6
    LOGISTIC = 7
    ERF = 8
    COS = 9
    SIN = 10
    SUM = 11
    LOOKUP = 12


class Storage(IntEnum):
    FLOAT32 = 0
    BFLOAT16 = 1
    FLOAT16 = 2
    INT8 = 3


class Work(IntEnum):
    """What a stage does. The threads share each stage, and wait for each other at its end."""

    ARITHMETIC = 0
    PRODUCTS = 1
    STORE = 2
    ATTEND = 3


def _record(names: str, floats: str = "") -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names.split()] + [(name, np.float64) for name in floats.split()])


STAGE = _record("work first end")
"""A range of rows in the table for its kind of work."""

ARITHMETIC = _record(
    "op runs length out out_stride a a_framed a_stride a_moves b b_framed b_stride b_moves storage entries"
)
"""`out = op(a, b)` over `runs` runs of `length` floats. An operand that does not move is broadcast along the run.
A lookup takes entry `a` of the `entries` in the packed table `b`."""

PRODUCT = _record("x out weights storage depth panels panel_bytes scales bias")
"""`out = x @ weights + bias`, the weights packed as [panels, depth, PANEL]."""

ATTENTION = _record("side layer heads key_heads size a b bias reach", "scale window")
"""Stores keys `a` and values `b`, or attends with the queries `a` and writes to `b`."""

SPAN = _record("row rows pool capacity extent settled slots distances distances_stride")
"""One prompt's rows in a pass. With no `distances`, every row sees all `extent` slots."""
