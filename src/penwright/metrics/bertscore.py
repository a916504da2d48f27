"""BERTScore (Zhang et al. 2020): each token is matched to the most similar one of the other text."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple, get_args

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from penwright.engine.encoder_judge import EncoderJudge
from penwright.engine.judge import Ids
from penwright.errors import OptionError
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Floats
from penwright.metrics.judged import MULTILINGUAL_BERT, JudgedMetric, token_judge, tokenized
from penwright.metrics.metric import SummedMetric, UndefinedScoreError, averaged

Part = Literal["precision", "recall", "f1"]

_HELD_TOKENS = 16_384
"""Vectors are held for about this many tokens at a time."""

# The layers that agree best with people, as the authors tuned them, by the last part of a model's name.
_LAYERS = {
    "albert-base-v2": 9,
    "bart-base": 6,
    "bart-large": 10,
    "bert-base-chinese": 8,
    "bert-base-multilingual-cased": 9,
    "bert-base-turkish-cased": 10,
    "bert-base-uncased": 9,
    "bert-large-uncased": 18,
    "bert_uncased_L-2_H-128_A-2": 1,
    "bert_uncased_L-4_H-256_A-4": 3,
    "deberta-large-mnli": 18,
    "deberta-v3-base": 9,
    "deberta-v3-large": 12,
    "deberta-v3-small": 4,
    "deberta-v3-xsmall": 10,
    "deberta-xlarge-mnli": 40,
    "distilbert-base-multilingual-cased": 5,
    "distilbert-base-uncased": 5,
    "distilroberta-base": 5,
    "mdeberta-v3-base": 10,
    "roberta-base": 10,
    "roberta-large": 17,
    "roberta-large-mnli": 19,
    "scibert_scivocab_uncased": 8,
    "t5-base": 11,
    "t5-large": 23,
    "t5-small": 6,
    "xlm-roberta-base": 9,
    "xlm-roberta-large": 17,
}
# The precision, recall and F1 of unrelated English sentences at those layers.
_BASELINES = {
    "bert-base-multilingual-cased": (0.6320527, 0.6320019, 0.63146895),
    "bert-base-uncased": (0.35375935, 0.3537393, 0.35219112),
    "deberta-large-mnli": (0.45358238, 0.45362508, 0.45173016),
    "deberta-xlarge-mnli": (0.5169066, 0.5170288, 0.5150192),
    "distilbert-base-uncased": (0.6666034, 0.66660464, 0.66620487),
    "distilroberta-base": (0.84732, 0.84759504, 0.8473319),
    "roberta-base": (0.8146725, 0.8146619, 0.814463),
    "roberta-large": (0.83150584, 0.8314941, 0.83122575),
    "xlm-roberta-base": (0.81658614, 0.8165717, 0.81639785),
}


class _Matches(NamedTuple):
    scores: Floats
    """[examples, 3]: precision, recall and F1, each against the reference that is best for it."""
    truncated: int


class BertScore(JudgedMetric, SummedMetric):
    """The mean over examples. An empty output scores 0."""

    name: ClassVar[str] = "bertscore"
    bounds: ClassVar[tuple[float, float]] = (-np.inf, 1.0)
    needs_references: ClassVar[bool] = True
    english_judge: ClassVar[str] = "FacebookAI/roberta-base"
    multilingual_judge: ClassVar[str] = MULTILINGUAL_BERT

    layer: PositiveInt | None = None
    part: Part = "f1"
    idf: bool = False
    """Weigh tokens by their rarity in the references given."""
    rescale: bool = False
    """Put unrelated English sentences at 0."""

    def statistics(self, corpus: Corpus) -> Floats:
        column = get_args(Part).index(self.part)
        baseline = self._baselines(corpus)[column] if self.rescale else 0.0
        return averaged((self._matches(corpus).scores[:, column] - baseline) / (1 - baseline))

    def settings(self, corpus: Corpus) -> dict[str, object]:
        return super().settings(corpus) | ({} if self.layer else {"layer": self._layer(corpus)})

    def notes(self, corpus: Corpus) -> dict[str, int]:
        return super().notes(corpus) | {"truncated": self._matches(corpus).truncated}

    def _matches(self, corpus: Corpus) -> _Matches:
        if self.idf and len({text for references in corpus.references for text in references}) < 2:
            raise UndefinedScoreError("bertscore:idf=true needs two or more different references to judge rarity.")
        return corpus.jointly(_match, self.encoder_name(corpus), self._layer(corpus), self.idf)

    def _short_name(self, corpus: Corpus) -> str:
        return self.encoder_name(corpus).rstrip("/").rpartition("/")[2]

    def _layer(self, corpus: Corpus) -> int:
        if layer := self.layer or _LAYERS.get(self._short_name(corpus)):
            return layer
        raise OptionError(f"bertscore knows no best layer for {self.encoder_name(corpus)}. Choose one with layer=N.")

    def _baselines(self, corpus: Corpus) -> tuple[float, float, float]:
        name = self._short_name(corpus)
        if name not in _BASELINES or self._layer(corpus) != _LAYERS[name] or not self.reads_latin_script(corpus):
            raise OptionError(
                f"bertscore can rescale only English, at the default layers of {', '.join(_BASELINES)}. "
                "Leave out rescale, which changes no ranking."
            )
        return _BASELINES[name]


class _Embedded(NamedTuple):
    vectors: Tensor
    weights: Tensor


def _match(corpora: Sequence[Corpus], model: str, layer: int, idf: bool) -> list[_Matches]:
    judge, systems = token_judge(model, layer), len(corpora)
    # Byte-level tokenizers spell a word differently after a space, so the first word is given one too.
    space = " " if judge.family in ("roberta", "gpt2") else ""
    texts = [
        [
            text.strip() and space + text.strip()
            for text in (*(corpus.outputs[index] for corpus in corpora), *references)
        ]
        for index, references in enumerate(corpora[0].references)
    ]
    tokens = tokenized(judge, (text for example in texts for text in example))
    examples = [[judge.cut(tokens[text]) for text in example] for example in texts]
    weight = _weigher(judge, [text for example in examples for text in example[systems:]] if idf else None)
    judge.expect({text for example in examples for text in example})

    scores = np.array(
        [
            [np.max([_pair(output, reference) for reference in example[systems:]], 0) for output in example[:systems]]
            for example in _embedded(judge, examples, weight)
        ]
    )
    too_long = [[len(tokens[text]) > judge.window for text in example] for example in texts]
    return [
        _Matches(scores[:, system], sum(flags[system] or any(flags[systems:]) for flags in too_long))
        for system in range(systems)
    ]


def _weigher(judge: EncoderJudge, references: Sequence[Ids] | None) -> Callable[[int], float]:
    """The tokens that frame a text weigh nothing, but others may still match them."""
    if references is None:
        frame = (judge.tokenizer.cls_token_id, judge.tokenizer.sep_token_id)
        return lambda token: float(token not in frame)
    frequency = Counter(token for text in references for token in set(text))
    return lambda token: math.log((len(references) + 1) / (frequency[token] + 1))


def _embedded(
    judge: EncoderJudge, examples: Sequence[Sequence[Ids]], weight: Callable[[int], float]
) -> Iterator[list[_Embedded | None]]:
    """Each example's texts as unit vectors with weights that sum to 1. An empty text is None."""
    done, wanted, size = 0, dict[Ids, None](), 0
    for end, example in enumerate(examples, 1):
        new = dict.fromkeys(text for text in example if text not in wanted and not judge.is_empty(text))
        wanted |= new
        size += sum(map(len, new))
        if size >= _HELD_TOKENS or end == len(examples):
            held = {
                text: _Embedded(
                    functional.normalize(torch.from_numpy(states)),
                    functional.normalize(torch.tensor([*map(weight, text)]), p=1, dim=0),
                )
                for text, states in judge.states(wanted)
            }
            yield from ([*map(held.get, texts)] for texts in examples[done:end])
            done, wanted, size = end, {}, 0


def _pair(output: _Embedded | None, reference: _Embedded | None) -> tuple[float, float, float]:
    if output is None or reference is None:
        return 0.0, 0.0, 0.0
    cosines = output.vectors @ reference.vectors.T
    precision, recall = float(cosines.amax(1) @ output.weights), float(cosines.amax(0) @ reference.weights)
    return precision, recall, 2 * precision * recall / (precision + recall) if precision + recall else 0.0
