"""CoNT (An et al. 2022): a source is drawn to its candidates in the order in which an oracle ranks them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from penwright.decoding.similarity import Tokens
from penwright.decoding.strategies import Beam, Cont
from penwright.decoding.strategies.cont import USUAL_ALPHA
from penwright.decoding.text import Detokenizer
from penwright.engine.frontier import batches
from penwright.engine.teaching import Pretrained, Reading
from penwright.errors import OptionError
from penwright.losses import count_pairs, info_nce_loss, n_pairs_loss
from penwright.objectives.candidates import PENALTY, Ranking, rank, room_for_samples, sampler
from penwright.objectives.oracles import OVERLAP, TextScorer, make_oracle
from penwright.objectives.pooling import Pooled, PooledMethod
from penwright.training.corpus import Corpus, Example
from penwright.training.objective import Objective, Step

ALPHAS = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_TUNED_AT_ONCE, _FEWEST_TUNED = 8, 32


class CoNT(PooledMethod):
    """Maximum likelihood, while similarity to the source learns to rank texts as the oracle does."""

    name = "cont"

    candidates: Annotated[int, Field(ge=2, le=256)] = 16
    """For each source, its reference among them."""
    own: Annotated[float, Field(ge=0, le=1)] = 0.75
    """The share of that number that the model writes. Other references of the batch compete with them."""
    penalty: Annotated[float, Field(ge=0, le=1e6)] = PENALTY
    """Of the diverse beam search that writes them."""
    oracle: str | TextScorer = OVERLAP
    """Token bigram overlap, a metric such as bleu, chrf or rouge-l, or a function of a text and its references."""
    loss: Literal["n-pairs", "infonce"] = "n-pairs"
    margin: Annotated[float, Field(ge=0, le=2)] = 0.01
    """For each rank between two candidates."""
    tie: Annotated[float, Field(ge=0)] = 0.01
    """Candidates whose scores are no further apart are not compared."""
    tuning_sources: Annotated[int, Field(ge=1)] = 256
    """How many validation sources decide the weight of similarity in decoding."""

    def __post_init__(self) -> None:
        unused = "margin" if self.loss == "infonce" else "temperature"
        if getattr(self, unused) != self.__dataclass_fields__[unused].default:
            raise OptionError(f"{unused} does not apply to loss={self.loss}")

    def build(self, pretrained: Pretrained) -> Objective:
        return _CoNT(pretrained, self)


class _CoNT(Pooled):
    uses_alternatives = True
    concluding_share = 0.04

    def __init__(self, pretrained: Pretrained, options: CoNT) -> None:
        super().__init__(pretrained, options)
        self._options, self._oracle = options, make_oracle(options.oracle, Detokenizer(pretrained.tokenizer).decode)

    def contrast(self, step: Step) -> Iterator[tuple[Tensor, Tensor]]:
        options, rankings = self._options, self._rank(step)
        scores = torch.full((len(rankings), options.candidates), torch.nan, dtype=torch.float64)
        for row, ranking in zip(scores, rankings, strict=True):
            row[: len(ranking.scores)] = torch.from_numpy(ranking.scores)
        totals = torch.stack(step.gather(count_pairs(scores, options.tie))).sum(0)
        sizes = [one.size + sum(map(len, ranking.others)) for one, ranking in zip(step.own, rankings, strict=True)]
        for rows in batches(range(len(sizes)), sizes.__getitem__, step.pass_tokens):
            examples = [step.own[row] for row in rows]
            reading = self.read_with(examples, [rankings[row].others for row in rows])
            found = self._cosines(reading)
            ranked = scores[rows].to(found.device)
            cosines = found.new_zeros(ranked.shape).masked_scatter(~ranked.isnan(), found)
            if options.loss == "infonce":
                # Another reference of the source is as good as this one, and so no negative.
                counted = ranked[:, :1] - ranked > options.tie
                counted[:, 0] = True
                loss = info_nce_loss(cosines, counted, self.temperature, total=len(step.batch))
            else:
                loss = n_pairs_loss(cosines, ranked, options.margin, options.tie, totals=totals.to(found.device))
            yield self.likelihood(reading, examples, step.batch), loss

    @torch.no_grad()
    def conclude(self, valid: Corpus | None, is_late: Callable[[], bool]) -> str:
        """Search once, and see which alpha would pick the beams that the oracle likes best."""
        if not self.has_trained_head:
            return "the budget ended within the warm-up, so the model has no similarity head"
        if valid is None:
            self.alpha = USUAL_ALPHA
            return f"with no validation data to tune on, alpha is {self.alpha}"
        examples = itertools.islice(_distinct_sources(valid), self._options.tuning_sources)
        picked: list[list[float]] = []
        for some in batches(examples, lambda _: 1, _TUNED_AT_ONCE):
            picked += self._picked_scores(some)
            if is_late() and len(picked) >= _FEWEST_TUNED:
                break
        means = np.mean(picked, axis=0)
        self.alpha = ALPHAS[means.argmax()]
        gain = f"the oracle's mean goes from {means[0]:.3f} to {means.max():.3f}"
        return f"on {len(picked)} validation sources alpha={self.alpha} is best: {gain}"

    def _rank(self, step: Step) -> list[Ranking]:
        options, count = self._options, math.ceil(round(self._options.own * self._options.candidates, 6))
        pools: list[list[Tokens]] = [[] for _ in step.own]
        if count:
            room = room_for_samples([one.labels for one in step.batch], self.pretrained.traits.window)
            sources = [example.source.tolist() for example in step.own]
            results = self.write(sources, sampler(count, options.penalty), samples=count, max_new_tokens=room)
            for index, result in enumerate(results):
                pools[index // count].append(self.frame.content(result.tokens))
        # In a large batch each source meets only those that follow it, or the oracle's work would grow quadratically.
        contents = [self.frame.content(example.tokens[:-1]) for example in step.batch]
        places = {id(example): place for place, example in enumerate(step.batch)}
        for pool, example in zip(pools, step.own, strict=True):
            first = places[id(example)]
            others = range(first + 1, first + min(len(contents), 2 * options.candidates))
            pool += [contents[place % len(contents)] for place in others]
        return rank(pools, [self._references(example) for example in step.own], self._oracle, options.candidates)

    def _picked_scores(self, examples: Sequence[Example]) -> Iterator[list[float]]:
        """For each source, the oracle's score of the beam that each alpha picks."""
        width, room = Cont().width, room_for_samples([one.labels for one in examples], self.pretrained.traits.window)
        results = self.write(
            [one.source.tolist() for one in examples], Beam(width=width), samples=width, max_new_tokens=room
        )
        for index, example in enumerate(examples):
            beams = results[index * width : (index + 1) * width]
            texts = [(example.tokens[0], *beam.tokens[:-1]) for beam in beams]
            cosines = self._cosines(self.teacher(texts, [example.source], [width])).cpu().numpy()
            [scores] = self._oracle([[self.frame.content(beam.tokens) for beam in beams]], [self._references(example)])
            likelihoods = [beam.score or 0 for beam in beams]
            yield [scores[Cont(alpha=alpha).combined(cosines, likelihoods).argmax()] for alpha in ALPHAS]

    def _cosines(self, reading: Reading) -> Tensor:
        """[texts]: each with its source."""
        sources, texts = self.vectors(reading)
        assert reading.owners is not None
        return (sources.index_select(0, reading.grid.tensor(reading.owners)) * texts).sum(1)

    def _references(self, example: Example) -> list[Tokens]:
        return [self.frame.content(labels) for labels in (example.tokens[:-1], *example.alternatives)]


def _distinct_sources(corpus: Corpus) -> Iterator[Example]:
    seen = set()
    for example in map(corpus.__getitem__, range(len(corpus))):
        if (source := example.source.tobytes()) not in seen:
            seen.add(source)
            yield example
