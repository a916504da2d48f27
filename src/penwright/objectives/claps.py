"""CLAPS (Lee et al. 2021): InfoNCE with a hard negative and a hard positive, made by moving the decoder's states."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from penwright.engine.teaching import Pretrained, Reading
from penwright.errors import ModelError
from penwright.objectives.in_batch import InBatch
from penwright.objectives.pooling import PooledMethod
from penwright.training.objective import Objective, Step


class CLAPS(PooledMethod):
    """Maximum likelihood, with a negative that is near but unlikely and a positive that is far but means the same."""

    name = "claps"

    negative_step: Annotated[float, Field(ge=0)] = 1.0
    positive_step: Annotated[float, Field(ge=0)] = 3.0

    def build(self, pretrained: Pretrained) -> Objective:
        return _CLAPS(pretrained, self)


class _CLAPS(InBatch):
    def __init__(self, pretrained: Pretrained, options: CLAPS) -> None:
        super().__init__(pretrained, options)
        config = pretrained.model.config
        if not self.teacher.is_packed:
            raise ModelError(f"claps runs a model's head on its own, which {config.model_type} does not allow.")
        # The steps are meant for the states as the head's matrix gets them, and T5 scales them down first.
        scale = config.hidden_size**0.5 if getattr(config, "scale_decoder_outputs", False) else 1
        self._negative_step, self._positive_step = scale * options.negative_step, scale * options.positive_step

    def contrast(self, step: Step) -> Iterator[tuple[Tensor, Tensor]]:
        reading = self.read(step.own)
        mle = self.likelihood(reading, step.own, step.batch)
        sources, references = map(step.join, self.vectors(reading))
        negatives, positives = (
            step.join(self.pool(states, reading.grid)) for states in self._perturb(reading, sources, step)
        )
        terms = [self.info_nce(step, sources, references, texts, negatives) for texts in (references, positives)]
        yield mle, step.share_of(torch.stack(terms).mean())

    def _perturb(self, reading: Reading, sources: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """The hard negative's states and the hard positive's, which are constants."""
        states = reading.states.detach()

        def at(moved: Tensor) -> Reading:
            return dataclasses.replace(reading, features=moved, head_weights=())

        def contrastive(moved: Tensor) -> Tensor:
            texts = step.join(self.pool(moved, reading.grid))
            return self.info_nce(step, sources.detach(), texts, texts)

        def divergence(logits: Tensor, which: slice) -> Tensor:
            """KL from the unmoved prediction, but for a constant."""
            wanted = reading.head(states[which]).detach().float().softmax(1)
            return functional.cross_entropy(logits.float(), wanted, reduction="sum")[None]

        unlikely = _uphill(lambda moved: self.likelihood(at(moved), step.own, step.own), states)
        far = states + self._positive_step * _uphill(contrastive, states)
        unlike = _uphill(lambda moved: self.score(at(moved), step.own, divergence)[0], far)
        return states + self._negative_step * unlikely, far - self._positive_step * unlike


@torch.enable_grad()
def _uphill(loss: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """For each state, the unit vector along which the loss rises fastest. No weight's gradient is touched."""
    value = loss(moved := states.detach().requires_grad_())
    with torch.autocast(states.device.type, enabled=False):
        [gradient] = torch.autograd.grad(value, moved)
    return functional.normalize(gradient.float(), dim=1)
