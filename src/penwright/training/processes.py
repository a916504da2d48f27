"""The processes of a run, as `torchrun` or `accelerate launch` started them. One process is a group of one."""

import datetime
import os
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, distributed

from penwright.engine.devices import limit_threads, resolve_device
from penwright.engine.frontier import batches
from penwright.errors import MissingExtraError, OptionError, PenwrightError

_BUCKET_VALUES = 1 << 23
_PATIENCE = datetime.timedelta(hours=24)
"""The others wait while the first tokenises the corpus."""


class Processes:
    def __init__(self, device: str) -> None:
        try:
            import accelerate
        except ImportError as error:
            raise MissingExtraError("Training", "train") from error
        if any(accelerate.utils.parse_flag_from_env(f"ACCELERATE_USE_{name}") for name in ("FSDP", "DEEPSPEED")):
            raise OptionError("penwright keeps the whole model in each process. Launch it without FSDP or DeepSpeed.")
        if device == "auto" and accelerate.utils.parse_flag_from_env("ACCELERATE_USE_CPU"):
            device = "cpu"
        self._utils, self.device = accelerate.utils, resolve_device(device)
        self.count, self.rank = int(os.environ.get("WORLD_SIZE") or 1), 0
        # accelerate's state is global, and would bind whatever else a lone program does with it.
        if self.count == 1:
            return
        state = accelerate.PartialState(cpu=self.device.type == "cpu", timeout=_PATIENCE)
        if state.num_processes != self.count:
            raise OptionError(
                f"WORLD_SIZE is {self.count}, but accelerate joined {state.num_processes} process(es). "
                "Start them with torchrun or accelerate launch, or unset WORLD_SIZE."
            )
        self.rank = state.process_index
        self.device = torch.device("cpu") if state.device.type == "cpu" else state.device
        # accelerate shares out the host's cores, whatever the container or the affinity allows.
        limit_threads(accelerate.utils.get_cpu_distributed_information().local_world_size)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def from_first[Value](self, work: Callable[[], Value]) -> Value:
        """Let the first process do the work, and give its result, or its complaint, to all."""
        if self.count == 1:
            return work()
        try:
            outcome: Value | PenwrightError | None = work() if self.is_first else None
        except PenwrightError as error:
            outcome = error
        [shared] = self._utils.broadcast_object_list([outcome])
        if isinstance(shared, PenwrightError):
            raise shared
        return shared  # type: ignore[no-any-return]

    def gather[Value](self, value: Value) -> list[Value]:
        return [value] if self.count == 1 else list(self._utils.gather_object([value]))

    def copy_from_first(self, weights: Sequence[Tensor]) -> None:
        for weight in weights if self.count > 1 else ():
            distributed.broadcast(weight.detach(), 0)

    def add_gradients(self, weights: Sequence[Tensor]) -> None:
        """Sum them over the processes, in an order that a restart cannot change.

        DistributedDataParallel regroups its sums after the first step, and needs every process to use every weight.
        """
        if self.count == 1:
            return
        used = zip(*self.gather([weight.grad is not None for weight in weights]), strict=True)
        gradients = []
        for weight, uses in zip(weights, used, strict=True):
            if any(uses):
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                gradients.append(weight.grad)
        for bucket in batches(gradients, Tensor.numel, _BUCKET_VALUES):
            joined = torch.cat([gradient.flatten() for gradient in bucket])
            distributed.all_reduce(joined)
            for gradient, total in zip(bucket, joined.split([part.numel() for part in bucket]), strict=True):
                gradient.copy_(total.view_as(gradient))
