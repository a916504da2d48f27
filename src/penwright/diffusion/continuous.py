"""The processes that give each token a vector and add Gaussian noise to it."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from penwright.diffusion.batch import Batch
from penwright.diffusion.canvas import OPEN
from penwright.diffusion.denoiser import Denoiser
from penwright.diffusion.gaussian import ddim_step, noised, posterior
from penwright.diffusion.process import Chain, Process, Query
from penwright.diffusion.samplers import DDIM, DDPM, Sampler
from penwright.diffusion.sheet import Guide, Sheet
from penwright.engine.teaching.head import chunks

_STAGGERED = 0.75


class Continuous(Process):
    samplers = (DDIM, DDPM)
    has_bound = False
    codes: Tensor
    """[size, any]: each token's vector."""
    scale = 1.0
    """The usual size of their entries."""
    self_conditioning: bool
    stagger: bool

    @abstractmethod
    def gamma(self, time: np.ndarray | float) -> np.ndarray:
        """The share of the variance that is still signal."""

    @abstractmethod
    def rounded(self, vectors: Tensor) -> Tensor:
        """[rows, size]: logits, where the head gives x_0 itself."""

    def logits(self, outputs: Tensor, state: Tensor, gamma: Tensor | float) -> Tensor:
        """[rows, size], from the head's outputs. In float32, as bfloat16 would keep little of their differences.

        A softmax gets the exact likelihood of each code added, so the network need not learn to read codes back. Its
        codes are all of one length.
        """
        with torch.autocast(outputs.device.type, enabled=False):
            if not self.ports.outputs_are_logits:
                return self.rounded(outputs.float())
            return torch.addmm(outputs.float(), state * (gamma**0.5 / (1 - gamma + 1e-5)), self.codes.T)

    def estimate(self, outputs: Tensor, logits: Tensor) -> Tensor:
        """Of x_0."""
        return (logits.softmax(1) @ self.codes).float() if self.ports.outputs_are_logits else outputs

    def inputs(self, state: Tensor, earlier: Tensor) -> Tensor:
        return torch.cat([state, earlier / self.scale], 1) if self.self_conditioning else state

    def times(self, shares: np.ndarray, batch: Batch) -> np.ndarray:
        """[tokens]. When staggered, most training texts have a time for each token.

        With one time, a token is either plain already or among neighbours as obscure as itself, and teaches little.
        """
        times: np.ndarray = shares[batch.owners]
        if not (self.stagger and self.training):
            return times
        own = np.clip(times / 2 + 0.25 + 0.9 * (batch.uniform() - 0.5), 1e-4, 1)
        return np.where(np.array([one.random() < _STAGGERED for one in batch.randoms])[batch.owners], own, times)

    def read(self, denoiser: Denoiser, clean: Tensor, batch: Batch, times: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """The denoiser's features for a noised state, that state, and its gamma.

        Under self-conditioning (Chen et al. 2022), half the texts come with a first estimate that has no gradient.
        """
        gamma = batch.tensor(self.gamma(times)[:, None]).float()
        state = noised(clean, gamma, batch.normal(clean.shape[1]))
        earlier = torch.zeros_like(state)
        if self.self_conditioning and len(half := np.flatnonzero([one.random() < 0.5 for one in batch.randoms])):
            some, places = batch.select(half)
            rows = batch.tensor(places)
            with torch.no_grad():
                features = denoiser(self.inputs(state[rows], earlier[rows]), some, times[places])
                for run in chunks(features, len(self.codes)):
                    outputs = denoiser.head(features[run]).float()
                    logits = self.logits(outputs, state[rows[run]], gamma[rows[run]])
                    earlier[rows[run]] = self.estimate(outputs, logits)
            # Autocast would go on using the weights that it narrowed without their gradients.
            torch.clear_autocast_cache()
        return denoiser(self.inputs(state, earlier), batch, times), state, gamma

    def chain(self, sheet: Sheet, sampler: Sampler) -> Chain:
        assert isinstance(sampler, DDIM)
        return _Annealing(sheet, self, sampler)


class _Annealing(Chain):
    def __init__(self, sheet: Sheet, process: Continuous, sampler: DDIM) -> None:
        self._sheet, self._batch, self._process, self._sampler, self._step = sheet, sheet.batch, process, sampler, 0
        self._open = np.flatnonzero(sheet.given == OPEN)
        self._rows, self.draft = self._batch.tensor(self._open), sheet.given.copy()
        self._given = process.codes.detach()[self._batch.tensor(np.maximum(sheet.given, 0))]
        self._state = self._noise()
        self._estimate = torch.zeros_like(self._state)

    def query(self) -> Query | None:
        if self._step == self._sampler.steps:
            return None
        process, times = self._process, np.full(len(self._batch.lengths), time := self._time(self._step))
        if process.stagger and len(self._open) < len(self.draft):
            given, times = self._given, np.where(self._sheet.given == OPEN, time, 0)
        else:
            # Given tokens are their codes at this time's scale, without the noise that would only hide them.
            given = self._given * math.sqrt(process.gamma(time))
        state, earlier = (
            given.index_copy(0, self._rows, self._state),
            self._given.index_copy(0, self._rows, self._estimate),
        )
        return Query(process.inputs(state, earlier), self._batch, times, self._rows)

    def advance(self, outputs: Tensor) -> None:
        sampler, process, step = self._sampler, self._process, self._step
        gamma_t, gamma_s = (float(process.gamma(self._time(at))) for at in (step, step + 1 + sampler.difference))
        self._step += 1
        logits = self._sheet.tempered(process.logits(outputs, self._state, gamma_t), self._open)
        forbidden = self._sheet.forbidden(
            logits, self._open, self.draft, gently=True, is_last=self._step == sampler.steps
        )
        if forbidden is not None:
            logits = logits.masked_fill_(forbidden, -torch.inf)
        self.draft[self._open] = logits.argmax(1).cpu().numpy()
        self._estimate = process.estimate(outputs, logits)
        if self._time(step) <= sampler.clamp:
            distances = torch.cdist(self._estimate, process.codes).masked_fill_(logits.isneginf(), torch.inf)
            self._estimate = process.codes[distances.argmin(1)]
        mean, variance = posterior(self._state, self._estimate, gamma_t, gamma_s)
        if isinstance(sampler, DDPM):
            variance = variance if sampler.variance == "small" else 1 - gamma_t / gamma_s
            self._state = mean + math.sqrt(variance) * self._noise()
        else:
            # Without noise, half the gradient has the same effect on the marginals (Song et al. 2021).
            self._state = mean = ddim_step(self._state, self._estimate, gamma_t, gamma_s)
            variance /= 2
        if (
            self._sheet.guidance
            and variance > 0
            and (time := self._time(step + 1 + sampler.difference)) > sampler.release
        ):
            self._guide(self._sheet.guidance, mean, variance, time)

    def _guide(self, guidance: Guide, mean: Tensor, variance: float, time: float) -> None:
        """Lower -log p(control | x) / fluency + |x - mean|^2 / (2 variance) (Li et al. 2022, section 5.1)."""
        sampler = self._sampler
        given, is_guided = self._given * math.sqrt(self._process.gamma(time)), guidance.is_guided[self._rows]

        def gradient() -> Tensor:
            return guidance(given.index_copy(0, self._rows, self._state), time)[self._rows]

        if sampler.guide == "gradient":
            # The exact minimum, where the control's log-probability is taken as linear.
            self._state = self._state + variance * gradient()
            return
        squares = torch.zeros_like(mean)
        for _ in range(sampler.updates):
            ascent = (gradient() - (self._state - mean) / variance) * is_guided
            squares = ascent.square() + (squares if sampler.guide == "adagrad" else 0)
            self._state = self._state + sampler.rate * ascent / (squares.sqrt() + 1e-10)

    def _time(self, step: float) -> float:
        return max(0.0, 1 - float((step / self._sampler.steps) ** self._sampler.pace))

    def _noise(self) -> Tensor:
        return self._batch.normal(self._process.codes.shape[1])[self._rows]
