"""The statistics that standardise a model's hidden states, taken from one pass over a fixed text.

A fixed text needs no corpus and no cache, and gives the same statistics on every run. The dimensions that distort
cosines are large on any text, so a short one is enough; it mixes genres and scripts so as to favour none.
"""

from collections.abc import Callable, Sequence

import numpy as np

from penwright.engine.frontier import Floats, Frontier, Growth

PASSAGES = (
    "The river rises in the northern hills and flows for about 240 kilometres before it reaches the sea. "
    "In 1874, a bridge was built near its mouth, and the town (then a small port) doubled in size.",
    '"I don\'t think we should wait," she said. He looked at her, shrugged, and went back into the kitchen.\n\n'
    "Why had nobody told them? It was already too late to call.",
    "Officials said on Tuesday that prices had fallen by 3.5 percent, although many economists expect the "
    "government to announce new measures next year.",
    "To make the sauce, heat two spoons of oil, add garlic and stir gently until golden. You can also use butter!",
    "Cells store energy in several ways: their proteins, which depend on temperature, control how quickly "
    "each reaction occurs.",
    "def mean(values):\n    return sum(values) / len(values)",
    "Wir fahren morgen nach Hause. La ville est très calme. 今天很冷。",
)


def measure(
    frontier: Frontier, encode: Callable[[str], Sequence[int]], window: int, *, seq2seq: bool
) -> tuple[Floats, Floats]:
    """The mean and the deviation of each dimension. A text's first state is unlike all others, and is left out."""
    texts = [encode(passage)[: window - 1] for passage in PASSAGES]
    started = frontier.start(texts)
    states = [branches.prompt_states[1:] for branches in started]
    if seq2seq:
        # The decoder is shown each source again, as if it were copying it.
        for position in range(max(map(len, texts))):
            pairs = zip(started, texts, strict=True)
            growths = [Growth(branches, [0], [text[position]]) for branches, text in pairs if position < len(text)]
            frontier.extend(growths)
            states += [growth.branches.states for growth in growths]
    pooled = np.concatenate(states)
    return pooled.mean(axis=0), pooled.std(axis=0) + np.float32(1e-6)
