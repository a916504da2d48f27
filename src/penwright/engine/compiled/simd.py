"""A vector type for Numba, and the register tile that every matrix product is made of.

LLVM maps the vectors to whatever the processor has (AVX-512, AVX2, NEON), so nothing here names an instruction set.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from penwright.engine.compiled.tables import FLOAT, SCALE_GROUP, Storage

_WIDE = "+avx512f" in (
    binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
PANEL = 32 if _WIDE else 16
"""Floats in a vector, which is also the number of columns in a panel of weights."""
TILE_ROWS = 12 if _WIDE else 6
"""Rows whose sums fit in the registers beside one vector of weights."""

_CACHE_LINE = 64
_PREFETCH_BYTES = 4096
_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS, _INTS = ir.VectorType(_F32, PANEL), ir.VectorType(_I32, PANEL)
_ZEROS = _FLOATS([0.0] * PANEL)
_STORED = {
    Storage.FLOAT32: (_F32, 4),
    Storage.BFLOAT16: (ir.IntType(16), 2),
    Storage.FLOAT16: (ir.HalfType(), 2),
    Storage.INT8: (ir.IntType(8), 1),
}


class _Vector(types.Type):  # type: ignore[misc]
    pass


Vector = _Vector("Vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _primitive(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an emitter of LLVM instructions callable from kernels. A number passed for a vector fills all its lanes."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            arguments = []
            values = cgutils.unpack_tuple(builder, packed[0])
            for value, given, wanted in zip(values, signature.args[0], parameters, strict=True):
                if wanted is Vector and not isinstance(given, _Vector):
                    arguments.append(_splat(builder, context.cast(builder, value, given, types.float32)))
                else:
                    arguments.append(context.cast(builder, value, given, wanted))
            value = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.void else value

        def resolve(_: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        return intrinsic(resolve)

    return decorate


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments, **flags)


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, PANEL)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, _I32(0)), empty, _INTS([0] * PANEL))


def _pointer(builder: Any, address: Any, kind: Any = _FLOATS) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INTS(list(range(PANEL))), _splat(builder, builder.trunc(count, _I32)))


def _widen(builder: Any, storage: Storage, stored: Any) -> Any:
    if storage is Storage.BFLOAT16:
        return builder.bitcast(builder.shl(builder.zext(stored, _INTS), _INTS([16] * PANEL)), _FLOATS)
    if storage is Storage.INT8:
        return builder.sitofp(stored, _FLOATS)
    return builder.fpext(stored, _FLOATS)


def _unary(name: str) -> Any:
    return _primitive(Vector, Vector)(lambda builder, x: _call(builder, f"{name}.v{PANEL}f32", _FLOATS, x))


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = _primitive(Vector, Vector, Vector)(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if Vector in (a, b) else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
sqrt, cos, sin, rint = map(_unary, ("sqrt", "cos", "sin", "rint"))
splat = _primitive(Vector, Vector)(lambda _, x: x)


@_primitive(Vector, Vector, Vector, Vector, Vector)
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_primitive(Vector, Vector)
def power_of_two(builder: Any, whole: Any) -> Any:
    exponent = builder.add(builder.fptosi(whole, _INTS), _INTS([127] * PANEL))
    return builder.bitcast(builder.shl(exponent, _INTS([23] * PANEL)), _FLOATS)


@_primitive(types.float32, Vector)
def total(builder: Any, x: Any) -> Any:
    return _call(builder, f"vector.reduce.fadd.v{PANEL}f32", _F32, _F32(0), x, fastmath=["reassoc"])


@_primitive(types.float32, Vector)
def largest(builder: Any, x: Any) -> Any:
    return _call(builder, f"vector.reduce.fmax.v{PANEL}f32", _F32, x, fastmath=["nnan"])


@_primitive(types.float32, types.int64)
def read(builder: Any, address: Any) -> Any:
    return builder.load(_pointer(builder, address, _F32))


@_primitive(types.int64, types.int64)
def read_integer(builder: Any, address: Any) -> Any:
    return builder.load(_pointer(builder, address, _I64))


@_primitive(types.void, types.int64, types.float32)
def write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, _pointer(builder, address, _F32))


@_primitive(Vector, types.int64, types.int64, Vector)
def load(builder: Any, address: Any, count: Any, rest: Any) -> Any:
    """The `count` floats at `address` (at most a vector's worth), with `rest` in the lanes past them."""
    pointer, result = _pointer(builder, address), cgutils.alloca_once(builder, _FLOATS)
    with builder.if_else(builder.icmp_signed(">=", count, _I64(PANEL)), likely=True) as (whole, partial):
        with whole:
            builder.store(builder.load(pointer, align=FLOAT), result)
        with partial:
            name, lanes = f"masked.load.v{PANEL}f32.p0", _first_lanes(builder, count)
            builder.store(_call(builder, name, _FLOATS, pointer, _I32(FLOAT), lanes, rest), result)
    return builder.load(result)


@_primitive(types.void, types.int64, types.int64, Vector)
def store(builder: Any, address: Any, count: Any, value: Any) -> None:
    pointer = _pointer(builder, address)
    with builder.if_else(builder.icmp_signed(">=", count, _I64(PANEL)), likely=True) as (whole, partial):
        with whole:
            builder.store(value, pointer, align=FLOAT)
        with partial:
            lanes = _first_lanes(builder, count)
            _call(builder, f"masked.store.v{PANEL}f32.p0", ir.VoidType(), value, pointer, _I32(FLOAT), lanes)


@_primitive(types.int64, types.int64)
def increment(builder: Any, address: Any) -> Any:
    """Atomically add one to the counter at `address`, and return what it held."""
    return builder.atomic_rmw("add", _pointer(builder, address, _I64), _I64(1), "acq_rel")


@_primitive(types.int64, types.int64)
def observe(builder: Any, address: Any) -> Any:
    """Read a counter, and with it see all that was written before it was incremented."""
    return builder.load_atomic(_pointer(builder, address, _I64), "acquire", 8)


give_way = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())


def _each_case(builder: Any, selector: Any, cases: Any) -> Any:
    """Yield each case while the builder stands in the branch that handles it."""
    end = builder.append_basic_block()
    switch = builder.switch(selector, end)
    for case in cases:
        branch = builder.append_basic_block()
        switch.add_case(_I64(int(case)), branch)
        builder.position_at_end(branch)
        yield case
        builder.branch(end)
    builder.position_at_end(end)


@_primitive(types.float32, types.int64, types.int64, types.int64)
def read_weight(builder: Any, storage: Any, weights: Any, index: Any) -> Any:
    result = cgutils.alloca_once_value(builder, _F32(0))
    for kind in _each_case(builder, storage, Storage):
        stored = builder.load(builder.gep(_pointer(builder, weights, _STORED[kind][0]), [index]))
        builder.store(builder.extract_element(_widen(builder, kind, _splat(builder, stored)), _I32(0)), result)
    return builder.load(result)


@_primitive(types.void, *[types.int64] * 9, Vector, types.int64, types.int64)
def tile(builder: Any, storage: Any, rows: Any, *operands: Any) -> None:
    """`out[rows, PANEL] = x[rows, depth] @ weights[depth, PANEL] + bias`, for up to `TILE_ROWS` rows.

    Arguments: storage, rows, x, x_stride, weights, scales, depth, out, out_stride, bias, turn, turns. Each sum runs in
    order of depth whatever the number of rows, so a row's result never depends on the rows beside it. This tile is
    number `turn` of the `turns` that meet these weights.
    """
    for kind in _each_case(builder, storage, Storage):
        for count in _each_case(builder, rows, range(1, TILE_ROWS + 1)):
            _emit_tile(builder, kind, count, *operands)


def _prefetching(builder: Any, width: int, depth: Any, turn: Any, turns: Any) -> tuple[Any, Any]:
    """How far into a panel with rows of `width` bytes a tile's prefetches start, and how far they move for each row.

    Were the first of several tiles to fetch the panel alone, memory would idle during the others. So each fetches its
    share of the next panel. A wide tile has no registers to spare for that, and less often has company.
    """
    if _WIDE:
        return _I64(_PREFETCH_BYTES), _I64(width)
    pace = builder.udiv(builder.add(turns, _I64(width - 1)), turns)
    share = builder.mul(depth, builder.add(_I64(width), builder.mul(turn, pace)))
    return builder.select(builder.icmp_signed("==", turns, _I64(1)), _I64(_PREFETCH_BYTES), share), pace


def _emit_tile(builder: Any, storage: Storage, rows: int, *operands: Any) -> None:
    x, x_stride, weights, scales, depth, out, out_stride, bias, turn, turns = operands
    element, element_bytes = _STORED[storage]
    first_ahead, pace = _prefetching(builder, PANEL * element_bytes, depth, turn, turns)

    def row_at(base: Any, stride: Any, row: int, kind: Any) -> Any:
        return _pointer(builder, builder.add(base, builder.mul(stride, _I64(row))), kind)

    def accumulate(running: Any, factor: Any, column: Any) -> None:
        builder.store(_call(builder, f"fmuladd.v{PANEL}f32", _FLOATS, factor, column, builder.load(running)), running)

    def add_products(start: Any, stop: Any, sums: list[Any]) -> None:
        with cgutils.for_range_slice(builder, start, stop, _I64(1)) as (index, _):
            stored = builder.gep(_pointer(builder, weights, ir.VectorType(element, PANEL)), [index])
            # The hardware's own prefetcher falls behind once arithmetic fills the pipeline; this keeps memory busy.
            for offset in range(0, PANEL * element_bytes, _CACHE_LINE):
                distance = builder.add(builder.add(first_ahead, builder.mul(index, pace)), _I64(offset))
                ahead = builder.gep(_pointer(builder, weights, ir.IntType(8)), [distance])
                _call(builder, "prefetch.p0", ir.VoidType(), ahead, _I32(0), _I32(3), _I32(1))
            column = _widen(builder, storage, builder.load(stored, align=element_bytes))
            for source, running in zip(inputs, sums, strict=True):
                accumulate(running, _splat(builder, builder.load(builder.gep(source, [index]))), column)

    inputs = [row_at(x, x_stride, row, _F32) for row in range(rows)]
    sums = [cgutils.alloca_once_value(builder, bias) for _ in range(rows)]
    if storage is Storage.INT8:
        # A group is scaled once it is summed. Its sum need not wait for the last group's, so the two overlap.
        with cgutils.for_range_slice(builder, _I64(0), depth, _I64(SCALE_GROUP)) as (first, group):
            parts = [cgutils.alloca_once_value(builder, _ZEROS) for _ in range(rows)]
            add_products(first, _call(builder, "smin.i64", _I64, builder.add(first, _I64(SCALE_GROUP)), depth), parts)
            scale = builder.load(builder.gep(_pointer(builder, scales), [group]), align=FLOAT)
            for running, part in zip(sums, parts, strict=True):
                accumulate(running, scale, builder.load(part))
    else:
        add_products(_I64(0), depth, sums)
    for row, running in enumerate(sums):
        builder.store(builder.load(running), row_at(out, out_stride, row, _FLOATS), align=FLOAT)
