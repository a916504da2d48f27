"""The weights under training: their optimiser, their moving average, and the best that validation has seen."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from penwright.training.settings import Settings


class Weights:
    def __init__(self, module: nn.Module, settings: Settings) -> None:
        self._settings = settings
        self._named = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        self.live: list[Tensor] = list(self._named.values())
        self._best: list[Tensor] = []
        self._average: list[Tensor] = []
        self.start_stage()

    def start_stage(self) -> None:
        """Go on from the best weights, or else the averaged or the last, with a fresh optimiser."""
        self.adopt_kept()
        self._best = []
        self._average = [weight.detach().clone() for weight in self.live] if self._settings.ema else []
        groups = [
            {"params": [weight for weight in self.live if (weight.dim() > 1) == is_matrix], "weight_decay": decay}
            for is_matrix, decay in ((True, self._settings.weight_decay), (False, 0.0))
        ]
        self._optimiser = torch.optim.AdamW(groups, fused=True)

    def gradient_norm(self) -> Tensor:
        gradients = [weight.grad for weight in self.live if weight.grad is not None]
        if gradients and gradients[0].device.type == "cpu":
            # A dot product is several times quicker there than torch's norm, and loses fewer digits.
            return torch.stack([gradient.ravel() @ gradient.ravel() for gradient in gradients]).sum().sqrt()
        return torch.nn.utils.get_total_norm(gradients)

    @torch.no_grad()
    def update(self, rate: float, divisor: float, count: int) -> None:
        """Take the stage's `count`-th step, with the gradients divided by `divisor`."""
        for group in self._optimiser.param_groups:
            group["lr"] = rate
        # The fused optimiser divides as it reads, which is how torch's own GradScaler uses it.
        self._optimiser.grad_scale = torch.tensor(divisor, device=self.live[0].device)  # type: ignore[attr-defined]
        self._optimiser.step()
        if self._average:
            # A long memory would hold on to the first weights for most of a short run.
            torch._foreach_lerp_(self._average, self.live, 1 - min(self._settings.ema, count / (count + 9)))

    def forget_gradients(self) -> None:
        self._optimiser.zero_grad()

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        self._swap_average()
        try:
            yield
        finally:
            self._swap_average()

    @torch.no_grad()
    def keep_as_best(self) -> None:
        self._best = self._best or [torch.empty_like(weight, device="cpu") for weight in self.live]
        for best, weight in zip(self._best, self._average or self.live, strict=True):
            best.copy_(weight)

    @torch.no_grad()
    def adopt_kept(self) -> None:
        for weight, kept in zip(self.live, self._best or self._average, strict=False):
            weight.copy_(kept)

    def tensors(self) -> dict[str, Tensor]:
        kinds = {"live": self.live, "average": self._average, "best": self._best}
        found = {
            f"{kind}/{name}": one for kind, some in kinds.items() for name, one in zip(self._named, some, strict=False)
        }
        for name, weight in self._named.items():
            found |= {f"{kind}/{name}": one for kind, one in self._optimiser.state.get(weight, {}).items()}
        return {name: tensor.detach().contiguous() for name, tensor in found.items()}

    @torch.no_grad()
    def load(self, tensors: Mapping[str, Tensor]) -> None:
        for index, (name, weight) in enumerate(self._named.items()):
            weight.copy_(tensors[f"live/{name}"])
            if self._average:
                self._average[index].copy_(tensors[f"average/{name}"])
            if f"step/{name}" in tensors:
                state = {kind: tensors[f"{kind}/{name}"] for kind in ("step", "exp_avg", "exp_avg_sq")}
                self._optimiser.state[weight] = {kind: one.to(weight.device, copy=True) for kind, one in state.items()}
        self._best = [tensors[key].clone() for name in self._named if (key := f"best/{name}") in tensors]

    @torch.no_grad()
    def _swap_average(self) -> None:
        """In place, since the engine holds on to the live tensors."""
        for weight, average in zip(self.live, self._average, strict=False):
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)
