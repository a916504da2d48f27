"""Greedy decoding."""

from collections.abc import Sequence

import numpy as np

from penwright.decoding.guessing import follow
from penwright.decoding.strategy import Strategy, register
from penwright.decoding.tree import Hypothesis, Tree


@register
class Greedy(Strategy):
    """Always take the most probable token."""

    name = "greedy"

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        return [await follow(tree, lambda logits, _: logits.argmax(), randoms[0], may_guess=not self.filters)]
