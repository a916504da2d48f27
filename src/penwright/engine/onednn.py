"""Runs a model's linear layers on oneDNN. On AMD processors, torch's default products take over twice as long."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from penwright.engine.rowwise import shadow


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _linear(input, self.weight, self.bias)


class _Conv1D(Conv1D):
    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight.t(), self.bias)


def accelerated(model: Any) -> Any:
    """A shadow of a float32 model on the CPU, for inference only. Any other model is returned as it is."""
    if model.device.type != "cpu" or model.dtype is not torch.float32 or not torch.backends.mkldnn.is_available():
        return model
    model = shadow(model)
    for module in model.modules():
        module.__class__ = {nn.Linear: _Linear, Conv1D: _Conv1D}.get(type(module), type(module))
    return model
