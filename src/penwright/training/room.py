"""Whether a new network can fit in memory. Finding out by trying may get the process killed without a word."""

import torch

from penwright.engine.cores import usable_memory
from penwright.errors import OptionError

_BYTES_PER_WEIGHT = 16
"""The weight, its gradient, and AdamW's two moments."""


def require_room(width: int, layers: int, device: torch.device, *, stacks: int = 1) -> None:
    """Only the layers' matrices are counted, so whatever is refused could never have trained."""
    needed, memory = _BYTES_PER_WEIGHT * 12 * width**2 * layers * stacks, _memory(device)
    if needed > memory:
        raise OptionError(
            f"width={width} and layers={layers} need over {needed / 1e9:,.1f} GB to train, and {device} has "
            f"{memory / 1e9:,.1f} GB. Lower --width or --layers."
        )


def _memory(device: torch.device) -> float:
    if device.type == "cuda":
        return float(torch.cuda.get_device_properties(device).total_memory)
    return usable_memory()
