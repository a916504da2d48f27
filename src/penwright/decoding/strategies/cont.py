"""CoNT's decoding (An et al. 2022, section 3.3): beam search, ranked by likelihood and similarity to the source."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from penwright.decoding.scores import inner_products, unit_rows
from penwright.decoding.similarity import NO_HEAD, Projection, Tokens
from penwright.decoding.strategies.beam import Beam, Group, best_results
from penwright.decoding.strategy import MAX_WIDTH, Situation, Strategy, register
from penwright.decoding.tree import Hypothesis, Tree
from penwright.engine.frontier import Floats
from penwright.errors import OptionError

USUAL_ALPHA = 0.5


@register
class Cont(Beam):
    """Rank the finished beams by alpha * cos(source, text) + (1 - alpha) * likelihood."""

    name = "cont"

    width: Annotated[int, Field(ge=1, le=MAX_WIDTH)] = 8
    alpha: Annotated[float, Field(ge=0, le=1)] | None = None
    """By default, what training found best on validation data."""
    form: Literal["released", "paper"] = "released"
    """The likelihood is a beam's score over the sum of all their sizes, as in the authors' code, or its exponential."""
    every: Annotated[int, Field(ge=1)] | None = None
    """After every so many tokens, keep twice the width, and let that same ranking halve it."""

    def resolve(self, situation: Situation) -> Strategy:
        if not situation.has_projection:
            raise OptionError(NO_HEAD)
        alpha = next(value for value in (self.alpha, situation.alpha, USUAL_ALPHA) if value is not None)
        return dataclasses.replace(super().resolve(situation), alpha=alpha)  # type: ignore[call-arg]

    def combined(self, cosines: Floats, likelihoods: Sequence[float]) -> Floats:
        """`likelihoods` are the beams' scores in plain beam search."""
        scores, alpha = np.array(likelihoods), self.alpha or 0
        # Among twice the width, each likelihood would otherwise count half as much as alpha was tuned for.
        total = np.abs(scores).sum() * min(1, self.width / len(scores))
        terms = np.exp(scores) if self.form == "paper" else scores / (total or 1)
        return alpha * cosines + (1 - alpha) * terms

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        source_states = await tree.source_states()
        assert tree.host.projection is not None
        assert source_states is not None
        fits = _Fits(tree.host.projection, source_states)

        async def steer(beam: Group) -> None:
            paths, length = [hypothesis.tokens for hypothesis in beam.live], len(beam.live[0].tokens)
            fits.note(paths, await tree.states(beam.live))
            if len(paths) > self.width:
                scale = length**self.length_penalty
                ranking = self.combined(fits.cosines(paths), [total / scale for total in beam.totals])
                kept = sorted(np.argsort(-ranking, kind="stable")[: self.width])
                beam.live, beam.totals = [beam.live[index] for index in kept], [beam.totals[index] for index in kept]
            beam.breadth = self.width * (2 if self.every and (length + 1) % self.every == 0 else 1)

        finished = await self._search(tree, steer=steer)
        # As in training, a text's last token is predicted but not read.
        scores = self.combined(
            fits.cosines([one.tokens[:-1] for one in finished]), [one.score or 0 for one in finished]
        )
        ranked = [dataclasses.replace(one, score=score) for one, score in zip(finished, scores.tolist(), strict=True)]
        return best_results(ranked, len(randoms))


class _Fits:
    """Keeps the states that the search computed, and projects only those along the paths that are asked about."""

    def __init__(self, projection: Projection, source_states: Floats) -> None:
        self._projection, self._source = projection, projection.direction(source_states)
        self._states: dict[Tokens, Floats] = {}
        self._sums: dict[Tokens, Floats] = {}

    def note(self, paths: Sequence[Tokens], states: Floats) -> None:
        self._states.update(zip(paths, states, strict=True))

    def cosines(self, paths: Sequence[Tokens]) -> Floats:
        missing: set[Tokens] = set()
        for path in paths:
            while path in self._states and path not in missing:
                missing.add(path)
                path = path[:-1]
        if shortest_first := sorted(missing, key=lambda path: (len(path), path)):
            features = self._projection.features(np.stack([self._states.pop(path) for path in shortest_first]))
            for path, row in zip(shortest_first, features, strict=True):
                self._sums[path] = row + self._sums[path[:-1]] if path else row
        return inner_products(unit_rows(np.stack([self._sums[path] for path in paths])), self._source[None])[:, 0]
