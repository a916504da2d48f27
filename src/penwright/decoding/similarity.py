"""How well a text fits its source, by the head that sequence-level contrast trains (An et al. 2022)."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from penwright.decoding.scores import inner_products, unit_rows
from penwright.engine.frontier import Floats, Frontier, Growth

if TYPE_CHECKING:
    from penwright.engine.checkpoint import Traits

NO_HEAD = "This model has no similarity head. Train one with `penwright train cont`, or use beam search."

type Tokens = tuple[int, ...]


class Projection(NamedTuple):
    weight: Floats
    bias: Floats

    def features(self, states: Floats) -> Floats:
        """A text's vector is the direction of the sum of these over its states."""
        return (inner_products(states, self.weight) + self.bias).clip(min=0)

    def direction(self, states: Floats) -> Floats:
        return unit_rows(self.features(states).sum(axis=0, keepdims=True))[0]  # type: ignore[no-any-return]


class Frame:
    """The special tokens round a target. Every text gets the same ones, so only its content sets it apart."""

    def __init__(self, tokenizer: Any, traits: Traits) -> None:
        self._tokenizer = tokenizer
        stated = (tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id, traits.forced_first)
        self._special = {*stated, traits.start_token, *traits.end_tokens}
        sample = self._tokenize("a")
        self._opening = (traits.start_token or 0, *sample[: sample.index(self.content(sample)[0])])

    def content(self, tokens: Iterable[int]) -> Tokens:
        return tuple(int(token) for token in tokens if token not in self._special)

    def decoder_input(self, content: Tokens) -> Tokens:
        """The tokens whose states predict the content and its end."""
        return (*self._opening, *content)

    def content_of_text(self, text: str) -> Tokens:
        return self.content(self._tokenize(text.strip()))

    def of_text(self, text: str) -> Tokens:
        return self.decoder_input(self.content_of_text(text))

    def _tokenize(self, text: str) -> list[int]:
        return list(self._tokenizer(text_target=text, verbose=False)["input_ids"])


def embed(
    frontier: Frontier, projection: Projection, source: Sequence[int], inputs: Sequence[Tokens]
) -> tuple[Floats, Floats]:
    """Unit vectors of a source, and of decoder inputs that all begin with the start token."""
    [branches] = frontier.start([source])
    assert branches.source_states is not None
    sums = np.repeat(projection.features(branches.states), len(inputs), axis=0)
    rows = dict.fromkeys(range(len(inputs)), 0)
    for place in range(1, max(map(len, inputs), default=0)):
        live = [text for text in rows if place < len(inputs[text])]
        frontier.extend([Growth(branches, [rows[text] for text in live], [inputs[text][place] for text in live])])
        sums[live] += projection.features(branches.states)
        rows = {text: row for row, text in enumerate(live)}
    return projection.direction(branches.source_states), unit_rows(sums)
