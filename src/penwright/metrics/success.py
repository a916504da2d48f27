"""Whether texts meet the controls that they were written under, judged from outside (Li et al. 2022)."""

import collections
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from penwright.data.controls import Controls
from penwright.data.places import places
from penwright.data.trees import Parse, chained, parse_tree
from penwright.errors import InputError, OptionError
from penwright.metrics.annotators import annotator
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Floats
from penwright.metrics.joins import with_spaces_restored
from penwright.metrics.metric import SummedMetric, expanded


class _Success(SummedMetric):
    """A percentage. Each text counts alike, and one without this kind of control does not count."""

    bounds = (0.0, 100.0)
    counts_places: ClassVar[bool] = True
    """They count from the start of a prompt that was continued."""

    @abstractmethod
    def wanted(self, controls: Controls) -> Sequence[Any]: ...

    @abstractmethod
    def successes(self, texts: list[str], wanted: list[Sequence[Any]]) -> Iterator[float]: ...

    def statistics(self, corpus: Corpus) -> Floats:
        wanted, statistics = self._wanted(corpus), np.zeros((len(corpus), 2))
        if wanted:
            texts = [self._text(corpus, index) for index in wanted]
            statistics[[*wanted]] = [(100 * share, 1) for share in self.successes(texts, [*wanted.values()])]
        return statistics

    def why_undefined(self) -> str:
        return "no text has such a control. Score results of generate, or give each text its `control`"

    def settings(self, corpus: Corpus) -> dict[str, object]:
        return {"controlled": len(self._wanted(corpus))}

    def _text(self, corpus: Corpus, index: int) -> str:
        prompt, output = corpus.sources[index], corpus.outputs[index]
        if not (self.counts_places and isinstance(prompt, str)):
            return output
        return prompt + output if corpus.verbatim else prompt + with_spaces_restored([prompt], [output])[0]

    def _wanted(self, corpus: Corpus) -> dict[int, Sequence[Any]]:
        found = {}
        for index, asked in enumerate(corpus.asked):
            try:
                found[index] = self.wanted(Controls.of(asked.control or {}, asked.length))
            except InputError as error:
                raise InputError(f"The control of example {index + 1}: {error}") from None
        return {index: wanted for index, wanted in found.items() if wanted}


class ContentMatch(_Success):
    """The share of attributes' values and required phrases that occur in the text, in any letter case."""

    name = "content-match"
    counts_places = False

    words: bool = True
    """As whole words. Without this, as in the paper, "high" is found in "highly"."""

    def wanted(self, controls: Controls) -> Sequence[str]:
        return [*(value for _, value in controls.attributes), *controls.phrases]

    def successes(self, texts: list[str], wanted: list[Sequence[str]]) -> Iterator[float]:
        def spelt(text: str) -> str:
            return f"{edge}{' '.join(places(text.casefold()))}{edge}"

        edge = " " * self.words
        for text, values in zip(map(spelt, texts), wanted, strict=True):
            yield sum(spelt(value) in text for value in values) / len(values)


class LengthMatch(_Success):
    name = "length-match"
    counts_places = False

    within: Annotated[int, Field(ge=0)] = 0
    """Words more or less. The paper allows 2."""

    def wanted(self, controls: Controls) -> Sequence[int]:
        return [] if controls.length is None else [controls.length]

    def successes(self, texts: list[str], wanted: list[Sequence[int]]) -> Iterator[float]:
        return (abs(len(text.split()) - length) <= self.within for text, [length] in zip(texts, wanted, strict=True))


class TagMatch(_Success):
    """The share of the wanted tags that stand at their places."""

    name = "pos-match"

    tagger: Annotated[str, BeforeValidator(expanded)] = "en_core_web_sm"
    """A spaCy pipeline."""

    def wanted(self, controls: Controls) -> Sequence[tuple[int, str]]:
        return [(place, tag.upper()) for place, tag in enumerate(controls.tags or ()) if tag != "*"]

    def successes(self, texts: list[str], wanted: list[Sequence[tuple[int, str]]]) -> Iterator[float]:
        for found, tags in zip(annotator(self.tagger).tags(texts), wanted, strict=True):
            yield len({*tags} & {*enumerate(map(str.upper, found))}) / len(tags)


class _Parsed(_Success):
    parser: Annotated[str | None, BeforeValidator(expanded)] = None
    """A run of `train parser`, or a spaCy pipeline, whose phrases are much rougher."""

    def __post_init__(self) -> None:
        if self.parser is None:
            raise OptionError(f"name its judge, as in {self.name}:parser=RUN. `penwright train parser` makes one")


class TreeF1(_Parsed):
    """The F1 of the labelled brackets of the text's parse, against those of the wanted tree."""

    name = "tree-f1"

    def wanted(self, controls: Controls) -> Sequence[str]:
        return controls.trees

    def successes(self, texts: list[str], wanted: list[Sequence[str]]) -> Iterator[float]:
        judge = annotator(str(self.parser))
        for found, trees in zip(judge.trees(texts), wanted, strict=True):
            counts = np.array([bracket_counts(found, parse_tree(tree, judge.phrases)) for tree in trees])
            yield float(np.mean(np.where(counts[:, 1], counts[:, 0] / counts[:, 1].clip(1), 1)))


class SpanMatch(_Parsed):
    """The share of the wanted spans that are in the text's parse."""

    name = "span-match"

    def wanted(self, controls: Controls) -> Sequence[tuple[int, int, str]]:
        return controls.spans

    def successes(self, texts: list[str], wanted: list[Sequence[tuple[int, int, str]]]) -> Iterator[float]:
        for found, spans in zip(annotator(str(self.parser)).trees(texts), wanted, strict=True):
            met = [
                {*chained(chain.upper())} <= {*chained(found.spans.get((i, j), "").upper())} for i, j, chain in spans
            ]
            yield sum(met) / len(met)


def bracket_counts(found: Parse, wanted: Parse) -> tuple[int, int]:
    """The numerator and denominator of F1."""
    ours, theirs = (
        collections.Counter((span, label.upper()) for span, chain in parse.spans.items() for label in chained(chain))
        for parse in (found, wanted)
    )
    return 2 * (ours & theirs).total(), ours.total() + theirs.total()
