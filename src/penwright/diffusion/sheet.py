"""A batch of canvases under a sampler, and what their rules leave it to choose from."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from penwright.diffusion.batch import Batch
from penwright.diffusion.canvas import NOTHING_FITS, OPEN, Canvas
from penwright.diffusion.samplers import Sampler
from penwright.diffusion.vocabulary import Vocabulary
from penwright.diffusion.words import Kind, best_kinds
from penwright.engine.frontier import Integers
from penwright.errors import InputError

_LOWEST = -1e4
"""The logit of a token that only a rule can bring back."""


class Guide(Protocol):
    is_guided: Tensor

    def __call__(self, vectors: Tensor, time: float) -> Tensor: ...


class Sheet:
    guidance: Guide | None = None

    def __init__(self, canvases: Sequence[Canvas], batch: Batch, vocabulary: Vocabulary, sampler: Sampler) -> None:
        self.batch, self._canvases, self._vocabulary, self._sampler = batch, canvases, vocabulary, sampler
        self.given: Integers = np.concatenate([canvas.start for canvas in canvases])
        is_pinned = self.given != np.concatenate([canvas.tokens for canvas in canvases])
        self._follows_phrase = np.roll(is_pinned, 1) & (batch.places > 0)
        self.is_ruled = np.array([canvas.is_ruled for canvas in canvases])
        self._kinds, self._never = batch.tensor(vocabulary.kinds), batch.tensor(np.flatnonzero(vocabulary.unknown))
        self._present = vocabulary.present_kinds
        self._members = (self._kinds[:, None] == batch.tensor(self._present)).float()

    def tempered(self, logits: Tensor, rows: Integers) -> Tensor:
        """These rows' logits as the sampler's options change them, with no special token. It may overwrite them."""
        logits = logits.index_fill_(1, self._never, -math.inf)
        if (is_after := self._follows_phrase[rows]).any():
            logits += _LOWEST * self.batch.tensor(is_after[:, None]) * self.batch.tensor(self._vocabulary.extends_word)
        if self._sampler.temperature != 1:
            logits = logits.div_(self._sampler.temperature)
        if self._sampler.min_p:
            floor = logits.amax(1, keepdim=True) + math.log(self._sampler.min_p)
            logits = torch.where(logits < floor, logits + _LOWEST, logits)
        return logits

    def forbidden(
        self, scores: Tensor, rows: Integers, known: Integers, *, gently: bool = False, is_last: bool = False
    ) -> Tensor | None:
        """[rows, vocabulary]: the tokens that would break a rule, or None if there are no rules.

        `scores` are log-probabilities but for a constant, at the open `rows`; `known` has every other token. A kind of
        token is drawn for each row, among the draws that keep the rules. `gently` takes the likeliest kinds instead,
        and until the last step holds only those rows to them that would not have chosen them.
        """
        texts = np.unique(self.batch.owners[rows])
        if not len(texts := texts[self.is_ruled[texts]]):
            return None
        table = np.where(self._vocabulary.kinds[known, None] == np.arange(len(Kind)), 0, -np.inf).astype(np.float32)
        table[rows] = -np.inf
        table[rows[:, None], self._present] = (scores.softmax(1) @ self._members).clamp_min(1e-30).log().cpu().numpy()
        chosen = np.full(len(known), OPEN)
        for is_counted in (False, True):
            if some := [text for text in texts.tolist() if (self._canvases[text].words is not None) == is_counted]:
                self._choose(some, table, chosen, at_random=not gently)
        if gently and not is_last:
            chosen[chosen == table.argmax(1)] = OPEN
        kinds = self.batch.tensor(chosen[rows, None])
        return (kinds != OPEN) & (kinds != self._kinds)

    def _choose(self, texts: list[int], table: np.ndarray, chosen: Integers, *, at_random: bool) -> None:
        canvases = [self._canvases[text] for text in texts]
        scores = np.full((len(texts), max(len(one.script) for one in canvases), len(Kind)), -np.inf, np.float32)
        scores[:, :, Kind.NOTHING] = 0
        slots = []
        for own, text, canvas in zip(scores, texts, canvases, strict=True):
            rows = self.batch.starts[text] + np.flatnonzero(canvas.tokens == OPEN)
            noise = self.batch.randoms[text].gumbel(size=(len(rows), len(Kind))) if at_random else 0
            own[: len(canvas.script)] = canvas.scores(table[rows] + noise)
            slots.append(rows)
        words = None if canvases[0].words is None else np.array([canvas.words for canvas in canvases])
        found, is_accepted = best_kinds(scores, words)
        if not is_accepted.all():
            raise InputError(NOTHING_FITS)
        for kinds, rows, canvas in zip(found, slots, canvases, strict=True):
            chosen[rows] = kinds[: len(canvas.script)][canvas.script == OPEN]
