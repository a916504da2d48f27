"""Runs an objective on a batch, across passes and processes, in the run's precision."""

import contextlib
import ctypes
import platform
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from penwright.engine.backends import return_freed_memory
from penwright.errors import OptionError, TrainingError
from penwright.training.corpus import Example
from penwright.training.objective import Objective, Step
from penwright.training.processes import Processes
from penwright.training.settings import Settings

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class Stepper:
    def __init__(self, objective: Objective, processes: Processes, settings: Settings) -> None:
        self._objective, self._processes, self._settings = objective.eval(), processes, settings

    def measure(self, stage: str, batch: Sequence[Example], number: int, *, scale: float | None) -> dict[str, float]:
        """The loss and its parts. With a `scale`, also this process's gradients of the loss times that.

        All randomness follows from the seed and `number`, so there is no generator's state to save.
        """
        processes, settings, device = self._processes, self._settings, self._processes.device
        seeds = np.random.SeedSequence([settings.seed, number, scale is None]).spawn(processes.count + 1)
        torch.manual_seed(seeds[1 + processes.rank].generate_state(1, np.uint64)[0].item())
        # A batch with too few examples to go round is left to the first process.
        count, gather = (processes.count, processes.gather) if len(batch) >= processes.count else (1, lambda one: [one])
        longest_first = sorted(batch, key=lambda example: -example.size)
        shares = [longest_first[rank::count] for rank in range(count)]
        step = Step(
            stage, batch, shares, processes.rank, settings.pass_tokens or 1, np.random.default_rng(seeds[0]), gather
        )
        if self._objective.training != (scale is not None):
            self._objective.train(scale is not None)
        found: list[tuple[str, torch.Tensor]] = []
        is_mixed = settings.precision != "float32"
        dtype = getattr(torch, settings.precision) if is_mixed else None
        try:
            # One context for all passes, so that each weight is narrowed once.
            with torch.set_grad_enabled(scale is not None), torch.autocast(device.type, dtype, is_mixed):
                for total, parts in self._objective.losses(step) if processes.rank < count else ():
                    found += [(name, part.detach()) for name, part in ({"loss": total} | dict(parts)).items()]
                    if scale is not None:
                        with torch.autocast(device.type, enabled=False):
                            (total * scale).backward()
        except torch.OutOfMemoryError:
            raise TrainingError(
                f"{device} is out of memory. Lower --pass-tokens from {settings.pass_tokens}. If that does not help, "
                "start a new run with a lower --batch-size or --max-length, or with --lora."
            ) from None
        sums: Counter[str] = Counter()
        for gathered in processes.gather([(name, float(share)) for name, share in found]):
            for name, value in gathered:
                sums[name] += value  # type: ignore[assignment]
        return dict(sums)


def resolve_precision(name: str, device: torch.device) -> str:
    """bfloat16 where the hardware multiplies it natively. The weights and the optimiser are always float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    if name == "float16" and device.type == "cpu":
        raise OptionError("precision=float16 is for GPUs. Use float32 or bfloat16 on a CPU.")
    return ("bfloat16" if is_native else "float32") if name == "auto" else name


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc gives each large tensor fresh pages, and faulting those in can take as long as the arithmetic."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    tune = ctypes.CDLL(None).mallopt
    tune(_M_MMAP_MAX, 0)
    tune(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        tune(_M_MMAP_MAX, 65536)
        tune(_M_TRIM_THRESHOLD, 64 << 20)
        return_freed_memory()
