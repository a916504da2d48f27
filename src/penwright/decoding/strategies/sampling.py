"""Sampling, and the rules that cut off the unreliable tail of a distribution."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from penwright.decoding import scores
from penwright.decoding.guessing import follow
from penwright.decoding.strategy import Strategy, register
from penwright.decoding.tree import Hypothesis, Tree
from penwright.engine.frontier import Floats

Share = Annotated[float, Field(gt=0, le=1)]
_FINE_BITS = 19
"""Without these, a float32 tells sixteen steps to an octave."""


@register
class Sample(Strategy):
    """Draw each token from the model's distribution.

    The cuts apply in the order of their fields, each to what the last one left, renormalised. Every cut keeps at least
    one token, and keeps tokens that tie with the last one kept.
    """

    name = "sample"
    # Samples share their prompt's keys, but each must also skip over its siblings' slots.
    samples_per_search = 12

    temperature: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    top_k: Annotated[int, Field(ge=1)] | None = None
    """Fan et al. 2018: the k most probable tokens."""
    top_p: Share | None = None
    """Holtzman et al. 2020: the fewest most probable tokens whose mass reaches p."""
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    """Nguyen et al. 2024: tokens at least this share as probable as the best."""
    typical_p: Share | None = None
    """Meister et al. 2022: the tokens whose surprisal is nearest the entropy, up to this mass."""
    epsilon: Annotated[float, Field(ge=0, le=1)] | None = None
    """Hewitt et al. 2022: tokens at least this probable."""
    eta: Share | None = None
    """Hewitt et al. 2022: tokens at least `min(eta, sqrt(eta) * exp(-entropy))` probable."""

    @property
    def is_random(self) -> bool:
        return True

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        if len(randoms) == 1:
            return [await follow(tree, self.draw, randoms[0], may_guess=not self.filters)]
        samples = [tree.root] * len(randoms)
        while growing := [index for index, sample in enumerate(samples) if not sample.stop_reason]:
            rows = await tree.logits([samples[index] for index in growing])
            for index, logits in zip(growing, rows, strict=True):
                samples[index] = tree.child(samples[index], self.draw(logits, randoms[index]))
            tree.commit_each(samples)
        return samples

    def draw(self, logits: Floats, random: np.random.Generator) -> int:
        return scores.draw(self.chances(logits), random)

    def chances(self, logits: Floats) -> Floats:
        """The distribution that a token is drawn from, not normalised."""
        chances = scores.weights(logits, self.temperature)
        if self.top_k is not None and self.top_k < len(chances):
            chances *= logits >= logits[scores.top(logits, self.top_k)[-1]]
        if self.top_p is not None and self.top_p < 1:
            chances *= chances >= _cut(chances, chances, 1 - self.top_p, "right")
        if self.min_p:
            chances *= chances >= self.min_p
        if self.typical_p is not None and self.typical_p < 1:
            _keep_typical(chances, self.typical_p)
        if self.epsilon:
            _keep_probable(chances, self.epsilon)
        if self.eta is not None:
            entropy = _surprisals(chances)[1]
            _keep_probable(chances, min(self.eta, self.eta**0.5 * np.exp(-entropy)))
        return chances


def _cut(keys: Floats, chances: Floats, share: float, side: Literal["left", "right"]) -> np.float32:
    """The key at which the chances, summed in order of their keys, reach (left) or pass (right) a share of the whole.

    Floats that are not negative are ordered as their bits are. So the leading bits make a histogram, and only the one
    bin in which the share is reached needs sorting.
    """
    bins = (keys.view(np.int32) >> _FINE_BITS).astype(np.intp)
    masses = np.bincount(bins, chances).cumsum()
    goal = share * masses[-1]
    last = masses[:-1].searchsorted(goal, side)
    members = (bins == last).nonzero()[0]
    order = members[keys[members].argsort()]
    within = chances[order[:-1]].cumsum(dtype=np.float64).searchsorted(goal - (masses[last - 1] if last else 0), side)
    return np.float32(keys[order[within]])


def _surprisals(chances: Floats) -> tuple[Floats, float]:
    """Each token's negative log-probability, and their expectation: the entropy."""
    probabilities = chances / chances.sum()
    surprisals = -np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
    return surprisals, float((probabilities * surprisals).sum())


def _keep_typical(chances: Floats, mass: float) -> None:
    surprisals, entropy = _surprisals(chances)
    distances = np.abs(surprisals - entropy)
    chances *= distances <= _cut(distances, chances, mass, "left")


def _keep_probable(chances: Floats, probability: float) -> None:
    chances *= chances >= min(probability * chances.sum(), chances.max())
