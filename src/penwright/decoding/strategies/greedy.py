"""Greedy decoding."""

from collections.abc import Sequence

import numpy as np

from penwright.decoding.strategy import Strategy, register
from penwright.decoding.tree import Hypothesis, Tree


@register
class Greedy(Strategy):
    """Always take the most probable token."""

    name = "greedy"

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        hypothesis = tree.root
        while not hypothesis.stop_reason:
            [logits] = await tree.logits([hypothesis])
            hypothesis = tree.child(hypothesis, logits.argmax())
            tree.commit(hypothesis)
        return [hypothesis]
