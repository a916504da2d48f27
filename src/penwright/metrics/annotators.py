"""Outside readers that tag and parse plain text: a spaCy pipeline, or a run of `train parser`."""

import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import regex

from penwright.data.labels import Labelled
from penwright.data.places import spaced_places
from penwright.data.trees import Parse, chained
from penwright.defaults import PARSER_FILE
from penwright.errors import MissingExtraError, ModelError, OptionError
from penwright.metrics.projection import PHRASES, phrases_of
from penwright.metrics.trained_judges import kept_until_changed

_BETWEEN_SENTENCES = regex.compile(r"(?<=[.!?])(?=\s+\p{Lu})|(?<=[。！？])")
_LONGEST = 128
"""A sentence of more places is parsed in parts: a parse takes their cube in time."""


class Annotator(ABC):
    """It labels a text's places, which are what controls count."""

    name: str
    phrases: frozenset[str]

    def tags(self, texts: Iterable[str]) -> Iterator[list[str]]:
        raise OptionError(f"{self.name} is a parser, and gives no parts of speech. Name a spaCy pipeline.")

    @abstractmethod
    def trees(self, texts: Iterable[str]) -> Iterator[Parse]: ...

    def labelled(self, items: Iterable[Labelled], *, parses: bool) -> Iterator[Labelled]:
        ours, theirs = itertools.tee(replace(item, words=spaced_places("".join(item.words))) for item in items)
        texts = ("".join(item.words) for item in theirs)
        if parses:
            return (replace(item, spans=tree.spans) for item, tree in zip(ours, self.trees(texts), strict=True))
        return (replace(item, tags=tags) for item, tags in zip(ours, self.tags(texts), strict=True))


def annotator(name: str | os.PathLike[str]) -> Annotator:
    """Open a run of `train parser`, or a spaCy pipeline by its name or folder."""
    path = Path(name).expanduser()
    return _trained(file) if (file := path / PARSER_FILE).exists() else _pipeline(str(path))


class _Trained(Annotator):
    def __init__(self, folder: Path) -> None:
        from penwright.engine.checkpoint import resolve_device
        from penwright.engine.parser import ChartParser

        self.name, self._parser = str(folder), ChartParser.open(folder, resolve_device("auto"))
        self.phrases = frozenset(label for chain in self._parser.labels for label in chained(chain))

    def trees(self, texts: Iterable[str]) -> Iterator[Parse]:
        """A treebank has one sentence to a tree, so each is parsed apart."""
        ours, theirs = itertools.tee(map(_sentences, texts))
        found = self._parser.parse(itertools.chain.from_iterable(theirs))
        for sentences in ours:
            whole = Parse([], {})
            for words, spans in zip(sentences, found, strict=False):
                start = len(whole.words)
                whole.spans.update({(start + first, start + last): chain for (first, last), chain in spans.items()})
                whole.words.extend(word.lstrip() for word in words)
            yield whole


def _sentences(text: str) -> list[list[str]]:
    sentences = map(spaced_places, _BETWEEN_SENTENCES.split(f" {text}"))
    return [words[start : start + _LONGEST] for words in sentences for start in range(0, len(words), _LONGEST)]


class _Pipeline(Annotator):
    phrases = PHRASES

    def __init__(self, name: str) -> None:
        try:
            import spacy
        except ImportError as error:
            raise MissingExtraError(f"{name} is no run of `train parser`, and a spaCy pipeline", "spacy") from error
        try:
            self.name, self._nlp = name, spacy.load(name, exclude=["ner", "lemmatizer"])
        except (OSError, ValueError) as error:
            raise ModelError(
                f"{name} is neither a run of `train parser` nor an installed spaCy pipeline. To get a pipeline: "
                "python -m spacy download en_core_web_sm"
            ) from error

    def tags(self, texts: Iterable[str]) -> Iterator[list[str]]:
        for doc, _, owners in self._read(texts, "POS", disable=["parser"]):
            yield [doc[word].pos_ for word in owners.tolist()]

    def trees(self, texts: Iterable[str]) -> Iterator[Parse]:
        for doc, words, owners in self._read(texts, "DEP", disable=[]):
            starts = owners.searchsorted(np.arange(len(doc) + 1)).tolist()
            spans = ((starts[first], starts[last + 1] - 1, label) for first, last, label in phrases_of(doc))
            yield Parse.of(words, spans)

    def _read(self, texts: Iterable[str], needed: str, disable: list[str]) -> Iterator[tuple[Any, list[str], Any]]:
        """Each text's document, its places, and the spaCy word in which each of those starts."""
        for doc in self._nlp.pipe((" ".join(text.split()) for text in texts), disable=disable, batch_size=64):
            if len(doc) and not doc.has_annotation(needed):
                raise ModelError(f"The spaCy pipeline {self.name} has no {'tagger' if needed == 'POS' else 'parser'}.")
            spaced = spaced_places(doc.text)
            words = [word.lstrip() for word in spaced]
            starts = np.cumsum([*map(len, spaced)]) - [*map(len, words)]
            yield doc, words, np.searchsorted([word.idx for word in doc], starts, "right") - 1


_trained = kept_until_changed(lambda file: _Trained(file.parent))
_pipeline = functools.cache(_Pipeline)
