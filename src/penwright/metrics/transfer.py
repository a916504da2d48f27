"""The scores of style transfer: has the style changed, is the content kept, and both at once (Lee 2020)."""

import dataclasses
import math
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator

from penwright.data.styles import style_key
from penwright.errors import ModelError, OptionError
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Floats
from penwright.metrics.metric import SummedMetric, UndefinedScoreError, averaged, expanded
from penwright.metrics.ngrams import ngrams
from penwright.metrics.registry import parse_metric
from penwright.metrics.style_judge import JUDGE_FILE, StyleJudge
from penwright.metrics.trained_judges import kept_until_changed
from penwright.metrics.translation import Bleu
from penwright.specs import unknown
from penwright.style import STYLE_FOLDER

_Name = Annotated[str | None, BeforeValidator(expanded)]
_EXPONENTS = (0.52, 0.27, 0.145, 0.0625)
"""Of the precisions. They come of a geometric mean of BLEU-1 to BLEU-4, with 0.33 for a third."""
_APART = re.compile(
    r"""\.\.\.|--|[;@#$%&?!()\[\]{}<>"*]|[:,](?!\d)|\.(?=[\])}"'\s]*$)|(?<=\w)(?:n't|'(?:s|m|d|ll|re|ve)?)(?=\s|$)"""
)


class StyleAccuracy(SummedMetric):
    """The percentage of texts that a judge gives to the wanted style. An empty text is wrong."""

    name = "style-accuracy"
    bounds = (0.0, 100.0)

    judge: _Name = None
    """A style run, whose judge took no part in its training or rewriting. By default the one that wrote the texts."""
    to: str | None = None
    """The wanted style, for texts that do not state theirs."""

    def statistics(self, corpus: Corpus) -> Floats:
        judge = _open_judge(self._run(corpus))
        wanted = [self.to or asked.to or "" for asked in corpus.asked]
        if not all(wanted):
            raise UndefinedScoreError(f"{self.name} needs each text's style, as in {self.name}:judge=RUN,to=NAME.")
        if strange := next((name for name in wanted if style_key(name) not in map(style_key, judge.names)), None):
            raise OptionError(unknown("style", strange, judge.names))
        found = zip(corpus.outputs, judge(corpus.outputs), wanted, strict=True)
        return averaged(
            [100 * bool(text.strip() and style_key(style) == style_key(name)) for text, style, name in found]
        )

    def settings(self, corpus: Corpus) -> dict[str, object]:
        return {} if self.judge else {"judge": self._run(corpus)}

    def _run(self, corpus: Corpus) -> str:
        """Systems that are measured together share the first one's judge."""
        if not (run := self.judge or corpus.jointly(_writer)):
            raise UndefinedScoreError(f"{self.name} needs a style run to judge, as in {self.name}:judge=RUN,to=NAME.")
        return run


def _writer(corpora: Sequence[Corpus]) -> list[str | None]:
    return [next((asked.model for corpus in corpora for asked in corpus.asked if asked.model), None)] * len(corpora)


def _open_judge(run: str) -> StyleJudge:
    name = f"{STYLE_FOLDER}/{JUDGE_FILE}"
    if not (file := Path(run, name)).exists():
        from penwright.engine.checkpoint import Checkpoint

        try:
            file = Checkpoint(run).file(name)
        except ModelError as error:
            raise UndefinedScoreError(f"{run} is no style run here. Name one: style-accuracy:judge=RUN.") from error
    return _judge_in(file)


_judge_in = kept_until_changed(StyleJudge.open)


def _against_sources(corpus: Corpus) -> Corpus:
    return dataclasses.replace(corpus, references=[(text,) for text in corpus.source_texts()])


class SelfBleu(Bleu):
    """BLEU against the text that was rewritten. It is not the measure of diversity that has this name too."""

    name = "self-bleu"
    needs_references, needs_sources = False, True

    def statistics(self, corpus: Corpus) -> Floats:
        return super().statistics(_against_sources(corpus))


class SstBleu(SummedMetric):
    """The paper's own formula: unsmoothed, for each sentence and each reference apart, and then averaged."""

    name = "sst-bleu"
    bounds = (0.0, 100.0)
    needs_references = True

    def statistics(self, corpus: Corpus) -> Floats:
        examples = zip(map(_words, corpus.outputs), corpus.references, strict=True)
        return averaged([np.mean([_score(output, _words(text)) for text in texts]) for output, texts in examples])

    def settings(self, corpus: Corpus) -> dict[str, object]:
        return {}


class SstSelfBleu(SstBleu):
    name = "sst-self-bleu"
    needs_references, needs_sources = False, True

    def statistics(self, corpus: Corpus) -> Floats:
        return super().statistics(_against_sources(corpus))


def _words(text: str) -> list[str]:
    """Close to NLTK's, which the paper used."""
    return _APART.sub(r" \g<0> ", text).split()


def _score(output: list[str], reference: list[str]) -> float:
    if len(output) < len(_EXPONENTS):
        return 0.0
    shared = (Counter(ngrams(output, n)) & Counter(ngrams(reference, n)) for n in range(1, len(_EXPONENTS) + 1))
    precisions = ((own.total() / (len(output) - n)) ** _EXPONENTS[n] for n, own in enumerate(shared))
    return 100 * min(1, math.exp(1 - len(reference) / len(output))) * float(math.prod(precisions))


class _Geometric(SummedMetric):
    """The geometric mean of two metrics, which is poor if either is."""

    bounds: ClassVar[tuple[float, float]] = (0.0, 100.0)

    @abstractmethod
    def parts(self) -> tuple[SummedMetric, SummedMetric]: ...

    def statistics(self, corpus: Corpus) -> Floats:
        return np.hstack([part.statistics(corpus) for part in self.parts()])

    def reduce(self, sums: Floats) -> Floats:
        (first, second), cut = self.parts(), self._first_columns(sums)
        return np.sqrt(first.reduce(sums[:, :cut]) * second.reduce(sums[:, cut:]))

    def settings(self, corpus: Corpus) -> dict[str, object]:
        first, second = self.parts()
        return first.settings(corpus) | second.settings(corpus)

    def _first_columns(self, sums: Floats) -> int:
        return int(sums.shape[1]) // 2


class _WithBleu(_Geometric):
    needs_references = True

    lowercase: bool = False
    tokenize: Literal["auto", "13a", "none", "intl", "char", "zh"] = "auto"


class GBleu(_WithBleu):
    """Of self-bleu and bleu."""

    name = "g-bleu"
    needs_sources = True

    def parts(self) -> tuple[SummedMetric, SummedMetric]:
        options = {"lowercase": self.lowercase, "tokenize": self.tokenize}
        return SelfBleu(**options), Bleu(**options)  # type: ignore[arg-type]


class SstGBleu(_Geometric):
    name = "sst-g-bleu"
    needs_references = needs_sources = True

    def parts(self) -> tuple[SummedMetric, SummedMetric]:
        return SstSelfBleu(), SstBleu()


class GScore(_WithBleu):
    """Of style-accuracy and bleu."""

    name = "g-score"

    judge: _Name = None
    to: str | None = None

    def parts(self) -> tuple[SummedMetric, SummedMetric]:
        return StyleAccuracy(judge=self.judge, to=self.to), Bleu(lowercase=self.lowercase, tokenize=self.tokenize)

    def _first_columns(self, sums: Floats) -> int:
        return 2


class TPpl(_Geometric):
    """Of the perplexities under a model that was tuned on the data, and under a general one."""

    name = "t-ppl"
    bounds = (1.0, np.inf)

    data: Annotated[str, BeforeValidator(expanded)]
    general: _Name = None

    def parts(self) -> tuple[SummedMetric, SummedMetric]:
        first, second = (parse_metric("perplexity", model=model) for model in (self.data, self.general))
        return first, second  # type: ignore[return-value]
