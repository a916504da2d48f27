"""What CoNT and its baselines share: a warm-up, and a head that pools a source and a text into one space."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from penwright.decoding.similarity import Frame, Tokens
from penwright.engine.checkpoint import PROJECTION_FILE, Habits
from penwright.engine.teaching import Grid, Pretrained, Reading
from penwright.errors import OptionError
from penwright.objectives.fine_tuning import FineTuning
from penwright.objectives.mle import Likelihood
from penwright.training.corpus import Example
from penwright.training.objective import Loss, Stage, Step

_RATE = 0.2
"""Of the contrastive stage, against the warm-up's."""
_PATIENCE = 3


class PooledMethod(FineTuning):
    mle_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The most of the budget for the warm-up, which ends once validation stops improving. 0 is for a warm model."""
    stop_early: bool = False
    """Keep the weights with the lowest contrastive loss in validation, and stop once it no longer falls."""
    temperature: Annotated[float, Field(gt=0)] = 0.1
    """InfoNCE's."""


class Pooled(Likelihood):
    least_batch = 8
    alpha: float | None = None
    """How much similarity should count in decoding, if it should."""

    def __init__(self, pretrained: Pretrained, options: PooledMethod) -> None:
        if pretrained.traits.start_token is None:
            raise OptionError(f"{options.name} trains encoder-decoder models, such as T5 and BART. Try simctg instead.")
        super().__init__(pretrained)
        self.frame, self.temperature = Frame(pretrained.tokenizer, pretrained.traits), options.temperature
        self.projection = nn.Linear(*[pretrained.model.config.hidden_size] * 2)
        nn.init.xavier_uniform_(self.projection.weight)
        nn.init.zeros_(self.projection.bias)
        if pretrained.projection:
            self.projection.load_state_dict(pretrained.projection)
        self.projection.to(pretrained.model.device)

        judged = ("contrastive", _PATIENCE) if options.stop_early else ("loss", None)
        if options.mle_share:
            warm_up = Stage("warm-up", options.mle_share, patience=_PATIENCE)
            self.stages = (warm_up, Stage("contrast", 1 - options.mle_share, _RATE, *judged))
        else:
            self.stages = (Stage("contrast", 1, 1, *judged),)
            self.learning_rate = float(f"{self.learning_rate * _RATE:.1g}")

    def losses(self, step: Step) -> Iterator[Loss]:
        if step.stage == "warm-up":
            return super().losses(step)
        return (Loss(mle + other, {"mle": mle, "contrastive": other}) for mle, other in self.contrast(step))

    def contrast(self, step: Step) -> Iterator[tuple[Tensor, Tensor]]:
        """Each pass's shares of the likelihood loss and of the contrastive one."""
        raise NotImplementedError

    def export(self, folder: Path) -> None:
        config = self.pretrained.model.config
        if self.has_trained_head:
            dataclasses.replace(Habits.of(config), projection=True, alpha=self.alpha).store(config)
            safetensors.torch.save_file(self.projection.state_dict(), folder / PROJECTION_FILE)
        super().export(folder)

    @property
    def has_trained_head(self) -> bool:
        """A run may stop within its warm-up. The bias starts at zero, so it tells, also after resuming."""
        return bool(self.projection.bias.any())

    def read_with(self, examples: Sequence[Example], others: Sequence[Sequence[Tokens]]) -> Reading:
        """Each example's reference, followed by other contents for its source, which is encoded once."""
        texts = [
            text
            for example, contents in zip(examples, others, strict=True)
            for text in (example.tokens[:-1], *map(self.frame.decoder_input, contents))
        ]
        reading: Reading = self.teacher(texts, [one.source for one in examples], [1 + len(some) for some in others])
        return reading

    def vectors(self, reading: Reading) -> tuple[Tensor, Tensor]:
        """Of the sources and of the texts."""
        assert reading.source_grid is not None
        assert reading.source_states is not None
        return self.pool(reading.source_states, reading.source_grid), self.pool(reading.states, reading.grid)

    def pool(self, states: Tensor, grid: Grid) -> Tensor:
        """[tokens, hidden] -> [texts, hidden]: the direction of the mean of ReLU(W s + b), in float32."""
        return functional.normalize(grid.sums(torch.relu(self.projection(states)).float()), dim=1)
