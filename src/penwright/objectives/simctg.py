"""SimCTG (Su et al. 2022, equations 2 and 3)."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated

import torch
from pydantic import Field

from penwright.engine.teaching import Pretrained
from penwright.losses import simctg_loss
from penwright.objectives.fine_tuning import FineTuning
from penwright.objectives.mle import Likelihood
from penwright.training.corpus import Example
from penwright.training.objective import Loss, Objective, Step

_CEILINGS = (3, 10, 30)
"""For the size of a dimension, as multiples of the median dimension's."""
_BEARABLE_LOSS = 0.02


class SimCTG(FineTuning):
    """Maximum likelihood, while the final hidden states of a text's tokens are pushed apart."""

    name = "simctg"

    margin: Annotated[float, Field(ge=0, le=2)] = 0.5
    """Two states are pushed apart while their cosine is above 1 - margin."""
    shrink: bool = True
    """Start by shrinking the few dimensions that dwarf the rest of a final state. The paper does not.

    In GPT-2 they hold over 99% of a state's square length and hardly affect its prediction. Left alone, a short run
    meets the margin by varying their signs, and the states still tell little about their tokens.
    """

    def build(self, pretrained: Pretrained) -> Objective:
        return _SimCTG(pretrained, self)


class _SimCTG(Likelihood):
    def __init__(self, pretrained: Pretrained, options: SimCTG) -> None:
        super().__init__(pretrained)
        self._margin, self._shrink = options.margin, options.shrink and options.margin > 0

    @torch.no_grad()
    def begin(self, sample: Sequence[Example]) -> None:
        """Scale the final norm down to the lowest ceiling at which the model predicts about as well as before."""
        norm = self.pretrained.final_norm() if self._shrink else []
        if not norm or not all(weight.requires_grad for weight in norm):
            return
        reading, stated = self.read(sample), [weight.clone() for weight in norm]
        sizes = reading.states.square().mean(0).sqrt()
        if any(weight.shape != sizes.shape for weight in norm):
            return
        bearable = self.likelihood(reading, sample, sample) * (1 + _BEARABLE_LOSS)
        for ceiling in (*_CEILINGS, math.inf):
            for weight, original in zip(norm, stated, strict=True):
                weight.copy_(original * (ceiling * sizes.median() / sizes).nan_to_num(1).clamp(max=1))
            if ceiling == math.inf or self.likelihood(self.read(sample), sample, sample) <= bearable:
                return

    def losses(self, step: Step) -> Iterator[Loss]:
        pairs = sum((len(example.tokens) - 1) * (len(example.tokens) - 2) for example in step.batch)
        for examples in step.passes():
            reading = self.read(examples)
            grids = zip(reading.grid.pad(reading.states), reading.grid.masks, strict=True)
            contrastive = torch.stack([simctg_loss(*grid, self._margin, total=pairs) for grid in grids]).sum()
            mle = self.likelihood(reading, examples, step.batch)
            yield Loss(mle + contrastive, {"mle": mle, "contrastive": contrastive})
