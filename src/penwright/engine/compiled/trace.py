"""Records what a stock model does to each row of a pass, by watching it run once on a few rows.

A tensor that depends on the inputs gets a buffer in the frame. Anything else is a constant, which torch computes here
and now. Views cost nothing: they are offsets and strides into a buffer. Token ids and positions travel as floats,
which hold them exactly.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from penwright.engine.compiled.decompositions import DECOMPOSITIONS
from penwright.engine.compiled.program import Buffer, Place, Program, Step
from penwright.engine.compiled.tables import FLOAT, Op, Work
from penwright.engine.compiled.weights import Weights
from penwright.engine.frontier import UnsupportedError
from penwright.engine.rowwise import Side

ROWS = 3
aten = torch.ops.aten
_ELEMENTWISE = {
    aten._to_copy: Op.COPY,
    aten.clone: Op.COPY,
    aten.add: Op.ADD,
    aten.add_: Op.ADD,
    aten.sub: Op.SUBTRACT,
    aten.mul: Op.MULTIPLY,
    aten.mul_: Op.MULTIPLY,
    aten.div: Op.DIVIDE,
    aten.clamp_min: Op.MAXIMUM,
    aten.sqrt: Op.SQRT,
    aten.sigmoid: Op.LOGISTIC,
    aten.erf: Op.ERF,
    aten.cos: Op.COS,
    aten.sin: Op.SIN,
}
_PLAIN_OPTIONS = {"dtype", "layout", "device", "memory_format", "non_blocking"}
_SHAPED_LIKE = {aten.zeros_like, aten.ones_like, aten.empty_like, aten.new_empty, aten.new_zeros, aten.new_ones}


class Tracer(TorchDispatchMode):
    """Also the `Memory` of the traced pass, so that attention is recorded as one step."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._weights = weights
        self._steps: list[Step] = []
        # The tensor is held so that its address, the key, is never reused.
        self._buffers: dict[int, tuple[Buffer, Tensor]] = {}
        self.pool_shapes: dict[Side, tuple[int, int, int]] = {}
        """Layers, key heads and head size of what the pass stores."""

    def record(self, function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Program, Tensor]:
        """Trace `function` on inputs of `ROWS` rows. Also returns a tensor shaped like its result."""
        buffers = [self._place(tensor).buffer for tensor in inputs]
        with torch.no_grad(), self:
            result = function(*inputs)
            output = self._dense(result)
        return Program(self._steps, buffers, output, result.shape[1]), torch.zeros(result.shape)

    def store(self, side: Side, layer: int, key: Tensor, value: Tensor) -> None:
        _, heads, size = key.shape
        if value.shape != key.shape or self.pool_shapes.get(side, (0, heads, size))[1:] != (heads, size):
            raise UnsupportedError("its attention heads differ in size")
        self.pool_shapes[side] = (layer + 1, heads, size)
        fields = {"side": side == "source", "layer": layer, "key_heads": heads, "size": size}
        places = {"a": self._dense(key), "b": self._dense(value)}
        self._steps.append(Step(Work.STORE, fields | places, None))

    def attend(self, side: Side, layer: int, query: Tensor, scale: float, window: float, bias: Tensor | None) -> Tensor:
        _, heads, size = query.shape
        mixed = torch.zeros(query.shape)
        fields: dict[str, Any] = {"side": side == "source", "layer": layer, "heads": heads, "size": size}
        fields |= {"key_heads": self.pool_shapes[side][1], "scale": scale, "window": window}
        fields |= {"a": self._dense(query), "b": self._place(mixed)}
        if bias is not None:
            fields |= {"bias": self._weights.constant(bias), "reach": bias.shape[1] // 2}
        self._steps.append(Step(Work.ATTEND, fields, fields["b"].buffer))
        return mixed

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operator = kwargs or {}, func.overloadpacket
        operands = [
            item for argument in args for item in (argument if isinstance(argument, list | tuple) else [argument])
        ]
        if (
            func.is_view
            or operator is aten._unsafe_view
            or operator in _SHAPED_LIKE
            or not any(map(self._varies, operands))
        ):
            return func(*args, **kwargs)
        if func in DECOMPOSITIONS:
            with self:
                return DECOMPOSITIONS[func](*args, **kwargs)
        if operator in (aten.mm, aten.addmm) and not kwargs:
            return self._product(*args[-2:], *args[:-2])
        out = func(*args, **kwargs)
        if operator in _ELEMENTWISE and set(kwargs) <= _PLAIN_OPTIONS and _computes_as_floats(out, args[0]):
            self._elementwise(_ELEMENTWISE[operator], out, *args)
        elif operator is aten.copy_ and _computes_as_floats(*args[:2]):
            self._elementwise(Op.COPY, out, args[1])
        elif func is aten.sum.dim_IntList and list(args[1]) in ([-1], [args[0].dim() - 1]):
            runs, length = out.numel() // ROWS, args[0].shape[-1]
            self._arithmetic(
                Op.SUM, runs, length, out, out_stride=FLOAT, a=self._dense(args[0]), a_stride=length * FLOAT
            )
        elif operator is aten.embedding and args[1].numel() == ROWS and not self._varies(args[0]):
            table = self._weights.matrix(args[0].t(), exact=True)
            fields = {"b": table.address, "storage": table.storage, "entries": len(args[0])}
            self._arithmetic(Op.LOOKUP, 1, table.depth, out, a=self._dense(args[1]), **fields)
        else:
            raise UnsupportedError(f"the kernels have no {func}")
        return out

    def _product(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        if self._varies(weights) or self._varies(bias) or (bias is not None and bias.shape != weights.shape[1:]):
            raise UnsupportedError("it multiplies two activations")
        out, matrix = torch.zeros(len(x), weights.shape[1]), self._weights.matrix(weights)
        fields: dict[str, Any] = {"x": self._dense(x), "out": self._place(out), **matrix.fields}
        fields["bias"] = 0 if bias is None else self._weights.constant(bias)
        self._steps.append(Step(Work.PRODUCTS, fields, fields["out"].buffer))
        return out

    def _elementwise(self, op: Op, out: Tensor, a: Tensor | float, b: Tensor | float = 0.0) -> None:
        """Emit steps over the two innermost axes that remain once neighbouring axes are merged."""
        axis = _row_axis(out)
        self._place(out)
        bases, strides = zip(*(self._operand(operand, out.shape, axis) for operand in (out, a, b)), strict=True)
        axes = _merge_axes([size for index, size in enumerate(out.shape) if index != axis], strides)
        *outer, (runs, run_strides), (length, moves) = axes
        for index in np.ndindex(*(size for size, _ in outer)):
            fields: dict[str, Any] = {"op": op, "runs": runs, "length": length}
            for which, (name, base) in enumerate(zip(("out", "a", "b"), bases, strict=True)):
                skip = sum(i * steps[which] for i, (_, steps) in zip(index, outer, strict=True))
                framed = isinstance(base, Place)
                fields[name] = Place(base.buffer, base.offset + skip) if framed else base + skip * FLOAT
                fields |= {f"{name}_framed": framed, f"{name}_moves": moves[which]}
                fields[f"{name}_stride"] = run_strides[which] * FLOAT
            self._steps.append(Step(Work.ARITHMETIC, fields, fields["out"].buffer))

    def _arithmetic(self, op: Op, runs: int, length: int, out: Tensor, **operands: Any) -> None:
        place = self._dense(out)
        fields = {"op": op, "runs": runs, "length": length, "out": place, "a_framed": True} | operands
        self._steps.append(Step(Work.ARITHMETIC, fields, place.buffer))

    def _operand(self, operand: Tensor | float, shape: torch.Size, axis: int) -> tuple[Place | int, Sequence[int]]:
        """Where an operand starts, and its strides in floats once it is broadcast to one row of `shape`."""
        if not isinstance(operand, Tensor):
            return self._weights.number(float(operand)), [0] * (len(shape) - 1)
        if self._varies(operand):
            place, view = self._place(operand), operand.expand(shape)
            if view.stride(axis) != place.buffer.width:
                raise UnsupportedError("it mixes the rows of a batch")
            return place, view.select(axis, 0).stride()
        copy = operand.contiguous()
        view = copy.expand(shape)
        if view.stride(axis) and not torch.equal(view, view.narrow(axis, 0, 1).expand(shape)):
            raise UnsupportedError("it treats the rows of a batch differently")
        return self._weights.constant(copy), view.select(axis, 0).stride()

    def _dense(self, tensor: Tensor) -> Place:
        """The place of a tensor whose rows are each contiguous, after copying it if they are not."""
        axis = _row_axis(tensor)
        if not tensor.select(axis, 0).is_contiguous():
            copy = torch.zeros(tensor.shape)
            self._elementwise(Op.COPY, copy, tensor)
            tensor = copy
        place = self._place(tensor)
        if tensor.stride(axis) != place.buffer.width:
            raise UnsupportedError("it mixes the rows of a batch")
        return place

    def _place(self, tensor: Tensor) -> Place:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._buffers:
            self._buffers[storage.data_ptr()] = (Buffer(storage.nbytes() // tensor.itemsize // ROWS), tensor)
        return Place(self._buffers[storage.data_ptr()][0], int(tensor.storage_offset()))

    def _varies(self, operand: object) -> bool:
        return isinstance(operand, Tensor) and operand.untyped_storage().data_ptr() in self._buffers


def _row_axis(tensor: Tensor) -> int:
    axis = next((index for index, size in enumerate(tensor.shape) if size != 1), None)
    if axis is None or tensor.shape[axis] != ROWS:
        raise UnsupportedError("it folds the rows of a batch into another axis")
    return axis


def _computes_as_floats(out: Tensor, first: Tensor) -> bool:
    """False where torch would round to a whole number or a narrower float, which the kernels never do."""
    return out.dtype is torch.float32 or out.dtype is first.dtype is torch.int64


def _merge_axes(sizes: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, tuple[int, ...]]]:
    """At least two axes, as (size, a stride per operand). Along the last, an operand is contiguous or broadcast."""
    still = (1, (0,) * len(strides))
    axes: list[tuple[int, tuple[int, ...]]] = []
    for size, steps in zip(sizes, zip(*strides, strict=True), strict=True):
        if axes and axes[-1][1] == tuple(size * step for step in steps):
            axes[-1] = (axes[-1][0] * size, steps)
        elif size > 1:
            axes.append((size, steps))
    if not axes or max(axes[-1][1]) > 1:
        axes.append(still)
    return [still, *axes] if len(axes) == 1 else axes
