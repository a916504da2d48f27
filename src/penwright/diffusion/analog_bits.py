"""Analog Bits (Chen et al. 2022): Gaussian diffusion on the binary digits of each token's id."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penwright.diffusion.batch import Batch
from penwright.diffusion.canvas import OPEN
from penwright.diffusion.denoiser import Denoiser, Ports
from penwright.diffusion.gaussian import cosine_schedule, ddim_step, noised, posterior
from penwright.diffusion.process import Chain, Lesson, Process, Query
from penwright.diffusion.samplers import DDIM, DDPM, Sampler
from penwright.diffusion.sheet import Sheet
from penwright.engine.frontier import Integers
from penwright.engine.teaching.head import chunks

_SHARPNESS = 4.0
"""Turns the agreement of estimated bits with a code into a logit. Only rules and filters depend on it."""


class Bits(Process):
    samplers = (DDIM, DDPM)
    has_bound = False
    codes: Tensor
    """[size, bits]."""

    def __init__(self, size: int, scale: float, output: str, self_conditioning: bool) -> None:
        super().__init__()
        bits = max(1, (size - 1).bit_length())
        self.register_buffer("codes", scale * (2.0 * (torch.arange(size)[:, None] >> torch.arange(bits) & 1) - 1))
        self.scale, self.is_softmax, self.self_conditioning = scale, output == "softmax", self_conditioning
        self.ports = Ports(size if self.is_softmax else bits, floats=bits * (1 + self_conditioning))

    def teach(
        self, denoiser: Denoiser, tokens: Integers, batch: Batch, shares: np.ndarray, steps: int | None = None
    ) -> Lesson:
        labels, gamma = batch.tensor(tokens), batch.tensor(cosine_schedule(shares)[batch.owners, None]).float()
        state = noised(self.codes[labels], gamma, batch.normal(self.codes.shape[1]))
        earlier = torch.zeros_like(state)
        if self.self_conditioning and len(half := np.flatnonzero([one.random() < 0.5 for one in batch.randoms])):
            some, places = batch.select(half)
            rows = batch.tensor(places)
            with torch.no_grad():
                features = denoiser(self.inputs(state[rows], earlier[rows]), some, shares[half])
                for run in chunks(features, self.ports.outputs):
                    outputs = denoiser.head(features[run]).float()
                    logits = self.logits(outputs, state[rows[run]], gamma[rows[run]])
                    earlier[rows[run]] = self.estimate(outputs, logits)
            # Autocast would go on using the weights that it narrowed without their gradients.
            torch.clear_autocast_cache()

        def terms(outputs: Tensor, which: slice) -> tuple[Tensor, Tensor]:
            if self.is_softmax:
                logits = self.logits(outputs.float(), state[which], gamma[which])
                loss = functional.cross_entropy(logits, labels[which], reduction="none")
            else:
                loss = (outputs - self.codes[labels[which]]).square().mean(1)
            return loss, torch.zeros_like(loss)

        return Lesson(denoiser(self.inputs(state, earlier), batch, shares), np.arange(len(tokens)), terms)

    def inputs(self, state: Tensor, earlier: Tensor) -> Tensor:
        return torch.cat([state, earlier / self.scale], 1) if self.self_conditioning else state

    def logits(self, outputs: Tensor, state: Tensor, gamma: Tensor | float) -> Tensor:
        """A softmax gets the exact likelihood of each code added, so the network need not learn to read bits back."""
        with torch.autocast(outputs.device.type, enabled=False):
            if self.is_softmax:
                return torch.addmm(outputs, state * (gamma**0.5 / (1 - gamma + 1e-5)), self.codes.T)
            return outputs.clamp(-self.scale, self.scale) @ self.codes.T * (_SHARPNESS / self.scale**2)

    def estimate(self, outputs: Tensor, logits: Tensor) -> Tensor:
        """Of x_0: the mean of the codes, or the bits themselves."""
        return (logits.softmax(1) @ self.codes).float() if self.is_softmax else outputs.clamp(-self.scale, self.scale)

    def usual_sampler(self, tokens_per_word: float, *, infilling: bool, captioning: bool) -> Sampler:
        return DDIM(steps=10, difference=4) if captioning else DDIM(difference=1)

    def chain(self, sheet: Sheet, sampler: Sampler) -> Chain:
        assert isinstance(sampler, DDIM)
        return _Annealing(sheet, self, sampler)


class _Annealing(Chain):
    def __init__(self, sheet: Sheet, process: Bits, sampler: DDIM) -> None:
        self._sheet, self._batch, self._process, self._sampler, self._step = sheet, sheet.batch, process, sampler, 0
        self._open = np.flatnonzero(sheet.given == OPEN)
        self._rows, self.draft = self._batch.tensor(self._open), sheet.given.copy()
        self._given = process.codes[self._batch.tensor(np.maximum(sheet.given, 0))]
        self._state = self._noise()
        self._estimate = torch.zeros_like(self._state)

    def query(self) -> Query | None:
        if self._step == self._sampler.steps:
            return None
        time = self._time(self._step)
        # Given tokens are their codes at this time's scale, without the noise that would only hide them.
        state = (self._given * math.sqrt(cosine_schedule(time))).index_copy(0, self._rows, self._state)
        inputs = self._process.inputs(state, self._given.index_copy(0, self._rows, self._estimate))
        return Query(inputs, self._batch, np.full(len(self._batch.lengths), time), self._rows)

    def advance(self, outputs: Tensor) -> None:
        sampler, process, step = self._sampler, self._process, self._step
        gamma_t, gamma_s = (float(cosine_schedule(self._time(at))) for at in (step, step + 1 + sampler.difference))
        self._step += 1
        logits = self._sheet.tempered(process.logits(outputs, self._state, gamma_t))
        forbidden = self._sheet.forbidden(
            logits, self._open, self.draft, gently=True, is_last=self._step == sampler.steps
        )
        if forbidden is not None:
            logits = logits.masked_fill_(forbidden, -torch.inf)
        self._estimate, self.draft[self._open] = process.estimate(outputs, logits), logits.argmax(1).cpu().numpy()
        if isinstance(sampler, DDPM):
            mean, variance = posterior(self._state, self._estimate, gamma_t, gamma_s)
            variance = variance if sampler.variance == "small" else 1 - gamma_t / gamma_s
            self._state = mean + math.sqrt(variance) * self._noise()
        else:
            self._state = ddim_step(self._state, self._estimate, gamma_t, gamma_s)

    def _time(self, step: float) -> float:
        return max(0.0, 1 - step / self._sampler.steps)

    def _noise(self) -> Tensor:
        return self._batch.normal(self._process.codes.shape[1])[self._rows]
