"""Gaussian diffusion on vectors, whatever they stand for: x_t = sqrt(gamma) x_0 + sqrt(1 - gamma) noise."""

import math

from torch import Tensor


def noised(clean: Tensor, gamma: Tensor, noise: Tensor) -> Tensor:
    return gamma.sqrt() * clean + (1 - gamma).sqrt() * noise


def ddim_step(state: Tensor, estimate: Tensor, gamma_t: float, gamma_s: float) -> Tensor:
    noise = (state - math.sqrt(gamma_t) * estimate) / math.sqrt(1 - gamma_t)
    return math.sqrt(gamma_s) * estimate + math.sqrt(1 - gamma_s) * noise


def posterior(state: Tensor, estimate: Tensor, gamma_t: float, gamma_s: float) -> tuple[Tensor, float]:
    """The mean and variance of q(x_s | x_t, x_0), with the estimate for x_0."""
    alpha = gamma_t / gamma_s
    mean = (math.sqrt(gamma_s) * (1 - alpha) * estimate + math.sqrt(alpha) * (1 - gamma_s) * state) / (1 - gamma_t)
    return mean, (1 - alpha) * (1 - gamma_s) / (1 - gamma_t)
