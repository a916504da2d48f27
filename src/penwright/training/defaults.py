"""The settings that a user left open, chosen to suit the objective, the data and the device."""

import dataclasses
import math

import torch

from penwright.errors import OptionError
from penwright.training.corpus import Corpus
from penwright.training.objective import Objective
from penwright.training.processes import Processes
from penwright.training.settings import Settings

_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
_PASS_TOKENS = {"cpu": 2048, "cuda": 8192}
_FEWEST_BATCHES = 16
"""In an epoch, unless the user sets the batch size."""


def resolve(settings: Settings, objective: Objective, data: Corpus, processes: Processes) -> Settings:
    """The settings with every choice made."""
    device = processes.device
    tokens = _BATCH_TOKENS.get(device.type, 1024) * processes.count * objective.batch_factor
    fitting = min(tokens / data.mean_size, len(data) / _FEWEST_BATCHES)
    batch_size = settings.batch_size or max(
        2 ** round(math.log2(fitting)), min(len(data), objective.least_batch), processes.count
    )
    steps = settings.steps or math.ceil((settings.epochs or objective.epochs) * len(data) / batch_size)
    return dataclasses.replace(
        settings,
        batch_size=batch_size,
        steps=None if settings.minutes else steps,
        epochs=None,
        learning_rate=settings.learning_rate or objective.learning_rate,
        device=str(device),
        precision=resolve_precision(settings.precision, device),  # type: ignore[arg-type]
        pass_tokens=settings.pass_tokens or _PASS_TOKENS.get(device.type, 2048),
    )


def resolve_precision(name: str, device: torch.device) -> str:
    """bfloat16 where the hardware multiplies it natively. The weights and the optimiser are always float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    if name == "float16" and device.type == "cpu":
        raise OptionError("precision=float16 is for GPUs. Use float32 or bfloat16 on a CPU.")
    return ("bfloat16" if is_native else "float32") if name == "auto" else name
