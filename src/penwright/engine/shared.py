"""The frontier on which all hypotheses of a prompt share one pool of keys and values.

A token's keys and values sit in one slot of the pool. A hypothesis is a row of distances over the slots: how many
tokens back each slot lies, or infinity for a slot of some other branch. That one matrix is the attention mask, the
sliding window and the index into a relative position bias. Nothing is copied when hypotheses fork or swap places, and
a slot that no live hypothesis can see goes to the next token.
"""

import copy
import dataclasses
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from penwright.engine.frontier import PREVIOUS, Branches, Floats, Growth, Integers, batches, split_rows

PASS_TOKENS = 512
"""Prompts are read this many tokens at a time, which bounds the activations however long they are."""


@dataclass(slots=True)
class Span:
    """The tokens that one prompt brings to a forward pass."""

    pool: Any
    tokens: Sequence[int]
    positions: Sequence[int]
    slots: Integers
    """[tokens]: where each token's keys and values go."""
    distances: Floats
    """[tokens, slots in use]: how far back each slot lies from each token; infinite where it may not look."""
    settled: int
    """No token looks past this many slots or past its own slot, whichever is further."""
    source: Any = None
    """The pool of an encoder-decoder model's cross-attention keys and values."""
    source_length: int = 0


class Network(Protocol):
    """A model that takes the tokens of all spans as the rows of one pass, and returns a row for each."""

    def new_pool(self) -> Any: ...

    def encode(self, spans: Sequence[Span]) -> Floats:
        """Run the encoder, and fill each span's `source` pool if the model has a decoder."""

    def decode(self, spans: Sequence[Span]) -> Floats: ...

    def head(self, states: Floats) -> Floats: ...


@runtime_checkable
class Roundable(Protocol):
    def rough(self, slots: int, left: int, typical: Floats) -> Network | None:
        """A network on the same pools that is nearly right and much quicker, with so many tokens behind and to go.

        `typical` are some final states, which show where rounding would do most harm."""


@dataclass(slots=True)
class _Cache:
    pool: Any
    distances: Floats
    lengths: list[int]
    source: Any
    source_length: int


class SharedFrontier:
    """`start_token` is the decoder's first input in an encoder-decoder model, and None in a causal one."""

    def __init__(self, network: Network, start_token: int | None = None) -> None:
        self.network = network
        self.start_token = start_token
        self._roundable = network if isinstance(network, Roundable) else None
        self._live = weakref.WeakSet[Branches]()

    def start(self, prompts: Sequence[Sequence[int]]) -> list[Branches]:
        caches = [_Cache(self.network.new_pool(), np.empty((1, 0), np.float32), [0], None, 0) for _ in prompts]
        sources: Sequence[Floats | None] = [None] * len(prompts)
        if self.start_token is not None:
            for cache, prompt in zip(caches, prompts, strict=True):
                cache.source, cache.source_length = self.network.new_pool(), len(prompt)
            sources = encode(self.network, prompts, [cache.source for cache in caches])
            prompts = [[self.start_token]] * len(prompts)
        spans = (span for cache, prompt in zip(caches, prompts, strict=True) for span in _read(cache, prompt))
        states = np.concatenate([self.network.decode(spans) for spans in _passes(spans)])
        parts = zip(split_rows(states, [len(prompt) for prompt in prompts]), caches, sources, strict=True)
        started = [Branches(rows[-1:], rows, cache, source) for rows, cache, source in parts]
        self._live.update(started)
        return started

    def extend(self, growths: Sequence[Growth]) -> None:
        states = self.network.decode([_grow(branches.cache, parents, tokens) for branches, parents, tokens in growths])
        for growth, rows in zip(growths, split_rows(states, [len(growth.tokens) for growth in growths]), strict=True):
            growth.branches.states = rows

    def logits(self, picks: Sequence[tuple[Branches, Sequence[int]]]) -> list[Floats]:
        states = np.concatenate([branches.states.take(rows, axis=0) for branches, rows in picks])
        return split_rows(self.network.head(states), [len(rows) for _, rows in picks])

    def guesser(self, branches: Branches, left: int) -> tuple[SharedFrontier, Branches] | None:
        """A rough frontier, on which one of these hypotheses can run ahead. Its keys overwrite the others'.

        Prompts that share a pass already share the reading of the weights, so only a lone one gets a guesser.
        """
        if self._roundable is None or len(self._live) > 1:
            return None
        if (rough := self._roundable.rough(max(branches.cache.lengths), left, branches.states)) is None:
            return None
        return SharedFrontier(rough), dataclasses.replace(branches, cache=copy.copy(branches.cache))


def encode(network: Network, texts: Sequence[Sequence[int]], sources: Sequence[Any]) -> list[Floats]:
    """The encoder's final states for each text. Every token sees its whole text, so a text is never split."""

    def whole(text: Sequence[int], source: Any) -> Span:
        size = len(text)
        distances = _distances(0, size)
        return Span(network.new_pool(), text, range(size), np.arange(size), distances, size, source, size)

    return [
        states
        for spans in _passes(map(whole, texts, sources, strict=True))
        for states in split_rows(network.encode(spans), [len(span.tokens) for span in spans])
    ]


def _distances(first: int, end: int) -> Floats:
    return np.subtract.outer(np.arange(first, end, dtype=np.float32), np.arange(end, dtype=np.float32))


def _causal_distances(first: int, end: int) -> Floats:
    distances = _distances(first, end)
    distances[distances < 0] = np.inf
    return distances


def _read(cache: _Cache, prompt: Sequence[int]) -> Iterator[Span]:
    for first in range(0, len(prompt), PASS_TOKENS):
        end = min(first + PASS_TOKENS, len(prompt))
        distances = _causal_distances(first, end)
        cache.distances, cache.lengths = distances[-1:].copy(), [end]
        tokens, slots = prompt[first:end], np.arange(first, end)
        yield Span(cache.pool, tokens, range(first, end), slots, distances, first, cache.source, cache.source_length)


def _passes(spans: Iterator[Span]) -> Iterator[list[Span]]:
    """Only a prompt's last span is shorter than a pass, so two spans of one prompt never meet in the same pass."""
    return batches(spans, lambda span: len(span.tokens), PASS_TOKENS)


def _grow(cache: _Cache, parents: Sequence[int], tokens: Sequence[int]) -> Span:
    count, settled = len(tokens), cache.distances.shape[1]
    is_chain = parents[-1] == PREVIOUS
    forebears = [parents[0]] * count if is_chain else parents
    distances = np.full((count, settled + count), np.inf, np.float32)
    np.add(cache.distances.take(forebears, axis=0), 1, out=distances[:, :settled])
    slots = np.isinf(distances.min(axis=0)).nonzero()[0][:count]
    positions = [cache.lengths[parent] for parent in forebears]
    if is_chain:
        distances += np.arange(count, dtype=np.float32)[:, None]
        distances[:, slots] = _causal_distances(0, count)
        positions = [first + link for link, first in enumerate(positions)]
    else:
        distances[np.arange(count), slots] = 0
    cache.distances = distances[:, : max(settled, slots[-1] + 1)]
    cache.lengths = [position + 1 for position in positions]
    return Span(cache.pool, tokens, positions, slots, cache.distances, settled, cache.source, cache.source_length)
