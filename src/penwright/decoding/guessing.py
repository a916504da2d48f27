"""A single line of tokens, several to each reading of the weights.

A rough copy of the model guesses the next few tokens, and the model checks them all in one pass (Leviathan et al.
2023). Guess and choice come from the same rule on the same random numbers, so they nearly always agree, and the text is
the very one that a token at a time would give.
"""

from collections.abc import Callable

import numpy as np

from penwright.decoding.tree import Hypothesis, Tree
from penwright.engine.frontier import Floats

type Chooser = Callable[[Floats, np.random.Generator], int | np.integer]

_GUESSES = 7
_PLAIN_START = 4
"""Many a reply ends this soon, however long it was allowed to be."""


async def follow(tree: Tree, choose: Chooser, random: np.random.Generator, *, may_guess: bool) -> Hypothesis:
    """Filters also see the guesses that turn out wrong, so `may_guess` is for those that keep no state."""
    hypothesis = tree.root
    while not hypothesis.stop_reason:
        line, left = [hypothesis], tree.rules.max_new_tokens - len(hypothesis.tokens)
        if may_guess and len(hypothesis.tokens) >= _PLAIN_START and (guesser := tree.guesser(left)):
            state = random.bit_generator.state
            await _guess(guesser, line, min(_GUESSES, left - 1), choose, random)
            random.bit_generator.state = state
        for guess, logits in zip(line, await tree.raw_logits(line), strict=True):
            if guess.tokens != hypothesis.tokens:
                break
            if not tree.filter_leaves_a_token(hypothesis, logits):
                raise tree.dead_end(hypothesis)
            hypothesis = tree.child(hypothesis, choose(logits, random))
        tree.commit(hypothesis)
    return hypothesis


async def _guess(
    guesser: Tree, line: list[Hypothesis], most: int, choose: Chooser, random: np.random.Generator
) -> None:
    for _ in range(most):
        [logits] = await guesser.raw_logits(line[-1:])
        if not guesser.filter_leaves_a_token(line[-1], logits):
            return
        if (guess := guesser.child(line[-1], choose(logits, random))).stop_reason:
            return
        line.append(guess)
