"""The judge of styles: class-balanced logistic regression on TF-IDF of words and pairs of words.

It is fitted on a run's texts and stored with the run, but neither training nor rewriting consults it.
"""

import importlib.util
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from penwright.errors import MissingExtraError, opening, require_format
from penwright.style.sentences import sentences_of

JUDGE_FILE, JUDGE_FORMAT = "judge.safetensors", 1


@dataclass(frozen=True)
class StyleJudge:
    names: Sequence[str]
    vectorizer: Any
    weights: np.ndarray
    """[terms + 1, styles]. The last row is the bias."""

    @classmethod
    def fit(cls, names: Sequence[str], texts: Sequence[str], styles: Sequence[int]) -> Self:
        vectorizer = _vectorizer()
        from sklearn.linear_model import LogisticRegression

        fitted = LogisticRegression(alpha=0.1, class_weight="balanced", max_iter=1000).fit(
            vectorizer.fit_transform(texts), styles
        )
        weights = np.vstack([fitted.coef_.T, fitted.intercept_])
        return cls(names, vectorizer, np.hstack([0 * weights, weights]) if len(names) == 2 else weights)

    @classmethod
    def open(cls, file: Path) -> Self:
        with opening(f"the judge of styles in {file}"):
            stored = safetensors.numpy.load_file(file)
            stated = json.loads(stored["stated"].tobytes())
            require_format(file, stated["format"], JUDGE_FORMAT)
            vectorizer = _vectorizer(vocabulary=stated["terms"])
            vectorizer.idf_ = stored["idf"]
            return cls(stated["names"], vectorizer, stored["weights"])

    def save(self, file: Path) -> None:
        stated = {
            "format": JUDGE_FORMAT,
            "names": self.names,
            "terms": self.vectorizer.get_feature_names_out().tolist(),
        }
        numbers = {"idf": self.vectorizer.idf_, "weights": self.weights}
        stored = {name: np.ascontiguousarray(values, np.float32) for name, values in numbers.items()}
        safetensors.numpy.save_file(stored | {"stated": np.frombuffer(json.dumps(stated).encode(), np.uint8)}, file)

    def __call__(self, texts: Sequence[str]) -> list[str]:
        scores = self.vectorizer.transform(texts) @ self.weights[:-1] + self.weights[-1]
        return [self.names[style] for style in scores.argmax(1).tolist()]


def require_judge() -> None:
    if importlib.util.find_spec("sklearn") is None:
        raise MissingExtraError("The judge of styles", "train")


def _vectorizer(**options: Any) -> Any:
    require_judge()
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(tokenizer=_words, token_pattern=None, ngram_range=(1, 2), dtype=np.float32, **options)


def _words(text: str) -> list[str]:
    return [word for sentence in sentences_of(text) for word in sentence.words]
