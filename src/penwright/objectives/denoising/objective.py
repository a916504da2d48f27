"""The objective of every diffusion process."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from penwright.diffusion.process import Lesson
from penwright.diffusion.system import Diffusion
from penwright.engine.frontier import batches
from penwright.engine.teaching import sum_over_head
from penwright.training.corpus import Example
from penwright.training.objective import Loss, Objective, Step


class Denoising(Objective):
    """Its loss is in nats for each token. The part called `bound` leaves out what a text's length costs."""

    def __init__(self, diffusion: Diffusion, images: np.ndarray | None) -> None:
        """`images` are the features of all pictures. An example's source is its row among them."""
        super().__init__()
        self.diffusion, self.images = diffusion, images

    def losses(self, step: Step) -> Iterator[Loss]:
        def size(example: Example) -> int:
            return diffusion.lengths.longest if diffusion.blueprint.padded else len(example.tokens)

        diffusion = self.diffusion
        total = sum(map(size, step.batch))
        for examples, shares, randoms in timed_passes(step, size):
            texts = [diffusion.framed(example.tokens) for example in examples]
            batch = diffusion.batch(texts, randoms, self._features(examples))
            yield self._loss(diffusion.process.teach(diffusion.denoiser, np.concatenate(texts), batch, shares), total)

    def export(self, folder: Path) -> None:
        self.diffusion.save(folder)

    def _loss(self, lesson: Lesson, total: int) -> Loss:
        def terms(outputs: Tensor, which: slice) -> Tensor:
            return torch.stack([part.sum() for part in lesson.terms(outputs, which)])

        process = self.diffusion.process
        size = process.ports.outputs * process.memory
        loss, (main, _) = sum_over_head(self.diffusion.denoiser, lesson.features, size, terms)
        return Loss(loss / total, {"bound" if process.has_bound else "denoising": main / total})

    def _features(self, examples: Sequence[Example]) -> list[Tensor]:
        return [] if self.images is None else [torch.tensor(self.images[one.source[0]]) for one in examples]


def rate_for(width: int, share: float = 1) -> float:
    """The learning rate of a `Transformer`, to two figures."""
    return float(f"{min(2.5e-3, 0.3 / width) * share:.2g}")


def timed_passes(
    step: Step, size: Callable[[Example], int]
) -> Iterator[tuple[list[Example], np.ndarray, list[np.random.Generator]]]:
    """Each pass's examples, with a time in (0, 1] and a generator for each that no split into passes changes."""
    count = len(step.batch)
    # Times that are spread evenly over the batch make the loss far less noisy (Kingma et al. 2021).
    times = (step.random.permutation(count) + 1 - step.random.random()) / count
    randoms, places = step.random.spawn(count), {id(example): place for place, example in enumerate(step.batch)}
    for examples in batches(step.own, size, step.pass_tokens):
        own = [places[id(example)] for example in examples]
        yield examples, times[own], [randoms[place] for place in own]
