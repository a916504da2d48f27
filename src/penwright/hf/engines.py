"""The engine for a model that the caller holds, kept for as long as that model lives and stays the same."""

import itertools
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from penwright.engine.backends import Engine, Precision, converted, weights_version
from penwright.engine.copying import CopyingFrontier
from penwright.engine.frontier import Frontier

_PLAIN = (bool, int, float, str, type(None))
_BLOCK = 256


class _Kept(NamedTuple):
    fingerprint: object
    engine: Engine
    """It runs a shadow of the model. Holding the model itself would keep that alive for ever."""


_kept: weakref.WeakKeyDictionary[nn.Module, _Kept] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def frontier_for(model: Any, start_token: int | None) -> Frontier:
    if (precision := _precision(model)) is None or _has_callers_hooks(model):
        return CopyingFrontier(model, start_token)
    fingerprint = (start_token, weights_version(model), _checksums(model), _switches(model))
    with _lock:
        if model not in _kept or _kept[model].fingerprint != fingerprint:
            _kept.pop(model, None)
            shadow = converted(model, model.device, getattr(torch, precision))
            _kept[model] = _Kept(fingerprint, Engine(shadow, start_token, device=model.device, precision=precision))
        return _kept[model].engine.frontier()


def _precision(model: Any) -> Precision | None:
    """None if only the model's own forward pass can run it without a second copy on the GPU."""
    if getattr(model, "is_quantized", False) or len({weight.device for weight in model.parameters()}) > 1:
        return None
    if model.device.type == "cpu" or model.dtype == torch.float32:
        return "float32"
    return "bfloat16" if model.dtype == torch.bfloat16 else None


def _has_callers_hooks(model: nn.Module) -> bool:
    """A hook expects a text along the sequence axis, and may do something else at every call."""
    hooks = (
        hook
        for module in model.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )
    patched = any("forward" in vars(module) for module in model.modules())
    return patched or any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks)


def _checksums(model: nn.Module) -> list[int]:
    """An edit of a few values through `.data` shows nowhere else, and here the caller has no way to load again."""

    def checksum(tensor: torch.Tensor) -> torch.Tensor:
        raw = tensor.detach().flatten().contiguous().view(torch.uint8)
        words = raw if len(raw) % 4 or raw.storage_offset() % 4 else raw.view(torch.int32)
        # Each block is weighted by its place, so that rows which swap places show too.
        whole = len(words) // _BLOCK * _BLOCK
        blocks = words[:whole].view(-1, _BLOCK).sum(1, dtype=torch.int32)
        parts = torch.cat([blocks, words[whole:]]).long()
        return (parts * torch.arange(1, len(parts) + 1, device=parts.device)).sum().to(device)

    device = next(model.parameters()).device
    return torch.stack([*map(checksum, itertools.chain(model.parameters(), model.buffers()))]).tolist()


def _switches(model: nn.Module) -> list[object]:
    """What changes a forward pass without touching a weight, such as which LoRA adapter is on."""

    def plain(value: Any) -> Iterator[object]:
        if isinstance(value, _PLAIN):
            yield value
        elif isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from plain(item)

    return [
        (type(module), [[*plain(value)] for name, value in vars(module).items() if name != "training"])
        for module in model.modules()
    ]
