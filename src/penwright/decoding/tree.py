"""What a strategy works on: the tree of continuations of one prompt."""

import copy
import dataclasses
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from penwright.decoding.filters import Filter, History
from penwright.decoding.scheduler import Call
from penwright.decoding.scores import log_softmax, top
from penwright.decoding.similarity import Projection
from penwright.decoding.text import Detokenizer, Text, find_stop
from penwright.engine.frontier import PREVIOUS, Branches, Floats, Frontier, Growth, Integers
from penwright.engine.shared import SharedFrontier
from penwright.errors import InputError, ModelError
from penwright.records import Candidate, Generation, StopReason


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """A continuation of the prompt. `Tree.child` makes them."""

    tokens: tuple[int, ...] = ()
    stop_reason: StopReason | None = None
    """None while it can still grow."""
    logprobs: tuple[float, ...] = ()
    score: float | None = None
    text: Text | None = None
    """Kept up only when there are stop strings to look for."""
    candidates: tuple[list[Candidate], ...] = ()


class Host(Protocol):
    """What a run offers its strategies beyond the forward pass."""

    @property
    def frontier(self) -> Frontier: ...

    @property
    def detokenizer(self) -> Detokenizer: ...

    @property
    def window(self) -> int: ...

    @property
    def projection(self) -> Projection | None: ...

    @property
    def calibration(self) -> Callable[[], tuple[Floats, Floats]]:
        """Gives the mean and the deviation of each dimension of the model's final hidden state."""

    @property
    def companion(self) -> Callable[[Any], Host]:
        """Gives the host of a second model with the same vocabulary, from its name or from the loaded model."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Which tokens may come next, and when a continuation is over."""

    max_new_tokens: int
    min_new_tokens: int = 0
    end_tokens: tuple[int, ...] = ()
    stop: tuple[str, ...] = ()
    filters: tuple[Filter, ...] = ()
    start_token: int | None = None
    forced_first: int | None = None
    forced_last: int | None = None
    logprobs: bool = False
    candidates: int = 0
    """Needs `logprobs`."""


class Tree:
    """A search moves down the tree a level at a time.

    The awaitable methods take hypotheses of one length: some of those last given to any of them, or children of those.
    Giving children lets go of the rest. Calls are batched with those of other prompts behind the scenes.
    """

    def __init__(self, host: Host, prompt: Sequence[int], rules: Rules, *, continues: bool = True) -> None:
        """`continues` says that the text runs on from the prompt, so that a leading space is part of it."""
        self.host, self.prompt, self.rules = host, tuple(prompt), rules
        self._context = self.prompt if rules.start_token is None else (rules.start_token,)
        self._frontier, self._continues = host.frontier, continues
        self.empty_text = host.detokenizer.start(prompt if continues else ())
        self.root = Hypothesis(text=self.empty_text if rules.stop else None)
        self._branches: Branches | None = None
        self._rows: dict[tuple[int, ...], int] = {(): 0}
        self._raw: dict[tuple[int, ...], Floats] = {}
        self._vocabulary = 0
        self._likeliest: dict[tuple[int, ...], list[Candidate]] = {}
        self._certain: Sequence[Sequence[Hypothesis]] = [[self.root]]

    async def prompt_states(self) -> Floats:
        """[tokens, hidden]: final hidden states along the prompt, or at an encoder-decoder's start token."""
        return (await self._started()).prompt_states

    async def source_states(self) -> Floats | None:
        """[tokens, hidden]: the encoder's final states, if there is an encoder."""
        return (await self._started()).source_states

    async def states(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        """[hypotheses, hidden]: the final hidden state at the last token of each."""
        branches, rows = await self._reach(hypotheses)
        return branches.states.take(rows, axis=0)

    async def raw_logits(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        """[hypotheses, vocabulary]: the model's next-token logits. Pass each row through `filter` before choosing."""
        logits: Floats = await Call(self._frontier, "logits", await self._reach(hypotheses))
        self._vocabulary = logits.shape[1]
        if np.isnan(logits[:, 0]).any():
            raise ModelError(
                "The model's scores are not numbers. Its weights may be damaged, or too large for the precision."
            )
        if self.rules.logprobs:
            self._raw = {parent.tokens: row for parent, row in zip(hypotheses, log_softmax(logits), strict=True)}
        if count := self.rules.candidates:
            self._likeliest = {
                path: [Candidate(token, float(row[token])) for token in top(row, count).tolist()]
                for path, row in self._raw.items()
            }
        return logits

    async def logits(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        """[hypotheses, vocabulary]: next-token logits after every filter. Each row allows at least one token."""
        logits = await self.raw_logits(hypotheses)
        for hypothesis, row in zip(hypotheses, logits, strict=True):
            if not self.filter_leaves_a_token(hypothesis, row):
                raise self.dead_end(hypothesis)
        return logits

    def filter(self, hypothesis: Hypothesis, scores: Floats) -> None:
        """Apply the filters, the minimum length and the model's forced tokens to one row, in place."""
        rules, length = self.rules, len(hypothesis.tokens)
        if rules.filters:
            history = History(self._context, hypothesis.tokens, self.host.detokenizer.decode)
            for apply in rules.filters:
                if (replacement := apply(scores, history)) is not None:
                    scores[:] = replacement
        if length < rules.min_new_tokens:
            scores[list(rules.end_tokens)] = -np.inf
        if (forced := self._forced(length)) is not None:
            scores[:] = -np.inf
            scores[forced] = 0

    def filter_leaves_a_token(self, hypothesis: Hypothesis, scores: Floats) -> bool:
        self.filter(hypothesis, scores)
        return bool(np.isfinite(scores.max()))

    def child(self, parent: Hypothesis, token: int | np.integer) -> Hypothesis:
        """`parent` followed by `token`. Ask for the parent's logits first."""
        rules, token = self.rules, operator.index(token)
        if not 0 <= token < self._vocabulary:
            raise IndexError(f"Token {token} is not among the {self._vocabulary} that logits were asked for.")
        tokens, text = (*parent.tokens, token), parent.text
        reason: StopReason | None = "length" if len(tokens) >= rules.max_new_tokens else None
        if token in rules.end_tokens:
            reason = "length" if reason and token == rules.forced_last else "end"
        elif text is not None:
            checked, text = len(text.settled), self.host.detokenizer.extend(text, [token])
            if find_stop(text.whole, rules.stop, checked) is not None:
                reason = "stop"
        logprobs = (*parent.logprobs, float(self._raw[parent.tokens][token])) if rules.logprobs else ()
        candidates = (*parent.candidates, self._likeliest[parent.tokens]) if rules.candidates else ()
        return Hypothesis(tokens, reason, logprobs, None, text, candidates)

    def weighed(self, winner: Hypothesis, tokens: Integers, confidence: Floats, penalty: Floats) -> Hypothesis:
        """`winner`, with a record of the tokens that its last one was chosen among, if candidates are kept."""
        if not self.rules.candidates:
            return winner
        raw, found = self._raw[winner.tokens[:-1]], {one.token: one for one in winner.candidates[-1]}
        for token, *weights in zip(tokens.tolist(), confidence.tolist(), penalty.tolist(), strict=True):
            found[token] = Candidate(token, float(raw[token]), *weights)
        place = sorted(found.values(), key=lambda one: -one.logprob)
        return dataclasses.replace(winner, candidates=(*winner.candidates[:-1], place))

    def commit(self, *candidates: Hypothesis) -> None:
        """Promise that the result will start with what the candidates have in common, so that it can be streamed."""
        self._certain = [candidates]

    def commit_each(self, results: Sequence[Hypothesis]) -> None:
        """The same promise for each result by itself, in the order in which they will be returned."""
        self._certain = [[result] for result in results]

    def committed(self, result: int) -> Sequence[Hypothesis]:
        """The result with this number starts with what these have in common."""
        return self._certain[result % len(self._certain)]

    def text(self, hypothesis: Hypothesis) -> str:
        """The continuation as text, without its end token, and cut before a stop string."""
        text = hypothesis.text or self.host.detokenizer.extend(self.empty_text, self.spoken(hypothesis))
        return text.whole[: find_stop(text.whole, self.rules.stop)]

    def spoken(self, hypothesis: Hypothesis | Generation) -> Sequence[int]:
        """Its tokens without the end token."""
        tokens = hypothesis.tokens
        return tokens[:-1] if tokens and tokens[-1] in self.rules.end_tokens else tokens

    def twin(self, host: Host | None = None, prompt: Sequence[int] | None = None) -> Tree:
        """A tree with its own cache, which takes this one's hypotheses: on another model or prompt, if given."""
        return Tree(host or self.host, prompt or self.prompt, self.rules, continues=self._continues)

    def guesser(self, left: int) -> Tree | None:
        """This tree on a rough copy of the model, if that pays with `left` tokens to go.

        Take one hypothesis ahead on it, and then give this tree the whole line, each the child of the one before, to
        have them all scored in one pass."""
        if not (self._branches and isinstance(self._frontier, SharedFrontier)):
            return None
        if (rough := self._frontier.guesser(self._branches, left)) is None:
            return None
        other = copy.copy(self)
        other._frontier, other._branches = rough
        other.rules = dataclasses.replace(self.rules, logprobs=False, candidates=0)
        return other

    def dead_end(self, hypothesis: Hypothesis) -> InputError:
        return InputError(
            f"No token with a finite score is left after {len(hypothesis.tokens)} new tokens. "
            "Loosen the filters, the n-gram blocking or min_new_tokens."
        )

    def close(self) -> None:
        """Free the prompt's keys and values."""
        self._branches, self._raw = None, {}

    def _forced(self, length: int) -> int | None:
        if length == self.rules.max_new_tokens - 1 and self.rules.forced_last is not None:
            return self.rules.forced_last
        return self.rules.forced_first if length == 0 else None

    async def _started(self) -> Branches:
        if self._branches is None:
            self._branches = await Call(self._frontier, "start", self.prompt)
        assert self._branches is not None
        return self._branches

    async def _reach(self, hypotheses: Sequence[Hypothesis]) -> tuple[Branches, list[int]]:
        branches = await self._started()
        paths = [hypothesis.tokens for hypothesis in hypotheses]
        if not all(path in self._rows for path in paths):
            distinct = list(dict.fromkeys(paths))
            growth = Growth(branches, self._parents(distinct), [path[-1] for path in distinct])
            await Call(self._frontier, "extend", growth)
            self._rows = {path: row for row, path in enumerate(distinct)}
        return branches, [self._rows[path] for path in paths]

    def _parents(self, paths: Sequence[tuple[int, ...]]) -> list[int]:
        is_line = isinstance(self._frontier, SharedFrontier) and all(a == b[:-1] for a, b in itertools.pairwise(paths))
        children = paths[:1] if is_line else paths
        if not all(path and path[:-1] in self._rows for path in children):
            raise LookupError("A search may only go on with the hypotheses it last gave, or with their children.")
        return [self._rows[path[:-1]] for path in children] + [PREVIOUS] * (len(paths) - len(children))
