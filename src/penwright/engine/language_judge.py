"""A causal language model as a judge: how likely it finds each token of a text, and its state at the end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from penwright.engine.backends import Engine
from penwright.engine.checkpoint import Checkpoint, Traits, resolve_device
from penwright.engine.copying import CopyingFrontier
from penwright.engine.eager import EagerNetwork, to_floats
from penwright.engine.frontier import Floats, Integers, batches
from penwright.engine.judge import Ids, Judge, by_length
from penwright.engine.shared import SharedFrontier
from penwright.errors import ModelError

_BATCH_TOKENS = 2048
"""Keys and values are held for this many tokens at a time."""
_HEAD_ROWS = 192
"""Logits are held for this many tokens at a time."""


@runtime_checkable
class Loaded(Protocol):
    """What `penwright.load` returns."""

    name: str
    engine: Engine
    tokenizer: object
    traits: Traits


class Passage(NamedTuple):
    """Tokens that fit the window. Those from `first` on are to be predicted; it is at least 1."""

    tokens: Ids
    first: int


class Predictions(NamedTuple):
    """For each predicted token: its log-probability, and the token that the judge found likeliest in its place."""

    logprobs: Floats
    guesses: Integers


class LanguageJudge(Judge):
    def __init__(self, name: str, engine: Engine, tokenizer: object, traits: Traits) -> None:
        if traits.start_token is not None:
            raise ModelError(f"{name} is an encoder-decoder model. This judge must be a causal language model.")
        super().__init__(name, tokenizer, traits.window)
        self.engine, self.traits = engine, traits

    @classmethod
    def open(cls, checkpoint: Checkpoint) -> Self:
        device = resolve_device("auto")
        model, tokenizer = checkpoint.generator(torch.float32).to(device), checkpoint.tokenizer()
        traits = Traits.of(model, tokenizer)
        return cls(checkpoint.name, Engine(model, traits.start_token, device=device), tokenizer, traits)

    def warm_up(self) -> None:
        self.engine.warm_up()

    def features(self, texts: Iterable[Ids]) -> dict[Ids, Floats]:
        """The final state at the last token. A text that starts another is read as part of that one."""
        starts: defaultdict[Ids, list[Ids]] = defaultdict(list)
        whole: Ids = ()
        for text in sorted(set(texts), reverse=True):  # In this order a text comes straight after its extensions.
            whole = whole if whole[: len(text)] == text else text
            starts[whole].append(text)
        self.expect(starts)
        return {
            text: branches.prompt_states[len(text) - 1].copy()
            for batch in batches(by_length(starts), len, _BATCH_TOKENS)
            for whole, branches in zip(batch, self.engine.frontier().start(batch), strict=True)
            for text in starts[whole]
        }

    def predict(self, passages: Iterable[Passage]) -> dict[Passage, Predictions]:
        ordered = sorted(dict.fromkeys(passages), key=lambda passage: -len(passage.tokens))
        self.expect(passage.tokens for passage in ordered)
        results: dict[Passage, Predictions] = {}
        for batch in batches(ordered, lambda passage: len(passage.tokens), _BATCH_TOKENS):
            targets = np.concatenate([tokens[first:] for tokens, first in batch])
            found, done = Predictions(np.empty(len(targets), np.float32), np.empty(len(targets), np.int64)), 0
            for logits in self._logits(batch):
                rows = slice(done, done := done + len(logits))
                found.logprobs[rows], found.guesses[rows] = _predictions(logits, targets[rows])
            ends = np.cumsum([len(tokens) - first for tokens, first in batch[:-1]], dtype=int)
            results |= zip(
                batch, map(Predictions, *(np.split(column, ends) for column in found), strict=True), strict=True
            )
        return results

    def _logits(self, batch: Sequence[Passage]) -> Iterator[Tensor]:
        """Those of the predicted tokens, in order, a few rows at a time, on the judge's device."""
        frontier = self.engine.frontier()
        if isinstance(frontier, CopyingFrontier):
            yield from (frontier.logits_along(tokens[:-1])[first - 1 :] for tokens, first in batch)
            return
        assert isinstance(frontier, SharedFrontier)
        read = [branches.prompt_states for branches in frontier.start([tokens[:-1] for tokens, _ in batch])]
        states = np.concatenate([rows[first - 1 :] for rows, (_, first) in zip(read, batch, strict=True)])
        network = frontier.network
        for rows in np.array_split(states, -(-len(states) // _HEAD_ROWS)):
            yield (
                network.head_on_device(rows)
                if isinstance(network, EagerNetwork)
                else torch.from_numpy(network.head(rows))
            )


def _predictions(logits: Tensor, targets: Integers) -> Predictions:
    """A GPU reduces its logits itself, since fetching them takes longer than the whole forward pass."""
    if logits.is_cpu:
        return _predictions_on_cpu(to_floats(logits), targets)
    chosen = logits.log_softmax(1, torch.float32).gather(1, torch.from_numpy(targets).to(logits.device)[:, None])
    return Predictions(to_floats(chosen[:, 0]), logits.argmax(1).cpu().numpy())


def _predictions_on_cpu(logits: Floats, targets: Integers) -> Predictions:
    """Overwrites the logits, which a log-softmax would copy."""
    rows, guesses = np.arange(len(logits)), np.array([row.argmax() for row in logits])
    best, chosen = logits[rows, guesses], logits[rows, targets]
    totals = torch.from_numpy(logits).sub_(torch.from_numpy(best)[:, None]).exp_().sum(1).numpy()
    return Predictions(chosen - best - np.log(totals), guesses)
