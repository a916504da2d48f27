"""What the loop asks of whatever it trains."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from penwright.engine.frontier import batches
from penwright.training.corpus import Corpus, Example


@dataclass(frozen=True)
class Stage:
    """A part of a run with its own optimiser and schedule. It starts from the weights that the one before kept."""

    name: str
    share: float = 1.0
    """Of the budget. What a stage leaves unused goes to those after it."""
    rate: float = 1.0
    """Times the run's learning rate."""
    judged_by: str | None = "loss"
    """The part of the validation loss that picks the weights to keep. With None they are the last."""
    patience: int | None = None
    """It ends after this many validations without a new best, unless the run has a patience of its own."""


class Loss(NamedTuple):
    """One pass's share of an update's loss. The shares of all passes, in all processes, add up to the whole."""

    total: Tensor
    parts: Mapping[str, Tensor]


@dataclass(frozen=True)
class Step:
    """One update, or one batch of a validation."""

    stage: str
    batch: Sequence[Example]
    """The examples of all processes, by which a mean is divided."""
    shares: Sequence[Sequence[Example]]
    """Those of each process, longest first. None is empty."""
    rank: int
    pass_tokens: int
    random: np.random.Generator
    """Draws the same in every process. torch's generator differs between them."""
    gather: Callable[[Any], list[Any]]
    """Gives a value from each process, all of which must call it."""

    @property
    def own(self) -> Sequence[Example]:
        return self.shares[self.rank]

    def join(self, rows: Tensor) -> Tensor:
        """The rows of all processes, in the order of `shares`. Gradients flow to this process's."""
        if len(self.shares) == 1:
            return rows
        found = self.gather(rows.detach().cpu())
        return torch.cat([rows if rank == self.rank else part.to(rows.device) for rank, part in enumerate(found)])

    def share_of(self, loss: Tensor) -> Tensor:
        """For a loss that every process takes of joined rows: their gradients add up, but their values would not."""
        return loss - loss.detach() * (1 - 1 / len(self.shares))

    def passes(self, examples: Sequence[Example] | None = None) -> Iterator[list[Example]]:
        """Runs of examples of like length that fit one forward pass. By default they are `own`."""
        return batches(self.own if examples is None else examples, lambda example: example.size, self.pass_tokens)


class Objective(nn.Module):
    """Owns a model and any extra heads. It is in evaluation mode during a validation."""

    stages: Sequence[Stage] = (Stage("train"),)
    learning_rate: float
    """What suits it, unless the user knows better."""
    epochs = 3
    """Without a budget."""
    batch_factor = 1.0
    """Its default batch, against the usual number of tokens."""
    least_batch = 2
    """The default batch has at least this many examples, however long they are."""
    uses_alternatives = False
    """Whether its examples should come with the other references of their source."""
    concluding_share = 0.0
    """Of a budget in minutes, for `conclude`."""

    def begin(self, sample: Sequence[Example]) -> None:
        """Set up trainable weights from some training examples, before the first update. One process does it."""

    def losses(self, step: Step) -> Iterator[Loss]:
        """Each is differentiated, and its activations freed, before the next is asked for."""
        raise NotImplementedError

    def conclude(self, valid: Corpus | None, is_late: Callable[[], bool]) -> str | None:
        """Settle what needs the final weights, and say what came of it. One process does it."""

    def export(self, folder: Path) -> None:
        """Write what `penwright.load` opens. Nothing is trained afterwards."""
        raise NotImplementedError
