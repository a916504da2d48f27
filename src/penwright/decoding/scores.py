"""The arithmetic that strategies share, arranged to cost little beside a forward pass."""

import numpy as np

from penwright.engine.frontier import Floats, Integers

_BLOCK = 256


def top(scores: Floats, count: int) -> Integers:
    """Indices of the `count` highest scores, best first and lowest index first among equals. Never a banned one."""
    groups = max(2 * _BLOCK, 4 * count)
    floor = np.finfo(scores.dtype).min
    if len(scores) >= 2 * groups:
        # At least `count` scores reach the count-th highest group maximum, and few others do.
        maxima = scores[: len(scores) // groups * groups].reshape(-1, groups).max(axis=0)
        floor = max(floor, np.partition(maxima, -count)[-count])
    candidates = (scores >= floor).nonzero()[0]
    return candidates[np.argsort(-scores[candidates], kind="stable")[:count]]


def weights(scores: Floats, temperature: float = 1.0) -> Floats:
    """The softmax, not yet normalised: the best token weighs 1."""
    shifted: Floats = scores - scores.max()
    if temperature != 1:
        with np.errstate(over="ignore"):
            shifted /= np.float32(max(temperature, 1e-30))
    return np.exp(shifted, out=shifted)


def log_softmax(logits: Floats) -> Floats:
    import torch

    return torch.from_numpy(logits).log_softmax(dim=-1).numpy()


def unit_rows(states: Floats) -> Floats:
    lengths: Floats = np.linalg.norm(states, axis=1, keepdims=True)
    unit: Floats = states / lengths.clip(min=1e-12)
    return unit


def standardised(states: Floats, calibration: tuple[Floats, Floats]) -> Floats:
    mean, deviation = calibration
    return (states - mean) / deviation


def inner_products(rows: Floats, others: Floats) -> Floats:
    """[rows, others]. NumPy's own product would wake a second pool of threads, which spins against the model's."""
    import torch

    return (torch.from_numpy(rows) @ torch.from_numpy(others).T).numpy()


def draw(chances: Floats, random: np.random.Generator) -> int:
    """An index with probability proportional to `chances`.

    Exponential races choose a block and then a member. Unlike a point on the cumulative sum, the winner of a race
    hardly ever moves when rounding nudges the chances, so a seed gives the same text on every back end.
    """
    blocks = np.add.reduceat(chances, np.arange(0, len(chances), _BLOCK))
    first = _race(blocks, random) * _BLOCK
    return first + _race(chances[first : first + _BLOCK], random)


def _race(chances: Floats, random: np.random.Generator) -> int:
    return int((chances / random.standard_exponential(len(chances))).argmax())
