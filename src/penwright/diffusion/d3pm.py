"""D3PM (Austin et al. 2021) under a kernel that turns tokens into other tokens."""

import math

import numpy as np
import torch
from torch import Tensor

from penwright.diffusion.batch import Batch, categorical
from penwright.diffusion.canvas import OPEN
from penwright.diffusion.denoiser import Denoiser, Ports
from penwright.diffusion.kernels import Kernel, make_kernel
from penwright.diffusion.process import Chain, Lesson, Process, Query
from penwright.diffusion.samplers import Denoise, Sampler
from penwright.diffusion.sheet import Sheet
from penwright.engine.frontier import Integers
from penwright.engine.teaching.head import chunks


class Substituting(Process):
    """The network guesses x_0, and p(x_s | x_t) is proportional to (guess Q(0, s)) times a column of Q(s, t)."""

    samplers = (Denoise,)
    has_bound = True

    def __init__(self, size: int, kernel: str, timesteps: int, hybrid: float = 0.0, neighbours: int = 5) -> None:
        super().__init__()
        self.kernel, self._hybrid = make_kernel(kernel, size, timesteps, neighbours), hybrid
        self.ports, self.memory = Ports(size, tokens=size), self.kernel.memory

    def teach(
        self, denoiser: Denoiser, tokens: Integers, batch: Batch, shares: np.ndarray, steps: int | None = None
    ) -> Lesson:
        grid = _grid(self.kernel, steps)
        picked = np.ceil(shares * (count := len(grid) - 1)).astype(int)
        s, t = (batch.tensor(grid[step][batch.owners]) for step in (picked - 1, picked))
        noised = self.kernel.corrupt(clean := batch.tensor(tokens), t, batch)

        def terms(logits: Tensor, which: slice) -> tuple[Tensor, Tensor]:
            divergence, entropy = self.kernel.losses(logits, clean[which], noised[which], s[which], t[which])
            return count * divergence.float(), count * self._hybrid * entropy.float()

        return Lesson(denoiser(noised, batch, grid[picked] / grid[-1]), np.arange(len(tokens)), terms)

    def prior(self, tokens: Integers) -> np.ndarray:
        distinct, places = np.unique(tokens, return_inverse=True)
        clean, found = torch.from_numpy(distinct).to(next(self.buffers()).device), []
        for run in chunks(clean, self.kernel.size * Kernel.memory):
            last = self.kernel.row(clean[run], 0 * clean[run], torch.full_like(clean[run], self.kernel.timesteps))
            found.append(torch.xlogy(last, last).sum(1) + math.log(self.kernel.size))
        return torch.cat(found).cpu().numpy()[places]

    def usual_sampler(self, tokens_per_word: float, *, infilling: bool, captioning: bool) -> Sampler:
        return Denoise(steps=64) if infilling or captioning else Denoise()

    def chain(self, sheet: Sheet, sampler: Sampler) -> Chain:
        assert isinstance(sampler, Denoise)
        return _Ancestral(sheet, self.kernel, _grid(self.kernel, sampler.steps).tolist())


class _Ancestral(Chain):
    """Given tokens stay clean throughout, so that even the first steps can read them."""

    def __init__(self, sheet: Sheet, kernel: Kernel, times: list[int]) -> None:
        self._sheet, self._batch, self._kernel, self._times = sheet, sheet.batch, kernel, times
        self._rows = np.flatnonzero(sheet.given == OPEN)
        noise = self._batch.draw(lambda random, length: random.integers(kernel.size, size=length))
        self.draft = np.where(sheet.given == OPEN, noise, sheet.given)

    def query(self) -> Query | None:
        if not self._times[-1]:
            return None
        batch, time = self._batch, self._times[-1] / self._kernel.timesteps
        return Query(batch.tensor(self.draft), batch, np.full(len(batch.lengths), time), batch.tensor(self._rows))

    def advance(self, outputs: Tensor) -> None:
        rows, kernel, logits = self._rows, self._kernel, self._sheet.tempered(outputs, self._rows)
        noised = self._batch.tensor(self.draft[rows])
        t, s, start = (torch.full_like(noised, step) for step in (self._times.pop(), self._times[-1], 0))
        if self._sheet.is_ruled.any():
            beliefs = logits + kernel.column(noised, start, t).clamp_min(1e-300).log().float()
            if (forbidden := self._sheet.forbidden(beliefs, rows, self.draft)) is not None:
                logits = logits.masked_fill_(forbidden, -torch.inf)
        weights = kernel.spread(logits.softmax(1).double(), start, s) * kernel.column(noised, s, t).clamp_min(1e-200)
        self.draft[rows] = categorical(weights, self._batch.tensor(self._batch.uniform()[rows])).cpu().numpy()


def _grid(kernel: Kernel, steps: int | None) -> Integers:
    """Even steps from 0 to T. There are no more than the process has."""
    count = min(steps or kernel.timesteps, kernel.timesteps)
    return np.linspace(0, kernel.timesteps, count + 1).round().astype(np.int64)
