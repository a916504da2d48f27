"""Analog Bits (Chen et al. 2022): Gaussian diffusion on the binary digits of each token's id."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penwright.diffusion.batch import Batch
from penwright.diffusion.continuous import Continuous
from penwright.diffusion.denoiser import Denoiser, Ports
from penwright.diffusion.process import Lesson
from penwright.diffusion.samplers import DDIM, Sampler
from penwright.engine.frontier import Integers

_SHARPNESS = 4.0
"""Turns the agreement of estimated bits with a code into a logit. Only rules and filters depend on it."""


class Bits(Continuous):
    def __init__(self, size: int, scale: float, output: str, self_conditioning: bool, stagger: bool) -> None:
        super().__init__()
        self.stagger = stagger
        bits = max(1, (size - 1).bit_length())
        self.register_buffer("codes", scale * (2.0 * (torch.arange(size)[:, None] >> torch.arange(bits) & 1) - 1))
        self.scale, self.is_softmax, self.self_conditioning = scale, output == "softmax", self_conditioning
        outputs = size if self.is_softmax else bits
        self.ports = Ports(outputs, floats=bits * (1 + self_conditioning), outputs_are_logits=self.is_softmax)

    def teach(
        self, denoiser: Denoiser, tokens: Integers, batch: Batch, shares: np.ndarray, steps: int | None = None
    ) -> Lesson:
        labels = batch.tensor(tokens)
        features, state, gamma = self.read(denoiser, self.codes[labels], batch, self.times(shares, batch))

        def terms(outputs: Tensor, which: slice) -> tuple[Tensor, Tensor]:
            if self.is_softmax:
                logits = self.logits(outputs, state[which], gamma[which])
                loss = functional.cross_entropy(logits, labels[which], reduction="none")
            else:
                loss = (outputs - self.codes[labels[which]]).square().mean(1)
            return loss, torch.zeros_like(loss)

        return Lesson(features, np.arange(len(tokens)), terms)

    def gamma(self, time: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.cos(math.pi / 2 * (time + 0.0002) / 1.00025) ** 2)

    def rounded(self, vectors: Tensor) -> Tensor:
        return vectors.clamp(-self.scale, self.scale) @ self.codes.T * (_SHARPNESS / self.scale**2)

    def estimate(self, outputs: Tensor, logits: Tensor) -> Tensor:
        return super().estimate(outputs, logits).clamp(-self.scale, self.scale)

    def usual_sampler(self, tokens_per_word: float, *, infilling: bool, captioning: bool) -> Sampler:
        return DDIM(steps=10, difference=4) if captioning else DDIM(difference=1)
