"""The models that were given at the start, which are the only ones that a request can name."""

import time
from collections.abc import Sequence
from typing import Any

from penwright.diffusion_model import DiffusionModel
from penwright.loading import AnyModel
from penwright.model import Model
from penwright.serve.limits import RefusalError
from penwright.specs import unknown


class Catalogue:
    def __init__(self, models: Sequence[AnyModel]) -> None:
        self.models = {model.name: model for model in models}
        created = int(time.time())
        self.cards = {
            model.name: {"id": model.name, "object": "model", "created": created, "owned_by": "penwright"}
            | _abilities(model)
            for model in models
        }

    def find(self, name: str | None) -> AnyModel:
        """Without a name, the first."""
        if name is None:
            return next(iter(self.models.values()))
        if name not in self.models:
            raise RefusalError(unknown("model", name[:200], self.models), 404, param="model", code="model_not_found")
        return self.models[name]

    def generator(self, name: str) -> Model:
        if not isinstance(model := self.find(name), Model):
            raise RefusalError(f"{name} is a {model.kind} run, which a strategy cannot consult.", param="strategy")
        return model


def _abilities(model: AnyModel) -> dict[str, Any]:
    if isinstance(model, Model):
        answers = model.is_tuned_for_chat or model.traits.habits.replies
        return {"kind": model.kind, "chat": answers, "max_model_len": model.traits.window}
    if isinstance(model, DiffusionModel):
        return {"kind": model.kind, "images": model.diffusion.blueprint.encoder is not None}
    return {"kind": model.kind, "styles": model.styles}
