"""What a kind of diffusion must say: how it corrupts a text, what a guess costs, and how it steps back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from penwright.diffusion.batch import Batch
from penwright.diffusion.denoiser import Denoiser, Ports
from penwright.diffusion.samplers import Sampler
from penwright.diffusion.sheet import Sheet
from penwright.engine.frontier import Integers
from penwright.engine.inference import inference


class Lesson(NamedTuple):
    """A denoiser's reading of corrupted texts."""

    features: Tensor
    """For the head."""
    rows: Integers
    """Which tokens those belong to."""
    terms: Callable[[Tensor, slice], tuple[Tensor, Tensor]]
    """From the head's outputs for some of the rows to each row's loss: the main one, and what training adds to it."""


class Query(NamedTuple):
    """The arguments of a `Denoiser`."""

    inputs: Tensor
    batch: Batch
    time: np.ndarray | None = None
    rows: Tensor | None = None


class Chain(ABC):
    """A batch of texts on their way from noise."""

    draft: Integers
    """[tokens]: the texts as they stand, with `OPEN` for a mask. After the last step it is the result."""

    @abstractmethod
    def query(self) -> Query | None:
        """None once the texts are finished."""

    @abstractmethod
    def advance(self, outputs: Tensor) -> None: ...


class Process(nn.Module, ABC):
    """Whatever it takes from the corpus is in its buffers, and is stored with the weights."""

    samplers: ClassVar[tuple[type[Sampler], ...]]
    has_bound: ClassVar[bool]
    """Whether the main loss, with `prior`, bounds the negative log-likelihood."""
    ports: Ports
    memory: int = 1
    """What its loss holds for each logit, in units of what a cross-entropy holds.

    With 0 it is never taken in chunks, and so may use trainable weights besides the head's."""

    @abstractmethod
    def teach(
        self, denoiser: Denoiser, tokens: Integers, batch: Batch, shares: np.ndarray, steps: int | None = None
    ) -> Lesson:
        """`shares` are [texts], uniform on (0, 1], and pick the times. `steps` asks for the bound on a shorter grid."""

    def prior(self, tokens: Integers) -> np.ndarray:
        """[tokens]: the nats that are lost because the last state is not pure noise."""
        return np.zeros(len(tokens))

    @abstractmethod
    def usual_sampler(self, tokens_per_word: float, *, infilling: bool, captioning: bool) -> Sampler: ...

    @abstractmethod
    def chain(self, sheet: Sheet, sampler: Sampler) -> Chain: ...


def sample(chain: Chain, denoiser: Denoiser) -> Iterator[Integers]:
    """The sampling loop. It yields the draft before the first step, and after each."""
    while True:
        yield chain.draft
        # Entered anew for each step, so that the caller's own code does not run inside it.
        with inference():
            if (query := chain.query()) is None:
                return
            chain.advance(denoiser.head(denoiser(*query)).float())
