"""torch's compound operators, written with the few that the kernels have."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from penwright.engine.frontier import UnsupportedError

aten = torch.ops.aten


def _power(x: Tensor, exponent: float) -> Tensor:
    if exponent not in (2, 3):
        raise UnsupportedError(f"it raises to the power {exponent}")
    return x * x if exponent == 2 else x * x * x


def _mean(x: Tensor, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    return x.sum(list(axes), keepdim) / x.shape[-1]


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * torch.sigmoid((x * x * 0.044715 + 1) * x * math.sqrt(8 / math.pi))
    return x * (torch.erf(x * math.sqrt(0.5)) * 0.5 + 0.5)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, epsilon: float) -> tuple[Tensor, ...]:
    mean = x.mean(list(range(-len(shape), 0)), keepdim=True)
    centred = x - mean
    scale = ((centred * centred).mean(-1, keepdim=True) + epsilon).rsqrt()
    normed = centred * scale if weight is None else centred * scale * weight
    return normed if bias is None else normed + bias, mean, scale


def _concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    parts = [part for part in parts if part.numel()]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    joined = parts[0].new_empty(shape)
    for target, part in zip(joined.split([part.shape[axis] for part in parts], axis), parts, strict=True):
        target.copy_(part)
    return joined


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.cat.default: _concatenate,
    aten.gelu.default: _gelu,
    aten.mean.dim: _mean,
    aten.native_layer_norm.default: _layer_norm,
    aten.neg.default: lambda x: x * -1,
    aten.pow.Tensor_Scalar: _power,
    aten.relu.default: lambda x: x.clamp_min(0),
    aten.rsqrt.default: lambda x: torch.ones(()) / x.sqrt(),
    aten.silu.default: lambda x: x * x.sigmoid(),
    aten.stack.default: lambda parts, axis=0: torch.cat([part.unsqueeze(axis) for part in parts], axis),
    aten.tanh.default: lambda x: (x * 2).sigmoid() * 2 - 1,
}
