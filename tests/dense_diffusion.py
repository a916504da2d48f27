"""D3PM from explicit matrices, straight from the paper's definitions, and small diffusion models to hold against it."""

import itertools

import numpy as np
import scipy.linalg
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from penwright.diffusion import kernels
from penwright.diffusion.lengths import Lengths
from penwright.diffusion.system import Blueprint, Diffusion
from penwright.diffusion.vocabulary import Vocabulary

KERNELS = ("uniform", "gaussian", "reflected", "graph", "clusters")


def kernel_and_steps(name, size, timesteps):
    """One of ours, and its matrices Q_1 to Q_T."""
    random, eye, everywhere = np.random.default_rng(1), np.eye(size), np.full((size, size), 1 / size)
    if name == "uniform":
        f = np.cos(np.pi / 2 * (np.arange(timesteps + 1) / timesteps + 0.008) / 1.008)
        betas = np.minimum(1 - f[1:] / f[:-1], 0.999)
        return kernels.Uniform(size, timesteps), [(1 - beta) * eye + beta * everywhere for beta in betas]
    if name in ("gaussian", "reflected"):
        kernel = (kernels.Gaussian if name == "gaussian" else kernels.ReflectedWalk)(size, timesteps)
        kernel.order.copy_(torch.from_numpy(order := random.permutation(size)))
        apart = np.abs(np.subtract.outer(np.argsort(order), np.argsort(order)))
        betas = np.linspace(1e-4, 0.02, timesteps) * 1000 / timesteps
        if name == "gaussian":
            return kernel, [_gaussian(apart, beta) for beta in betas]
        rates, spans = (size - 1) ** 2 / 16 * _rates(apart == 1) + 1e-3 * (everywhere - eye), betas
    else:
        spans = np.geomspace(0.01, 5, timesteps)
        if name == "graph":
            kernel, links = kernels.Graph(size, timesteps, 2), np.zeros((size, size))
            for token in range(size):
                near = random.permutation(np.delete(np.arange(size), token))[:2]
                kernel.neighbours[token], links[near, token] = torch.from_numpy(near), 1
            rates = _rates((links + links.T) / 4) + 1e-3 * (everywhere - eye)
        else:
            kernel = kernels.Clusters(size, timesteps)
            kernel.clusters.copy_(torch.from_numpy(labels := np.arange(size) % 2 * 2))
            together = np.equal.outer(labels, labels)
            rates = 9 * (together / together.sum(1) - eye) + everywhere - eye
        kernel.clock[1:] = torch.from_numpy(spans.cumsum())
    return kernel, [scipy.linalg.expm(span * rates) for span in spans]


def absorbing_steps(size, timesteps):
    """The mask is the last of size + 1 tokens."""
    to_mask = np.zeros((size + 1, size + 1))
    to_mask[:, -1] = 1
    return [(1 - beta) * np.eye(size + 1) + beta * to_mask for beta in 1 / np.arange(timesteps, 0, -1)]


def between(steps, s, t):
    return np.linalg.multi_dot([np.eye(len(steps[0])), np.eye(len(steps[0])), *steps[s:t]])


def reverse(steps, guess, noised, s, t):
    """p(x_s | x_t). With a one-hot guess it is the true posterior."""
    weights = guess @ between(steps, 0, s) * between(steps, s, t)[:, noised]
    return weights / weights.sum()


def divergence(p, q):
    return float(np.sum(p[p > 0] * np.log(p[p > 0] / q[p > 0])))


def untrained(process, options, size=3, length=2):
    """A random network on the words a, b and so on, for texts of one length."""
    tokenizer = Tokenizer(models.WordLevel({f" {chr(97 + token)}": token for token in range(size)}, " a"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Split(Regex(r" \w"), "isolated"), decoders.Fuse()
    lengths = Lengths([0] * (length - 1) + [10**9], 1.0, 0.0)
    torch.manual_seed(0)
    diffusion = Diffusion(Blueprint(process, options, {"width": 64, "layers": 1}, lengths), Vocabulary(tokenizer))
    torch.nn.init.normal_(diffusion.denoiser.head.weight, std=0.15)
    return diffusion.eval()


class Enumerated:
    """A model of two tokens in a row, as one Markov chain over all pairs."""

    def __init__(self, diffusion, steps):
        self._diffusion, self._steps, self._size = diffusion, steps, diffusion.vocabulary.size
        self._is_absorbing = len(steps[0]) > self._size
        self.states = list(itertools.product(range(len(steps[0])), repeat=2))
        self.texts = list(itertools.product(range(self._size), repeat=2))
        one = np.eye(len(steps[0]))[-1] if self._is_absorbing else np.full(self._size, 1 / self._size)
        self._prior = np.kron(one, one)
        self._reverse = {t: [self._model(state, t) for state in self.states] for t in range(1, len(steps) + 1)}

    def likelihoods(self):
        chances = self._prior
        for t in range(len(self._steps), 0, -1):
            chances = chances @ np.array([np.kron(*both) for both in self._reverse[t]])
        return np.array([chances[self.states.index(text)] for text in self.texts])

    def bound(self, text):
        steps, total = self._steps, 0
        for t in range(1, len(steps) + 1):
            reach = np.kron(*between(steps, 0, t)[list(text)])
            for state, chance, both in zip(self.states, reach, self._reverse[t], strict=True):
                for clean, noised, model in zip(text, state, both, strict=True) if chance else ():
                    total += chance * divergence(reverse(steps, np.eye(len(model))[clean], noised, t - 1, t), model)
        return total + divergence(reach, self._prior)

    @torch.no_grad()
    def _model(self, state, t):
        denoiser, batch = self._diffusion.denoiser, self._diffusion.batch([state], [None])
        logits = denoiser.head(denoiser(torch.tensor(state), batch, np.array([t / len(self._steps)])))
        guesses = np.pad(logits.double().softmax(1).numpy(), ((0, 0), (0, int(self._is_absorbing))))
        return [
            np.eye(len(guess))[noised]
            if self._is_absorbing and noised < self._size
            else reverse(self._steps, guess, noised, t - 1, t)
            for guess, noised in zip(guesses, state, strict=True)
        ]


def _gaussian(apart, beta):
    size = len(apart)
    total = sum(np.exp(-4 * n**2 / ((size - 1) ** 2 * beta)) for n in range(1 - size, size))
    step = np.where(apart > 0, np.exp(-4 * apart**2 / ((size - 1) ** 2 * beta)) / total, 0)
    return step + np.diag(1 - step.sum(1))


def _rates(links):
    return links - np.diag(links.sum(1))
