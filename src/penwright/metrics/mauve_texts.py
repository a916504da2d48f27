"""MAUVE from texts: a judge's features of the outputs and of the human texts, at matched lengths."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt

from penwright.engine.frontier import Floats
from penwright.engine.judge import Ids
from penwright.engine.language_judge import Loaded
from penwright.metrics.corpus import Corpus
from penwright.metrics.judged import GPT2, MULTILINGUAL_BERT, JudgedMetric, any_judge, tokenized
from penwright.metrics.mauve import MauveEstimate, mauve, require_enough

_TELLING_TOKENS = 20
"""Shorter texts look alike whoever wrote them."""


class _Side(NamedTuple):
    features: list[Floats]
    mean_tokens: float


class Mauve(JudgedMetric):
    """Each example's first reference is its human text. Empty outputs are left out."""

    name: ClassVar[str] = "mauve"
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)
    needs_references: ClassVar[bool] = True
    english_judge: ClassVar[str] = GPT2
    multilingual_judge: ClassVar[str] = MULTILINGUAL_BERT

    match_lengths: bool = True
    """Cut each output and its human text to the shorter of the two. Otherwise length alone tells the sets apart."""
    max_tokens: PositiveInt = 1024
    seeds: Annotated[int, Field(ge=1, le=100)] = 5
    scaling: PositiveFloat = 5.0

    def estimate(self, corpus: Corpus) -> MauveEstimate:
        require_enough(sum(bool(output.strip()) for output in corpus.outputs))
        ours, theirs = corpus.jointly(_sides, self.chosen_model(corpus), self.max_tokens, self.match_lengths)
        estimate = mauve(
            ours.features, theirs.features, seeds=self.seeds, scaling=self.scaling, signature=self.signature(corpus)
        )
        if ours.mean_tokens < _TELLING_TOKENS:
            warnings.warn(
                f"mauve read {ours.mean_tokens:.0f} tokens of an output on average. "
                f"Under {_TELLING_TOKENS}, even poor texts can score high.",
                stacklevel=2,
            )
        notes = [self.footnote(corpus), f"mean_tokens={ours.mean_tokens:.0f}+{theirs.mean_tokens:.0f}", estimate.notes]
        return dataclasses.replace(estimate, notes="|".join(filter(None, notes)))


def _sides(corpora: Sequence[Corpus], model: str | Loaded, max_tokens: int, match: bool) -> list[list[_Side]]:
    """For each system, its outputs and the human texts. A causal judge reads a human text once for all its cuts."""
    judge, human = any_judge(model), [references[0] for references in corpora[0].references]
    tokens = tokenized(judge, [*human, *(output for corpus in corpora for output in corpus.outputs)])

    def cut(texts: Sequence[str], partners: Sequence[str]) -> list[Ids]:
        return [
            judge.cut(tokens[text], min(max_tokens, len(tokens[partner])) if match else max_tokens)
            for text, partner in zip(texts, partners, strict=True)
            if text.strip() and (partner.strip() or not match)
        ]

    systems = [(cut(corpus.outputs, human), cut(human, corpus.outputs)) for corpus in corpora]
    features = judge.features(text for sides in systems for side in sides for text in side)
    return [
        [_Side([features[text] for text in side], sum(map(len, side)) / max(1, len(side))) for side in sides]
        for sides in systems
    ]
