"""SimCTG (Su et al. 2022, equations 2 and 3)."""

from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field

from penwright.engine.teaching import Pretrained
from penwright.losses import simctg_loss
from penwright.objectives.method import Method
from penwright.objectives.mle import Likelihood
from penwright.training.objective import Loss, Objective, Step


class SimCTG(Method):
    """Maximum likelihood, while the final hidden states of a text's tokens are pushed apart."""

    name = "simctg"

    margin: Annotated[float, Field(ge=0, le=2)] = 0.5
    """Two states are pushed apart while their cosine is above 1 - margin."""

    def build(self, pretrained: Pretrained) -> Objective:
        return _SimCTG(pretrained, self.margin)


class _SimCTG(Likelihood):
    def __init__(self, pretrained: Pretrained, margin: float) -> None:
        super().__init__(pretrained)
        self._margin = margin

    def losses(self, step: Step) -> Iterator[Loss]:
        pairs = sum((len(example.tokens) - 1) * (len(example.tokens) - 2) for example in step.batch)
        for examples in step.passes():
            reading = self.read(examples)
            grids = zip(reading.grid.pad(reading.states), reading.grid.masks, strict=True)
            contrastive = torch.stack([simctg_loss(*grid, self._margin, total=pairs) for grid in grids]).sum()
            mle = self.likelihood(reading, examples, step)
            yield Loss(mle + contrastive, {"mle": mle, "contrastive": contrastive})
