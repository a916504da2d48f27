"""Runs an objective on a batch, across passes and processes, in the run's precision."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from penwright.errors import TrainingError
from penwright.training.corpus import Example
from penwright.training.objective import Objective, Step
from penwright.training.processes import Processes
from penwright.training.settings import Settings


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
