"""Decoding from weights that are still being trained."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from penwright.decoding.strategy import Strategy
from penwright.engine.backends import Backend, Engine, Precision, converted
from penwright.engine.teaching import Pretrained
from penwright.errors import ModelError
from penwright.model import Model
from penwright.records import Generation


class Writer:
    """Its engine is probed once. It shares the live weights, or copies them to bfloat16 in a step that uses that."""

    def __init__(self, pretrained: Pretrained, backend: Backend) -> None:
        self._pretrained, self._backend = pretrained, backend
        self._opened: dict[Precision, tuple[Model, list[tuple[Tensor, Tensor]]]] = {}

    @torch.no_grad()
    def write(self, prompts: Sequence[Sequence[int]], strategy: Strategy, **options: Any) -> list[Generation]:
        """Without dropout."""
        kind = self._pretrained.model.device.type
        is_narrow = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.bfloat16
        precision: Precision = "bfloat16" if is_narrow else "float32"
        if precision not in self._opened:
            self._opened[precision] = self._open(precision)
        model, copies = self._opened[precision]
        for copy, live in copies:
            copy.copy_(live)
        return model.generate(prompts, strategy, **options)

    def _open(self, precision: Precision) -> tuple[Model, list[tuple[Tensor, Tensor]]]:
        live, traits = self._pretrained.model, self._pretrained.traits
        view = converted(live, live.device, getattr(torch, precision))
        with contextlib.suppress(*[ModelError] if precision == "bfloat16" else []):
            engine = Engine(view, traits.start_token, device=live.device, precision=precision, backend=self._backend)
            pairs = zip(view.parameters(), live.parameters(), strict=True)
            copies = [(copy, weight) for copy, weight in pairs if copy is not weight and weight.requires_grad]
            return Model(live.name_or_path, engine, self._pretrained.tokenizer, traits, _no_companion), copies
        # The probe found the model too sensitive to rounding.
        return self._open("float32")


def _no_companion(name: str) -> Model:
    raise ModelError(f"A model under training cannot consult {name}.")
