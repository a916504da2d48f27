"""Runs a model's linear layers on oneDNN. On AMD processors, torch's default products take over twice as long."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from penwright.engine.rowwise import shadow


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        rows, gradients = x.reshape(-1, x.shape[-1]), gradient.reshape(-1, gradient.shape[-1]).contiguous()
        for_x, for_weight, for_bias = ctx.needs_input_grad
        of_weight = None
        if for_weight:
            # A gradient laid out unlike its weight would be copied.
            is_plain = weight.is_contiguous()
            of_weight = _product(gradients.t(), rows.t()) if is_plain else _product(rows.t(), gradients.t()).t()
        of_x = _product(gradients, weight.t()).view(x.shape) if for_x else None
        return of_x, of_weight, gradients.sum(0) if for_bias else None


def _suits(weights: Any) -> bool:
    return weights.device.type == "cpu" and weights.dtype is torch.float32 and torch.backends.mkldnn.is_available()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if torch.is_autocast_enabled("cpu") or not x.numel():
        return nn.functional.linear(x, weight, bias)
    product: Tensor = (_Differentiable.apply if torch.is_grad_enabled() else _product)(x, weight, bias)
    return product


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return (_linear if _suits(self.weight) else nn.functional.linear)(input, self.weight, self.bias)


class _Conv1D(Conv1D):
    def forward(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            # Autocast keeps its copy of a weight, but not of a transposed view.
            return torch.addmm(self.bias, x.flatten(0, -2), self.weight).view(*x.shape[:-1], -1)
        return _linear(x, self.weight.t(), self.bias)


def accelerated(model: Any) -> Any:
    """A shadow of a float32 model on the CPU. Any other model is returned as it is."""
    if not _suits(model):
        return model
    model = shadow(model)
    for module in model.modules():
        module.__class__ = {nn.Linear: Linear, Conv1D: _Conv1D}.get(type(module), type(module))
    return model
