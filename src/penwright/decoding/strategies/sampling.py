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
_BLOCK = 512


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
            chances *= chances >= _nucleus_floor(chances, self.top_p)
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


def _nucleus_floor(chances: Floats, mass: float) -> np.float32:
    """Sorting values alone is vectorised, and far cheaper than ranking tokens."""
    ascending = np.sort(chances)
    return np.float32(ascending[_passing(ascending, 1 - mass, "right")])


def _passing(chances: Floats, share: float, side: Literal["left", "right"]) -> int:
    """Where the running sum passes this share of the whole. Summing in blocks spares most of the running sum."""
    blocks = np.add.reduceat(chances, np.arange(0, len(chances), _BLOCK)).cumsum(dtype=np.float64)
    goal = share * blocks[-1]
    block = int(blocks[:-1].searchsorted(goal, side))
    members = chances[block * _BLOCK : (block + 1) * _BLOCK][:-1].cumsum(dtype=np.float64)
    return block * _BLOCK + int(members.searchsorted(goal - (blocks[block - 1] if block else 0), side))


def _surprisals(chances: Floats) -> tuple[Floats, float]:
    """Each token's negative log-probability, and their expectation: the entropy."""
    probabilities = chances / chances.sum()
    surprisals = -np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
    return surprisals, float((probabilities * surprisals).sum())


def _keep_typical(chances: Floats, mass: float) -> None:
    surprisals, entropy = _surprisals(chances)
    distances = np.abs(surprisals - entropy)
    # Floats that are not negative sort as their bits do, so each chance rides along below its distance.
    pairs = np.sort(distances.view(np.uint32).astype(np.uint64) << 32 | chances.view(np.uint32))
    last = _passing(pairs.astype(np.uint32).view(np.float32), mass, "left")
    chances *= distances.view(np.uint32) <= np.uint32(pairs[last] >> 32)


def _keep_probable(chances: Floats, probability: float) -> None:
    chances *= chances >= min(probability * chances.sum(), chances.max())
