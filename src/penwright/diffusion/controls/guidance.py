"""Moves a batch's noised vectors towards what its targets ask for."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from penwright.diffusion.batch import Batch
from penwright.diffusion.continuous import Continuous
from penwright.diffusion.controls.classifiers import Classifier
from penwright.diffusion.controls.latents import FINISHED, Latents
from penwright.diffusion.controls.targets import Target
from penwright.engine.frontier import Integers
from penwright.errors import InputError, OptionError


@dataclass(frozen=True)
class Latent:
    """One noised text, as a scorer of your own meets it."""

    vectors: Tensor
    """[tokens, dimensions]."""
    time: float
    """From 1, which is pure noise, to 0."""
    gamma: float
    """The share of the variance that is signal."""
    codes: Tensor
    """[vocabulary, dimensions]: each token's clean vector."""

    @functools.cached_property
    def log_chances(self) -> Tensor:
        """[tokens, vocabulary]: which token each vector came from, judged by that vector alone."""
        means = math.sqrt(self.gamma) * self.codes
        return ((self.vectors @ means.T - means.square().sum(1) / 2) / (1 - self.gamma)).log_softmax(1)


class Guidance:
    """Called with [tokens, dimensions] and their time, it gives the gradient of the targets' score.

    That is the sum of each control's log-probability over its fluency.
    """

    @torch.inference_mode(False)
    def __init__(self, latents: Latents, batch: Batch, targets: Sequence[Target], fluency: float | None) -> None:
        self._latents, self._batch, self._fluency = latents, batch, fluency
        self._scorers = [(text, scorer) for text, one in enumerate(targets) for scorer in one.scorers]
        classifiers = dict.fromkeys(classifier for one in targets for classifier in one.wishes)
        # A fixed order keeps a text's sum the same in any batch.
        self._wishes = [_Wishes(one, batch, targets, fluency) for one in sorted(classifiers, key=lambda one: one.kind)]
        self.is_guided = batch.tensor(np.array([one.is_scored for one in targets])[batch.owners, None])
        """[tokens, 1]."""

    @torch.inference_mode(False)
    def __call__(self, vectors: Tensor, time: float) -> Tensor:
        with torch.enable_grad():
            vectors = vectors.clone().requires_grad_()
            [gradient] = torch.autograd.grad(self._scores(vectors, time).sum(), vectors, allow_unused=True)
        if gradient is None:
            raise OptionError("A scorer must give a number that depends on the vectors, which is how it steers them.")
        if not gradient.isfinite().all():
            raise InputError(f"A control's gradient is not finite at time {time:.2f}.")
        return gradient

    @torch.no_grad()
    def of_finished(self, tokens: Integers) -> np.ndarray:
        """[texts]: the score of each."""
        return self._scores(self._latents.clean(tokens, self._batch), FINISHED).cpu().numpy()

    def _scores(self, inputs: Tensor, time: float) -> Tensor:
        scores = torch.zeros(len(self._batch.lengths), device=inputs.device)
        for wishes in self._wishes:
            scores = scores.index_add(0, wishes.owners, wishes.scores(inputs, time))
        if self._scorers:
            owners = self._batch.tensor(np.array([text for text, _ in self._scorers]))
            scores = scores.index_add(0, owners, torch.stack([*self._own_scores(inputs, time)]))
        return scores

    def _own_scores(self, vectors: Tensor, time: float) -> Iterator[Tensor]:
        process = cast(Continuous, self._latents.process)
        texts, gamma = vectors.split(self._batch.lengths.tolist()), float(process.gamma(time))
        codes = process.codes.detach()
        for text, scorer in self._scorers:
            score = scorer(Latent(texts[text], time, gamma, codes))
            if not (isinstance(score, Tensor) and score.numel() == 1 and score.requires_grad >= vectors.requires_grad):
                raise OptionError(f"A scorer must give one number that torch can differentiate, not {score!r:.60}.")
            yield score.sum().float() / (self._fluency or 1)


class _Wishes:
    """What one classifier should say of those texts that ask it."""

    def __init__(self, classifier: Classifier, batch: Batch, targets: Sequence[Target], fluency: float | None) -> None:
        asking = {text: one.wishes[classifier] for text, one in enumerate(targets) if classifier in one.wishes}
        self._classifier, (self._batch, places) = classifier, batch.select(np.array([*asking]))
        counts = classifier.items(self._batch.lengths)
        wishes = [
            (text, first + item, labels)
            for first, (text, own) in zip(counts.cumsum() - counts, asking.items(), strict=True)
            for item, labels, _ in own
        ]
        penalties = np.full((len(wishes), classifier.size), -np.inf, np.float32)
        for row, (*_, labels) in zip(penalties, wishes, strict=True):
            row[labels] = 0
        self.owners, self._items = batch.tensor(np.array([wish[:2] for wish in wishes])).unbind(1)
        self._places, self._penalties = batch.tensor(places), batch.tensor(penalties)
        self._fluencies = batch.tensor(
            np.array([fluency or wish.fluency for own in asking.values() for wish in own], np.float32)
        )
        is_single = all(len(labels) == 1 for *_, labels in wishes)
        self._labels = self._penalties.argmax(1, keepdim=True) if is_single else None

    def scores(self, inputs: Tensor, time: float) -> Tensor:
        """[wishes]."""
        times = np.full(len(self._batch.lengths), time)
        found: Tensor = self._classifier(inputs.index_select(0, self._places), self._batch, times, self._items)
        met = (found + self._penalties).logsumexp(1) if self._labels is None else found.gather(1, self._labels)[:, 0]
        return met / self._fluencies
