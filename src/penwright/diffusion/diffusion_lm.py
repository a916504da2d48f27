"""Diffusion-LM (Li et al. 2022): Gaussian diffusion on embeddings that are learnt end to end."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from penwright.diffusion.batch import Batch
from penwright.diffusion.continuous import Continuous
from penwright.diffusion.denoiser import Denoiser, Ports
from penwright.diffusion.process import Lesson
from penwright.diffusion.samplers import DDPM, Sampler
from penwright.engine.frontier import Integers


class Embedded(Continuous):
    memory = 0

    def __init__(
        self,
        size: int,
        dimensions: int,
        timesteps: int,
        anchor: float,
        self_conditioning: bool,
        stagger: bool,
        output: str,
    ) -> None:
        super().__init__()
        self.rounding = nn.Linear(dimensions, size)
        """Its weights are the embeddings."""
        nn.init.normal_(self.rounding.weight)
        self._anchor, self.self_conditioning, self.stagger = anchor, self_conditioning, stagger
        outputs, floats = size if output == "softmax" else dimensions, dimensions * (1 + self_conditioning)
        self.ports = Ports(outputs, floats=floats, outputs_are_logits=output == "softmax")
        # The sqrt schedule ends below 0, so its steps are capped, as in the authors' code.
        kept = 1 - np.sqrt(np.arange(timesteps + 1) / timesteps + 1e-4)
        self._gammas = np.append(1, np.maximum(kept[1:] / kept[:-1], 0.001).cumprod())

    @property
    def codes(self) -> Tensor:  # type: ignore[override]
        """Under a softmax they are held to one length, or they would outgrow the noise (Dieleman et al. 2022)."""
        weight = self.rounding.weight
        return functional.normalize(weight) * weight.shape[1] ** 0.5 if self.ports.outputs_are_logits else weight

    def teach(
        self, denoiser: Denoiser, tokens: Integers, batch: Batch, shares: np.ndarray, steps: int | None = None
    ) -> Lesson:
        """Equation 2 of the paper, with a network that predicts x_0."""
        labels, picked = batch.tensor(tokens), self._steps(self.times(shares, batch))
        embedded = functional.embedding(labels, self.codes)
        clean = embedded + math.sqrt(1 - self._gammas[1]) * batch.normal(embedded.shape[1])
        target = torch.where(batch.tensor(picked[:, None] == 1), embedded, clean)
        features, state, gamma = self.read(denoiser, clean, batch, picked / (len(self._gammas) - 1))

        def terms(outputs: Tensor, which: slice) -> tuple[Tensor, Tensor]:
            logits = self.logits(outputs, state[which], gamma[which])
            main = (self.estimate(outputs, logits) - target[which]).square().mean(1)
            if self._anchor:
                main = main + self._anchor * functional.cross_entropy(logits, labels[which], reduction="none")
            # Only the rounding of x_0 keeps the embeddings from collapsing to a point.
            rounding = functional.cross_entropy(self.rounded(clean[which]), labels[which], reduction="none")
            return main, rounding + self._gammas[-1] * clean[which].square().mean(1)

        return Lesson(features, np.arange(len(tokens)), terms)

    def gamma(self, time: np.ndarray | float) -> np.ndarray:
        return np.asarray(self._gammas[self._steps(time)])

    def usual_sampler(self, tokens_per_word: float, *, infilling: bool, captioning: bool) -> Sampler:
        if not self.ports.outputs_are_logits:
            return DDPM(steps=200, variance="small")
        return DDPM(steps=48, variance="small", pace=1.7, release=0.3, clamp=0.8, min_p=0.15)

    def rounded(self, vectors: Tensor) -> Tensor:
        with torch.autocast(vectors.device.type, enabled=False):
            return functional.linear(vectors.float(), self.codes, self.rounding.bias)

    def _steps(self, time: np.ndarray | float) -> Integers:
        """Rounding must not push a time that lies on the grid up to the next step."""
        return np.asarray(np.ceil(np.round(time * (len(self._gammas) - 1), 6)), np.int64)
