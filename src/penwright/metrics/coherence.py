"""Coherence as Su et al. (2022) measure it: the cosine between the embeddings of a prompt and its continuation."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Floats
from penwright.metrics.judged import JudgedMetric, prompt_texts, sentence_judge, tokenized
from penwright.metrics.metric import SummedMetric

_LAST_TURN = slice(-1, None)
"""Of a chat, this is what the output answers. A long system message would push it out of the window."""


class Coherence(JudgedMetric, SummedMetric):
    """The mean over the examples in which neither the prompt nor the output is empty."""

    name: ClassVar[str] = "coherence"
    bounds: ClassVar[tuple[float, float]] = (-1.0, 1.0)
    needs_sources: ClassVar[bool] = True
    english_judge: ClassVar[str] = "sentence-transformers/all-MiniLM-L6-v2"
    multilingual_judge: ClassVar[str] = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

    def statistics(self, corpus: Corpus) -> Floats:
        return corpus.jointly(_cosines, self.encoder_name(corpus))[0]

    def settings(self, corpus: Corpus) -> dict[str, object]:
        judge = sentence_judge(self.encoder_name(corpus))
        return super().settings(corpus) | {"pooling": judge.pooling, "window": judge.window}

    def notes(self, corpus: Corpus) -> dict[str, int]:
        return super().notes(corpus) | {"truncated": corpus.jointly(_cosines, self.encoder_name(corpus))[1]}

    def why_undefined(self) -> str:
        return "every example has an empty prompt or output"


def _cosines(corpora: Sequence[Corpus], model: str) -> list[tuple[Floats, int]]:
    """For each system: its statistics, and in how many examples a text was cut to the window."""
    judge = sentence_judge(model)
    systems = [
        [
            (prompt.strip(), output.strip())
            for prompt, output in zip(prompt_texts(c, _LAST_TURN), c.outputs, strict=True)
        ]
        for c in corpora
    ]
    tokens = tokenized(judge, (text for pairs in systems for pair in pairs for text in pair))
    read = {text: judge.cut(ids) for text, ids in tokens.items() if not judge.is_empty(ids)}
    vectors = judge.features(read.values())

    def statistics(prompt: str, output: str) -> tuple[float, float]:
        if prompt not in read or output not in read:
            return 0.0, 0.0
        a, b = vectors[read[prompt]], vectors[read[output]]
        return float(np.clip(a @ b / np.sqrt((a @ a) * (b @ b)), -1, 1)), 1.0

    return [
        (
            np.array([statistics(*pair) for pair in pairs]),
            sum(any(len(tokens[text]) > judge.window for text in pair) for pair in pairs),
        )
        for pairs in systems
    ]
