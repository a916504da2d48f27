"""Beam search, and diverse beam search as several beams that avoid each other."""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from penwright.decoding import scores
from penwright.decoding.strategy import MAX_WIDTH, Situation, Strategy, register
from penwright.decoding.tree import Hypothesis, Tree
from penwright.engine.frontier import Floats, split_rows
from penwright.errors import OptionError

type Rescorer = Callable[[Sequence[Hypothesis], Floats], Awaitable[None]]
"""Changes the filtered [hypotheses, vocabulary] log-probabilities in place."""
type Steerer = Callable[["Group"], Awaitable[None]]
"""Sees a beam before each step. It may drop live hypotheses, and set how many the step leaves."""


@register
class Beam(Strategy):
    """Keep the `width` most probable hypotheses.

    Results are ranked by log-probability / length ** length_penalty, where the length counts generated tokens, the end
    token among them. A penalty of 0 is neutral; higher values favour longer texts.
    """

    name = "beam"
    samples_per_search = MAX_WIDTH

    width: Annotated[int, Field(ge=1, le=MAX_WIDTH)] = 4
    length_penalty: Annotated[float, Field(ge=-10, le=10)] = 1.0
    early_stopping: bool = False
    """Stop once `width` hypotheses have ended, instead of once no live one scores better than they do."""

    def resolve(self, situation: Situation) -> Strategy:
        if situation.samples > self.width:
            raise OptionError(
                f"samples={situation.samples} is more than the {self.width} that this beam keeps. Raise width."
            )
        return self

    def rows(self, samples: int) -> int:
        return self.width

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        return best_results(await self._search(tree), len(randoms))

    async def _search(
        self, tree: Tree, rescore: Rescorer | None = None, steer: Steerer | None = None
    ) -> list[Hypothesis]:
        """Every finished hypothesis that was kept."""
        groups = self._groups(tree)
        while searching := [group for group in groups if group.live]:
            if steer:
                await steer(*searching)
            live = [hypothesis for group in searching for hypothesis in group.live]
            log_probs = scores.log_softmax(await tree.raw_logits(live))
            taken: list[int] = []
            for group, rows in zip(searching, split_rows(log_probs, [len(g.live) for g in searching]), strict=True):
                self._avoid(rows, taken)
                for parent, row in zip(group.live, rows, strict=True):
                    tree.filter(parent, row)
                if rescore:
                    await rescore(group.live, rows)
                taken += group.advance(rows)
            if candidates := [hypothesis for group in groups for hypothesis in group.live + group.finished]:
                tree.commit(*candidates)
            else:
                raise tree.dead_end(live[0])
        return [hypothesis for group in groups for hypothesis in group.finished]

    def _groups(self, tree: Tree) -> list[Group]:
        return [Group(self, tree, self.width, ended_count_as_live=False)]

    def _avoid(self, log_probs: Floats, taken: list[int]) -> None:
        """Discourage the tokens that earlier groups took at this step. A single beam has none."""


@register
class Diverse(Beam):
    """Diverse beam search (Vijayakumar et al. 2018), with Hamming diversity.

    Groups of `width / groups` beams advance in turn. A token's log-probability falls by `penalty` for each beam of an
    earlier group that took it at this step. The penalties stay in the scores that rank the results.
    """

    name = "diverse"

    width: Annotated[int, Field(ge=2, le=MAX_WIDTH)] = 6
    groups: Annotated[int, Field(ge=2)] = 3
    penalty: Annotated[float, Field(ge=0, le=1e6)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.groups:
            raise OptionError(f"width={self.width} cannot be divided into groups={self.groups} of equal size")

    def _groups(self, tree: Tree) -> list[Group]:
        return [Group(self, tree, self.width // self.groups, ended_count_as_live=True) for _ in range(self.groups)]

    def _avoid(self, log_probs: Floats, taken: list[int]) -> None:
        if taken:
            tokens, counts = np.unique(taken, return_counts=True)
            log_probs[:, tokens] -= (self.penalty * counts).astype(np.float32)


@dataclasses.dataclass
class Group:
    strategy: Beam
    tree: Tree
    size: int
    ended_count_as_live: bool
    """When judging whether to go on, transformers' grouped search also counts this step's ended hypotheses."""

    def __post_init__(self) -> None:
        self.live = [self.tree.root]
        self.totals = [0.0]
        self.finished: list[Hypothesis] = []
        self.breadth = self.size

    def advance(self, log_probs: Floats) -> list[int]:
        """Take one step, given [live, vocabulary] scores. Returns the tokens that the surviving beams took."""
        tree, parents = self.tree, self.live
        log_probs += np.array(self.totals, np.float32)[:, None]
        flat = log_probs.reshape(-1)
        # However many candidates end here, enough others are left to fill the beam.
        best = scores.top(flat, (max(1, len(tree.rules.end_tokens)) + 1) * self.breadth)
        totals = flat[best].tolist()
        scale = (len(parents[0].tokens) + 1) ** self.strategy.length_penalty
        self.live, self.totals, taken = [], [], list[int]()
        for rank, (index, total) in enumerate(zip(best.tolist(), totals, strict=True)):
            parent, token = divmod(index, log_probs.shape[1])
            child = tree.child(parents[parent], token)
            if not child.stop_reason:
                self.live.append(child)
                self.totals.append(total)
            elif rank < self.size:
                self.finished = _best([*self.finished, dataclasses.replace(child, score=total / scale)], self.size)
            if child.stop_reason in (None, "length"):
                taken.append(token)
            if len(taken) == self.breadth:
                break
        if self.live and len(self.finished) == self.size:
            attainable = (totals if self.ended_count_as_live else self.totals)[0] / scale
            if self.strategy.early_stopping or attainable <= _score(self.finished[-1]):
                self.live = []
        return taken


def best_results(finished: list[Hypothesis], count: int) -> list[Hypothesis]:
    if len(finished) < count:
        raise OptionError(f"Only {len(finished)} different results are possible here, not samples={count}.")
    return _best(finished, count)


def _score(hypothesis: Hypothesis) -> float:
    assert hypothesis.score is not None
    return hypothesis.score


def _best(hypotheses: list[Hypothesis], count: int) -> list[Hypothesis]:
    return sorted(hypotheses, key=_score, reverse=True)[:count]
