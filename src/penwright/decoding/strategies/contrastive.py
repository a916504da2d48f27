"""Contrastive search, as published and on standardised hidden states."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from penwright.decoding import scores
from penwright.decoding.strategies.sampling import Sample, Share
from penwright.decoding.strategy import MAX_WIDTH, Strategy, register
from penwright.decoding.tree import Hypothesis, Tree
from penwright.engine.frontier import Floats, Integers
from penwright.errors import OptionError
from penwright.specs import modifier


@register
class Contrastive(Strategy):
    """Contrastive search (Su et al. 2022, equation 5).

    Among the k most probable tokens v, take the one that maximises

        (1 - alpha) * p(v) - alpha * max_j cos(h_v, h_j)

    where h_v is the final hidden state after feeding v, and j runs over the prompt and the text so far.
    """

    name = "contrastive"

    k: Annotated[int, Field(ge=1, le=MAX_WIDTH)] = 8
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.6
    sample_first: Annotated[int, Field(ge=0)] = modifier(0)
    """Draw this many tokens by nucleus sampling first, so that one prompt can have many results."""
    sample_top_p: Share = modifier(0.95)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sample_first and self.sample_top_p != 0.95:
            raise OptionError("sample_top_p applies only together with sample_first")

    @property
    def is_random(self) -> bool:
        return self.sample_first > 0

    def rows(self, samples: int) -> int:
        return self.k

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        nucleus = Sample(top_p=self.sample_top_p)
        context = _Context(self._directions(tree, await tree.prompt_states()))
        hypothesis = tree.root
        while not hypothesis.stop_reason:
            [logits] = await tree.logits([hypothesis])
            confidence = scores.weights(logits)
            confidence /= confidence.sum()
            if len(hypothesis.tokens) < self.sample_first:
                tokens = np.array([nucleus.draw(logits, randoms[0])])
            else:
                tokens = self._candidates(tree, scores.top(logits, self.k), confidence)
            candidates = [tree.child(hypothesis, token) for token in tokens]
            directions = self._directions(tree, await tree.states(candidates))
            penalty = self._penalty(context.closest(directions))
            winner = ((1 - self.alpha) * confidence[tokens] - self.alpha * penalty).argmax()
            hypothesis = tree.weighed(candidates[winner], tokens, confidence[tokens], penalty)
            context.add(directions[winner])
            tree.commit(hypothesis)
        return [hypothesis]

    def _candidates(self, tree: Tree, likeliest: Integers, confidence: Floats) -> Integers:
        return likeliest

    def _penalty(self, similarity: Floats) -> Floats:
        return similarity

    def _directions(self, tree: Tree, states: Floats) -> Floats:
        return scores.unit_rows(states)


@register
class Calibrated(Contrastive):
    """Contrastive search that works on anisotropic models, with no training.

    In a model such as GPT-2 a few large dimensions make every cosine nearly 1, so the penalty tells no candidates
    apart. Here each dimension is first standardised with statistics of the model, never of the batch.
    """

    name = "calibrated"

    tolerance: Annotated[float, Field(ge=0, lt=1)] = modifier(0.0)
    """Similarity up to this is free, and the rest is stretched to run from 0 to 1. Penalising all of it would push
    the text away from its own topic."""
    min_p: Annotated[float, Field(ge=0, le=1)] = modifier(0.0)
    """A candidate must be at least this share as probable as the best, however novel it is."""
    end_p: Annotated[float, Field(ge=0, le=1)] = modifier(0.0)
    """An end token resembles nothing before it, so it would win on novelty. It is taken only when it is the most
    probable token, and at least this probable."""

    def _candidates(self, tree: Tree, likeliest: Integers, confidence: Floats) -> Integers:
        others: Integers = likeliest[[token not in tree.rules.end_tokens for token in likeliest.tolist()]]
        if not len(others) or (others[0] != likeliest[0] and confidence[likeliest[0]] >= self.end_p):
            return likeliest[:1]
        return others[: np.count_nonzero(confidence[others] >= self.min_p * confidence[others[0]])]

    def _penalty(self, similarity: Floats) -> Floats:
        excess: Floats = np.maximum(similarity - self.tolerance, 0)
        return excess / np.float32(1 - self.tolerance)

    def _directions(self, tree: Tree, states: Floats) -> Floats:
        return scores.unit_rows(scores.standardised(states, tree.host.calibration()))


class _Context:
    """The unit hidden states of the text so far."""

    def __init__(self, directions: Floats) -> None:
        self._rows, self._count = directions, len(directions)

    def add(self, direction: Floats) -> None:
        if self._count == len(self._rows):
            self._rows = np.pad(self._rows, ((0, max(64, self._count // 2)), (0, 0)))
        self._rows[self._count] = direction
        self._count += 1

    def closest(self, directions: Floats) -> Floats:
        similarity: Floats = scores.inner_products(directions, self._rows[: self._count]).max(axis=1)
        return similarity
