"""InfoNCE with the batch's other references as negatives, and two ways to make a second positive for it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from penwright.decoding.similarity import Tokens
from penwright.engine.teaching import Corrupter, Pretrained
from penwright.errors import OptionError
from penwright.losses import info_nce_loss
from penwright.objectives.pooling import Pooled, PooledMethod
from penwright.training.corpus import Example
from penwright.training.objective import Objective, Step


class NaiveCL(PooledMethod):
    """Maximum likelihood, while a source is drawn to its reference and away from the batch's others."""

    name = "naive-cl"

    def build(self, pretrained: Pretrained) -> Objective:
        return InBatch(pretrained, self)


class DropoutCL(PooledMethod):
    """The same, with the reference under another dropout mask as a second positive."""

    name = "dropout-cl"

    def build(self, pretrained: Pretrained) -> Objective:
        if not pretrained.has_dropout:
            raise OptionError("dropout-cl needs dropout, and the model has none. Add --dropout 0.1.")
        return _Dropout(pretrained, self)


class SSMBA(PooledMethod):
    """The same, with the reference as a masked language model rebuilds it as a second positive (Ng et al. 2020)."""

    name = "ssmba"

    masked_lm: str = "google-bert/bert-base-cased"
    corruption: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of a reference's tokens that are picked."""

    def build(self, pretrained: Pretrained) -> Objective:
        return _SSMBA(pretrained, self)


class InBatch(Pooled):
    """Every row needs every other, so a process's examples go through in one pass."""

    def contrast(self, step: Step) -> Iterator[tuple[Tensor, Tensor]]:
        reading = self.read_with(step.own, self.more_positives(step.own))
        sources, texts = self.vectors(reading)
        sources, positives = step.join(sources), step.join(texts.unflatten(0, (len(step.own), -1))).unbind(1)
        terms = [self.info_nce(step, sources, positives[0], positive) for positive in positives]
        yield self.likelihood(reading, step.own, step.batch), step.share_of(torch.stack(terms).mean())

    def more_positives(self, examples: Sequence[Example]) -> Sequence[Sequence[Tokens]]:
        return [()] * len(examples)

    def info_nce(
        self, step: Step, sources: Tensor, references: Tensor, positives: Tensor, *negatives: Tensor
    ) -> Tensor:
        """Each has a row for every example of the batch. Rows that share a source or a reference are no negatives."""
        examples = [example for share in step.shares for example in share]
        differ = _differ([one.source for one in examples]) & _differ([one.tokens for one in examples])
        with torch.autocast(sources.device.type, enabled=False):
            own = torch.stack([(sources * texts).sum(1) for texts in (positives, *negatives)], dim=1)
            cosines = torch.cat([own, sources @ references.t()], dim=1)
        mask = np.pad(differ, ((0, 0), (own.shape[1], 0)), constant_values=True)
        return info_nce_loss(cosines, torch.from_numpy(mask).to(cosines.device), self.temperature)


class _Dropout(InBatch):
    def more_positives(self, examples: Sequence[Example]) -> Sequence[Sequence[Tokens]]:
        return [[self.frame.content(example.tokens[:-1])] for example in examples]


class _SSMBA(InBatch):
    def __init__(self, pretrained: Pretrained, options: SSMBA) -> None:
        super().__init__(pretrained, options)
        checkpoint = dataclasses.replace(pretrained.checkpoint, name=options.masked_lm, revision=None)
        self._corrupter = Corrupter(checkpoint, pretrained.model.device, options.corruption)

    def more_positives(self, examples: Sequence[Example]) -> Sequence[Sequence[Tokens]]:
        """Through text, since the two models' tokens differ. An unknown token is spelt out, so that it comes back."""
        decode = self.pretrained.tokenizer.decode
        texts = [decode(self.frame.content(one.labels), clean_up_tokenization_spaces=False) for one in examples]
        texts = self._corrupter.neighbours(texts)
        return [[self.frame.content_of_text(text)[: self.pretrained.traits.window - 2]] for text in texts]


def _differ(texts: Sequence[np.ndarray]) -> np.ndarray:
    numbers: dict[bytes, int] = {}
    kinds = np.array([numbers.setdefault(text.tobytes(), len(numbers)) for text in texts])
    return np.not_equal.outer(kinds, kinds)  # type: ignore[no-any-return]
