"""Moves a batch's noised vectors towards what its targets ask for."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from penwright.diffusion.batch import Batch
from penwright.diffusion.continuous import Continuous
from penwright.diffusion.controls.classifiers import Classifier
from penwright.diffusion.controls.targets import Target
from penwright.errors import OptionError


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
    """Called with [tokens, dimensions] and their time, it gives the gradient of the targets' log-probability."""

    @torch.inference_mode(False)
    def __init__(self, process: Continuous, batch: Batch, targets: Sequence[Target | None]) -> None:
        self._process, self._batch = process, batch
        self._scorers = [(text, scorer) for text, one in enumerate(targets) if one for scorer in one.scorers]
        classifiers = dict.fromkeys(classifier for one in targets if one for classifier in one.wishes)
        # A fixed order keeps a text's sum the same in any batch.
        self._wishes = [_Wishes(one, batch, targets) for one in sorted(classifiers, key=lambda one: one.kind)]
        is_guided = np.array([bool(one and (one.wishes or one.scorers)) for one in targets])
        self.is_guided = batch.tensor(is_guided[batch.owners, None])
        """[tokens, 1]."""

    @torch.inference_mode(False)
    def __call__(self, vectors: Tensor, time: float) -> Tensor:
        with torch.enable_grad():
            vectors = vectors.clone().requires_grad_()
            scores = [*(wishes.score(vectors, time) for wishes in self._wishes), *self._own_scores(vectors, time)]
            [gradient] = torch.autograd.grad(torch.stack(scores).sum(), vectors)
        if not gradient.isfinite().all():
            raise OptionError(f"A control's gradient is not finite at time {time:.2f}.")
        return gradient

    def _own_scores(self, vectors: Tensor, time: float) -> Iterator[Tensor]:
        texts, gamma = vectors.split(self._batch.lengths.tolist()), float(self._process.gamma(time))
        for text, scorer in self._scorers:
            score = scorer(Latent(texts[text], time, gamma, self._process.codes.detach()))
            if not (isinstance(score, Tensor) and score.numel() == 1 and score.requires_grad):
                raise OptionError(f"A scorer must give one number that torch can differentiate, not {score!r:.60}.")
            yield score.sum()


class _Wishes:
    """What one classifier should say of those texts that ask it."""

    def __init__(self, classifier: Classifier, batch: Batch, targets: Sequence[Target | None]) -> None:
        asking = {text: one.wishes[classifier] for text, one in enumerate(targets) if one and classifier in one.wishes}
        self._classifier, (self._batch, places) = classifier, batch.select(np.array([*asking]))
        counts = classifier.items(self._batch.lengths)
        wishes = [
            (first + item, labels)
            for first, own in zip(counts.cumsum() - counts, asking.values(), strict=True)
            for item, labels in own
        ]
        is_wrong = np.ones((len(wishes), classifier.size), bool)
        for row, (_, labels) in zip(is_wrong, wishes, strict=True):
            row[labels] = False
        self._places, self._is_wrong = batch.tensor(places), batch.tensor(is_wrong)
        self._items = batch.tensor(np.array([item for item, _ in wishes]))

    def score(self, vectors: Tensor, time: float) -> Tensor:
        times = np.full(len(self._batch.lengths), time)
        found: Tensor = self._classifier(vectors.index_select(0, self._places), self._batch, times)
        return found.index_select(0, self._items).masked_fill(self._is_wrong, -torch.inf).logsumexp(1).sum()
