"""Unlikelihood training (Welleck et al. 2020): token level, then a stage that adds the sequence level."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from penwright.decoding.strategies import Greedy
from penwright.engine.teaching import Pretrained, Reading
from penwright.losses import IGNORE, SEQUENCE_FLOOR, earlier_labels, picked_log_probs, repeated, unlikelihood
from penwright.objectives.fine_tuning import FineTuning
from penwright.objectives.mle import Likelihood, count_labels
from penwright.training.corpus import Example
from penwright.training.objective import Loss, Objective, Stage, Step


class Unlikelihood(FineTuning):
    """Maximum likelihood, while tokens that would repeat the text are made less likely."""

    name = "unlikelihood"

    alpha: Annotated[float, Field(ge=0, le=100)] = 1.0
    """The weight of the token-level term."""
    sequence_share: Annotated[float, Field(ge=0, le=1)] = 0.2
    """The last part of the budget, in which half the updates punish repeats in the model's own greedy text."""
    prefix_tokens: Annotated[int, Field(ge=1)] = 50
    new_tokens: Annotated[int, Field(ge=2)] = 100
    ngram: Annotated[int, Field(ge=1, le=64)] = 4

    def build(self, pretrained: Pretrained) -> Objective:
        return _Unlikelihood(pretrained, self)


class _Unlikelihood(Likelihood):
    def __init__(self, pretrained: Pretrained, options: Unlikelihood) -> None:
        super().__init__(pretrained)
        self._options = options
        # The second stage gives up some likelihood on purpose, so validation must not choose among its weights.
        stages = (Stage("token", 1 - options.sequence_share), Stage("sequence", options.sequence_share, judged_by=None))
        self.stages = [stage for stage in stages if stage.share]

    def losses(self, step: Step) -> Iterator[Loss]:
        if step.stage == "sequence" and self.training and step.random.random() < 0.5:
            written = self._continue(step.own, has_pairs=any(example.is_pair for example in step.batch))
            count = sum(step.gather(count_labels(written)))
            return (self._sequence_level(self.read(some), some, count) for some in step.passes(written))
        return (self._token_level(self.read(some), some, count_labels(step.batch)) for some in step.passes())

    def _token_level(self, reading: Reading, examples: Sequence[Example], count: float) -> Loss:
        rows = [reading.grid.tensor(example.labels) for example in examples]
        longest = max(map(len, rows))
        earlier = [functional.pad(earlier_labels(row[None])[0], (0, longest - len(row)), value=IGNORE) for row in rows]
        picks = torch.cat([torch.cat(rows)[:, None], torch.cat(earlier)], dim=1)

        def terms(logits: Tensor, which: slice) -> Tensor:
            log_probs = picked_log_probs(logits, picks[which].clamp(min=0))
            penalty = unlikelihood(log_probs[:, 1:], picks[which, 1:] != IGNORE).sum()
            return torch.stack([-log_probs[:, 0].sum(), self._options.alpha * penalty])

        total, (mle, penalty) = self.score(reading, examples, terms)
        return Loss(total / count, {"mle": mle / count, "unlikelihood": penalty / count})

    def _sequence_level(self, reading: Reading, examples: Sequence[Example], count: float) -> Loss:
        rows = [reading.grid.tensor(example.labels) for example in examples]
        labels = torch.cat(rows)[:, None]
        repeats = torch.cat([repeated(row[None], self._options.ngram)[0] for row in rows])[:, None]

        def terms(logits: Tensor, which: slice) -> Tensor:
            return unlikelihood(picked_log_probs(logits, labels[which]), repeats[which], SEQUENCE_FLOOR).sum()[None]

        total, _ = self.score(reading, examples, terms)
        return Loss(total / count, {"sequence": total / count})

    def _continue(self, examples: Sequence[Example], *, has_pairs: bool) -> list[Example]:
        """The examples with the model's greedy text as their labels.

        A document keeps its start as the prompt, and may not end: what ends at once has no repeats to learn from.
        """
        window, options = self.pretrained.traits.window, self._options
        new_tokens = min(options.new_tokens, window // 2)
        starts = []
        for example in examples:
            more = 0 if example.is_pair else min(options.prefix_tokens - 1, len(example.labels) // 2)
            context = example.tokens[: example.first + more][new_tokens - window :]
            starts.append(Example(context, len(context), example.source))
        lengths = {"min_new_tokens": 0 if has_pairs else new_tokens, "max_new_tokens": new_tokens}
        results = self.write([start.prompt.tolist() for start in starts], Greedy(), **lengths)
        return [
            start._replace(tokens=np.concatenate([start.tokens, result.tokens]))
            for start, result in zip(starts, results, strict=True)
        ]
