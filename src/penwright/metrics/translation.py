"""BLEU and chrF, computed by sacrebleu.

sacrebleu has no public way to a segment's statistics, so this is the one module that calls its underscored methods.
"""

from abc import abstractmethod
from collections import Counter
from typing import Annotated, ClassVar, Literal

import numpy as np
import pydantic
import sacrebleu
from sacrebleu.metrics.base import Metric as Scorer
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from penwright.errors import OptionError
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Floats
from penwright.metrics.metric import SummedMetric
from penwright.metrics.ngrams import Order, ngrams, overlap_matrix


class _Sacrebleu(SummedMetric):
    bounds: ClassVar[tuple[float, float]] = (0.0, 100.0)
    needs_references: ClassVar[bool] = True

    lowercase: bool = False

    @abstractmethod
    def scorer(self, corpus: Corpus | None = None) -> Scorer:
        """Without a corpus, a scorer that is only fit to reduce statistics."""

    def settings(self, corpus: Corpus) -> dict[str, object]:
        return {"sacrebleu": sacrebleu.__version__}

    def statistics(self, corpus: Corpus) -> Floats:
        # One example a call, since sacrebleu holds the n-grams of all the references that it is given.
        extract = self.scorer(corpus)._extract_corpus_statistics
        examples = zip(corpus.outputs, corpus.references, strict=True)
        return np.array([extract([output], [[text] for text in texts])[0] for output, texts in examples], np.float64)

    def reduce(self, sums: Floats) -> Floats:
        return _scores(self.scorer(), sums)


class Bleu(_Sacrebleu):
    """Corpus BLEU (Papineni et al. 2002)."""

    name: ClassVar[str] = "bleu"

    tokenize: Literal["auto", "13a", "none", "intl", "char", "zh", "ja-mecab", "ko-mecab"] = "auto"
    smooth: Literal["exp", "none", "floor", "add-k"] = "exp"
    order: Order = 4

    def tokenizer(self, corpus: Corpus) -> str:
        return corpus.splitter.bleu_tokenizer if self.tokenize == "auto" else self.tokenize

    def settings(self, corpus: Corpus) -> dict[str, object]:
        return {"tokenizer": self.tokenizer(corpus)} | super().settings(corpus)

    def scorer(self, corpus: Corpus | None = None, sentence_level: bool = False) -> BLEU:
        try:
            return BLEU(
                lowercase=self.lowercase,
                tokenize="none" if corpus is None else self.tokenizer(corpus),
                smooth_method=self.smooth,
                max_ngram_order=self.order,
                effective_order=sentence_level,
            )
        except RuntimeError as error:
            extra = self.tokenize.removesuffix("-mecab")
            raise OptionError(f"tokenize={self.tokenize} needs MeCab. Run: pip install 'sacrebleu[{extra}]'") from error

    def each(self, corpus: Corpus) -> Floats:
        return _scores(self.scorer(sentence_level=True), self.statistics(corpus))

    def pairwise(self, corpus: Corpus) -> Floats:
        scorer = self.scorer(corpus, sentence_level=True)
        texts = [scorer._preprocess_segment(output).split() for output in corpus.outputs]
        matches = [overlap_matrix([Counter(ngrams(text, n + 1)) for text in texts]) for n in range(self.order)]
        totals = [order.diagonal()[:, None] for order in matches]
        return _pair_scores(scorer, [totals[0], totals[0].T, *matches, *totals])


class Chrf(_Sacrebleu):
    """chrF (Popović 2015); with `word_order=2`, chrF++."""

    name: ClassVar[str] = "chrf"

    char_order: Order = 6
    word_order: Annotated[int, pydantic.Field(ge=0, le=32)] = 0
    beta: Annotated[int, pydantic.Field(ge=0, le=100)] = 2

    def scorer(self, corpus: Corpus | None = None) -> CHRF:
        return CHRF(self.char_order, self.word_order, self.beta, self.lowercase)

    def pairwise(self, corpus: Corpus) -> Floats:
        scorer = self.scorer()
        bags = scorer._extract_reference_info(list(map(scorer._preprocess_segment, corpus.outputs)))["ref_ngrams"]
        columns = []
        for matches in map(overlap_matrix, zip(*bags, strict=True)):
            totals = matches.diagonal()
            columns += [totals[:, None], totals[None, :], matches]
        return _pair_scores(scorer, columns)


def _scores(scorer: Scorer, sums: Floats) -> Floats:
    # sacrebleu's logarithms put a perfect BLEU a rounding error above 100.
    return np.array([min(100.0, scorer._compute_score_from_stats(row.tolist()).score) for row in sums])


def _pair_scores(scorer: Scorer, columns: list[Floats]) -> Floats:
    """From sacrebleu's statistics in its order, each broadcastable to [outputs, references]."""
    return np.array([_scores(scorer, row) for row in np.stack(np.broadcast_arrays(*columns), axis=-1)])
