"""Maximum likelihood, and what the other objectives for a language model build on it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from penwright.engine.teaching import Pretrained, Reading, Teacher, sum_over_head
from penwright.engine.teaching.head import Terms
from penwright.losses import mle_loss
from penwright.objectives.fine_tuning import FineTuning
from penwright.objectives.writing import Writer
from penwright.training.corpus import Example
from penwright.training.objective import Loss, Objective, Step


class MLE(FineTuning):
    """Predict each token from those before it."""

    name = "mle"

    def build(self, pretrained: Pretrained) -> Objective:
        return Likelihood(pretrained)


class Likelihood(Objective):
    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self.pretrained, self.teacher = pretrained, Teacher(pretrained.model)
        self.learning_rate = pretrained.learning_rate
        self.write = Writer(pretrained, "eager" if self.teacher.is_packed else "copying").write

    def losses(self, step: Step) -> Iterator[Loss]:
        for examples in step.passes():
            mle = self.likelihood(self.read(examples), examples, step.batch)
            yield Loss(mle, {"mle": mle})

    def export(self, folder: Path) -> None:
        self.pretrained.export(folder)

    def read(self, examples: Sequence[Example]) -> Reading:
        """An example's last token predicts nothing, so it is not read."""
        sources = [example.source for example in examples] if len(examples[0].source) else None
        reading: Reading = self.teacher([example.tokens[:-1] for example in examples], sources)
        return reading

    def likelihood(self, reading: Reading, examples: Sequence[Example], batch: Sequence[Example]) -> Tensor:
        """These examples' share of the mean loss of the batch's labels."""
        labels = reading.grid.tensor(np.concatenate([example.labels for example in examples]))
        total, _ = self.score(reading, examples, lambda logits, which: mle_loss(logits, labels[which], total=1)[None])
        return total / count_labels(batch)

    def score(self, reading: Reading, examples: Sequence[Example], terms: Terms) -> tuple[Tensor, Tensor]:
        """`sum_over_head` at the positions that predict the labels. Of a source's texts, the first is its example."""
        ends = np.cumsum(reading.grid.lengths)[reading.firsts]
        scored = np.concatenate(
            [np.arange(end - len(one.labels), end) for one, end in zip(examples, ends, strict=True)]
        )
        features = reading.features.index_select(0, reading.grid.tensor(scored))
        return sum_over_head(reading, features, self.pretrained.traits.vocabulary, terms)


def count_labels(examples: Sequence[Example]) -> int:
    return sum(len(example.labels) for example in examples)
