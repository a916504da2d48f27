"""Absorbing diffusion: tokens turn into masks and stay so (Austin et al. 2021; Sahoo et al. 2024)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penwright.diffusion.batch import Batch, categorical
from penwright.diffusion.canvas import OPEN
from penwright.diffusion.denoiser import Denoiser, Ports
from penwright.diffusion.process import Chain, Lesson, Process, Query
from penwright.diffusion.samplers import Denoise, Sampler, Unmask
from penwright.diffusion.sheet import Sheet
from penwright.engine.frontier import Integers

_GOLDEN = (math.sqrt(5) - 1) / 2


class Absorbing(Process):
    """The masks show how far the process has gone, so the network is told no time."""

    samplers = (Unmask, Denoise)
    has_bound = True

    def __init__(self, size: int, timesteps: int | None = None, hybrid: float = 0.0, mask: int | None = None) -> None:
        """Without `timesteps`, time is continuous. `mask` is a pretrained network's own."""
        super().__init__()
        self._timesteps, self._hybrid, self._mask = timesteps, hybrid, size if mask is None else mask
        self.ports = Ports(size, tokens=size + 1, time=False)

    def teach(
        self, denoiser: Denoiser, tokens: Integers, batch: Batch, shares: np.ndarray, steps: int | None = None
    ) -> Lesson:
        if steps := steps or self._timesteps:
            # A token is masked with probability t/T, and l_t is its cross-entropy over t.
            times = np.ceil(shares * steps)[batch.owners]
            is_masked, weights = batch.uniform() < times / steps, steps / times
        else:
            # The limit of that, without its spikes: exactly n of the L tokens are masked, and each counts L/n.
            counts = np.ceil(shares * batch.lengths)[batch.owners]
            is_masked, weights = (
                batch.draw(np.random.Generator.permutation) < counts,
                batch.lengths[batch.owners] / counts,
            )
        rows = np.flatnonzero(is_masked)
        labels, scales = batch.tensor(tokens[rows]), batch.tensor(weights[rows].astype(np.float32))

        def terms(logits: Tensor, which: slice) -> tuple[Tensor, Tensor]:
            entropies = functional.cross_entropy(logits.float(), labels[which], reduction="none")
            return scales[which] * entropies, self._hybrid * (steps or 0) * entropies

        noised = batch.tensor(np.where(is_masked, self._mask, tokens))
        return Lesson(denoiser(noised, batch, rows=batch.tensor(rows)), rows, terms)

    def usual_sampler(self, tokens_per_word: float, *, infilling: bool, captioning: bool) -> Sampler:
        if infilling or captioning:
            return Unmask(order="confidence", threshold=0.9, min_p=0.1)
        # The masks of one pass then lie some words apart, where they say little about each other.
        return Unmask(order="spread", steps=round(8.5 * tokens_per_word), min_p=0.02)

    def chain(self, sheet: Sheet, sampler: Sampler) -> Chain:
        return _Unmasking(sheet, sampler, self._mask)


class _Unmasking(Chain):
    """Each mask's turn is drawn at the start. So no pass is run in which a text has nothing to reveal."""

    def __init__(self, sheet: Sheet, sampler: Sampler, mask: int) -> None:
        self._sheet, self._batch, self._mask = sheet, sheet.batch, mask
        self._options = sampler if isinstance(sampler, Unmask) else Unmask()
        self.draft, self._draws = sheet.given.copy(), sheet.batch.uniform()
        self._turns = np.full(len(self.draft), np.inf)
        for turns, given, random in zip(
            *map(self._batch.split, (self._turns, self.draft)), self._batch.randoms, strict=True
        ):
            turns[given == OPEN] = _turns(np.flatnonzero(given == OPEN), sampler, random)
        self._weighs = self._options.threshold is not None or self._options.order == "confidence"
        self._active = self._batch, np.arange(len(self.draft))

    def query(self) -> Query | None:
        next_turns, owners = np.minimum.reduceat(self._turns, self._batch.starts), self._batch.owners
        if not len(unfinished := np.flatnonzero(np.isfinite(next_turns))):
            return None
        if len(unfinished) < len(self._active[0].lengths):
            self._active = self._batch.select(unfinished)
        is_open = self.draft == OPEN
        self._is_due = is_open & (self._turns == next_turns[owners])
        is_asked = is_open if self._weighs else np.where(self._sheet.is_ruled[owners], is_open, self._is_due)
        self._rows, (batch, places) = np.flatnonzero(is_asked), self._active
        inputs = np.where(is_open, self._mask, self.draft)[places]
        return Query(batch.tensor(inputs), batch, rows=batch.tensor(np.flatnonzero(is_asked[places])))

    def advance(self, outputs: Tensor) -> None:
        rows, logits = self._rows, self._sheet.tempered(outputs, self._rows)
        is_revealed = self._is_due[rows]
        if self._weighs:
            confidence = logits.softmax(1).amax(1).cpu().numpy()
            if self._options.order == "confidence":
                is_revealed = self._surest(confidence)
            is_revealed |= confidence >= (self._options.threshold or np.inf)
        if (forbidden := self._sheet.forbidden(logits, rows, self.draft)) is not None:
            logits = logits.masked_fill_(forbidden, -torch.inf)
        revealed, tensor = rows[is_revealed], self._batch.tensor
        chances = logits[tensor(np.flatnonzero(is_revealed))].softmax(1)
        self.draft[revealed] = categorical(chances, tensor(self._draws[revealed])).cpu().numpy()
        self._turns[revealed] = np.inf

    def _surest(self, confidence: np.ndarray) -> np.ndarray:
        """Hand each text's turns to its masks in the order of their confidence."""
        rows, owners = self._rows, self._batch.owners[self._rows]
        by_confidence, by_turn = np.lexsort((-confidence, owners)), np.lexsort((self._turns[rows], owners))
        self._turns[rows[by_confidence]] = self._turns[rows[by_turn]]
        is_due = np.empty(len(rows), bool)
        is_due[by_confidence] = self._is_due[rows[by_turn]]
        return is_due


def _turns(places: Integers, sampler: Sampler, random: np.random.Generator) -> np.ndarray:
    if isinstance(sampler, Denoise):
        # Under the schedule 1/(T - t + 1), a mask is as likely to be revealed in one step as in any other.
        return random.integers(sampler.steps, size=len(places))
    assert isinstance(sampler, Unmask)
    keys = (places * _GOLDEN + random.random()) % 1 if sampler.order == "spread" else random.random(len(places))
    ranks = keys.argsort().argsort()
    return ranks * min(sampler.steps or len(places), len(places)) // len(places)
