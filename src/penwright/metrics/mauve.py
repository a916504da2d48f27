"""MAUVE (Pillutla et al. 2021) from features: quantise two sets together, then compare their histograms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from penwright.errors import InputError, OptionError
from penwright.metrics.clustering import lloyd
from penwright.metrics.estimates import RESAMPLES, Estimate, Floats, resamples
from penwright.metrics.metric import UndefinedScoreError

MIN_TEXTS = 50

_EXPLAINED_VARIANCE = 0.9
_RESTARTS = 5
_MAX_ITERATIONS = 500
_MIXTURES = np.linspace(1e-6, 1 - 1e-6, 25)

type Points = NDArray[np.float32]
type Labels = NDArray[np.intp]


@dataclass(frozen=True, kw_only=True, eq=False)
class MauveEstimate(Estimate):
    by_seed: tuple[float, ...]


def mauve(
    generated: ArrayLike, human: ArrayLike, *, seeds: int = 5, scaling: float = 5.0, signature: str = "mauve"
) -> MauveEstimate:
    """The mean over k-means seeds, for two arrays of [texts, features].

    The interval covers both the seed and the sample: replicates take turns among the seeds, and resample
    the texts within that seed's clusters.
    """
    if seeds < 1 or scaling <= 0:
        raise OptionError(f"mauve needs seeds and scaling above zero, not {seeds} and {scaling}.")
    ours, theirs = np.asarray(generated, np.float64), np.asarray(human, np.float64)
    require_enough(texts := min(len(ours), len(theirs)))
    if ours.ndim != 2 or ours.shape[1:] != theirs.shape[1:]:
        raise InputError(f"mauve needs two arrays of [texts, features], not {ours.shape} and {theirs.shape}.")

    points, clusters = _principal_components(np.vstack([ours, theirs])), round(texts / 10)
    labels = [np.split(_k_means(points, clusters, seed), [len(ours)]) for seed in range(seeds)]

    def area(seed: int, *draws: Labels | None) -> float:
        p, q = (np.bincount(side, weights, clusters) for side, weights in zip(labels[seed], draws, strict=True))
        return divergence_area(p / p.sum(), q / q.sum(), scaling)

    by_seed = np.array([area(seed, None, None) for seed in range(seeds)])
    turns = np.arange(RESAMPLES) % seeds
    replicates = np.array(list(map(area, turns.tolist(), resamples(len(ours)), resamples(len(theirs)), strict=True)))
    # Resampling makes any two histograms less alike, so only the spread of the replicates is kept.
    for seed in np.unique(turns):
        replicates[turns == seed] += by_seed[seed] - replicates[turns == seed].mean()
    return MauveEstimate(
        value=float(by_seed.mean()),
        replicates=replicates,
        examples=texts,
        bounds=(0.0, 1.0),
        signature=signature,
        notes=f"scored={len(ours)}+{len(theirs)}|clusters={clusters}|over_seeds={by_seed.min():.3f}-{by_seed.max():.3f}",
        by_seed=tuple(by_seed.tolist()),
    )


def require_enough(texts: int) -> None:
    if texts < MIN_TEXTS:
        raise UndefinedScoreError(f"mauve needs {MIN_TEXTS} texts a side, and is best with thousands, but has {texts}.")


def divergence_area(p: ArrayLike, q: ArrayLike, scaling: float = 5.0) -> float:
    """The area under (exp(-c KL(q || r)), exp(-c KL(p || r))) as the mixture r moves from q to p."""
    p, q = np.asarray(p, np.float64), np.asarray(q, np.float64)
    mixtures = np.outer(_MIXTURES, p) + np.outer(1 - _MIXTURES, q)

    def closeness(side: Floats) -> Floats:
        held = side > 0
        divergence: Floats = np.log(side[held] / mixtures[:, held]) @ side[held]
        return np.exp(-scaling * divergence)

    return min(1.0, -float(np.trapezoid([0, *closeness(p), 1], [1, *closeness(q), 0])))


def _principal_components(features: Floats) -> Points:
    norms = np.linalg.norm(features, axis=1, keepdims=True)
    if not (np.isfinite(norms).all() and norms.all()):
        raise InputError("mauve was given features that are zero, infinite or NaN.")
    centred = features / norms
    centred -= centred.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    kept = np.argmax(np.cumsum(variances[::-1]) >= _EXPLAINED_VARIANCE * variances.sum()) + 1
    return np.asarray(centred @ axes[:, -kept:], np.float32)


def _k_means(points: Points, clusters: int, seed: int) -> Labels:
    """The best of several runs. They start from random points, as published scores do; k-means++ would shift them."""
    random = np.random.default_rng(seed)
    runs = [lloyd(points, random.choice(points, clusters, replace=False), _MAX_ITERATIONS) for _ in range(_RESTARTS)]
    return max(runs, key=lambda run: run[0])[1]
