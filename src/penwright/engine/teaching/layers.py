"""Quicker forms of the layers on which a training step otherwise spends much of its time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation

from penwright.engine.onednn import accelerated
from penwright.engine.rowwise import shadow

_LEVELS = 1 << 16


def drop(x: Tensor, rate: float) -> Tensor:
    """Dropout. On a CPU torch draws a number for each element; here one draw decides four."""
    dropped = round(rate * _LEVELS)
    if x.device.type != "cpu" or not 0 < dropped < _LEVELS:
        return functional.dropout(x, rate)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    # Clamping integers is vectorised, where comparing them is not.
    last_dropped = dropped - _LEVELS // 2 - 1
    kept = draws[: x.numel()].clamp_(last_dropped, last_dropped + 1).sub_(last_dropped).view(x.shape).to(x.dtype)
    return (x * kept).mul_(_LEVELS / (_LEVELS - dropped))


class _Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p) if self.training else input


class _Gelu(NewGELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        """The same function in one operation instead of eight."""
        return functional.gelu(input, approximate="tanh")


def for_training(model: Any) -> Any:
    """A shadow of the model, whose gradients reach the model's own weights."""
    model = shadow(accelerated(model))
    for module in model.modules():
        module.__class__ = {nn.Dropout: _Dropout, NewGELUActivation: _Gelu}.get(type(module), type(module))
    return model
