"""Turns texts and captions into examples for a diffusion model, and on the way learns its vocabulary."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from penwright.data.corpora import Document
from penwright.data.pictures import Captioned, open_picture
from penwright.diffusion.vocabulary import CHARACTERS_AT_ONCE, Vocabulary
from penwright.engine.frontier import batches
from penwright.engine.vision import ImageEncoder
from penwright.errors import InputError
from penwright.training.corpus import Example
from penwright.training.files import explaining_failure
from penwright.training.framing import Tally

TOKENIZER_FILE, FEATURES_FILE = "tokenizer.json", "features"
_PICTURES_AT_ONCE = 8

Row = tuple[str, int | None]
"""A text, and the row of its picture among the features."""
Learner = Callable[[Iterable[str], int], Vocabulary]
"""From texts, and how many characters they have."""


class DiffusionFramer:
    def __init__(
        self, vocabulary: Vocabulary | Learner, encoder: ImageEncoder | None, max_length: int, *, truncate: bool
    ) -> None:
        self._vocabulary, self._encoder, self._max_length, self._truncate = vocabulary, encoder, max_length, truncate
        self._pictures: dict[bytes, int] = {}

    def frame(self, items: Iterable[Any], tally: Tally, folder: Path) -> Iterator[Example]:
        digest = hashlib.sha256()
        rows = _texts(items, tally) if self._encoder is None else self._captions(items, tally, folder, digest.update)
        if not isinstance(self._vocabulary, Vocabulary):
            rows = self._after_learning(self._vocabulary, rows, folder)
        for some in batches(rows, lambda row: len(row[0]), CHARACTERS_AT_ONCE):
            vocabulary = self._vocabulary
            assert isinstance(vocabulary, Vocabulary)
            for (text, picture), tokens in zip(some, vocabulary.encode([text for text, _ in some]), strict=True):
                digest.update(text.strip().encode())
                windows = list(vocabulary.windows(tokens, self._max_length))
                if picture is not None or self._truncate:
                    tally.cut += picture is not None and len(windows) > 1
                    windows = windows[:1]
                for window in windows:
                    tally.tokens += len(window)
                    tally.unknown += int(vocabulary.unknown[window].sum())
                    yield Example(window, 0, np.array([] if picture is None else [picture], np.int64))
        tally.digest = digest.hexdigest()[:16]
        if isinstance(self._vocabulary, Vocabulary):
            with explaining_failure(folder):
                (folder / TOKENIZER_FILE).write_text(self._vocabulary.tokenizer.to_str(), "utf-8")

    def _after_learning(self, learn: Learner, rows: Iterable[Row], folder: Path) -> Iterator[Row]:
        """The rows may come from a pipe and be too many to hold, so they wait in a file."""

        def kept() -> Iterator[Row]:
            file.seek(0)
            return (tuple(json.loads(line)) for line in file)

        with explaining_failure(folder), tempfile.TemporaryFile("w+", dir=folder) as file:
            characters = 0
            for row in rows:
                characters += len(row[0])
                file.write(json.dumps(row) + "\n")
            if characters:
                self._vocabulary = learn((text for text, _ in kept()), characters)
            yield from kept()

    def _captions(
        self, items: Iterable[Captioned], tally: Tally, folder: Path, note: Callable[[bytes], None]
    ) -> Iterator[Row]:
        """A picture is encoded once, however many captions or names it has."""
        assert self._encoder is not None
        for some in batches(items, lambda _: 1, _PICTURES_AT_ONCE):
            new, rows = [], []
            for item in some:
                tally.uncaptioned += not item.captions
                if item.captions:
                    pixels = np.asarray(open_picture(item.picture, self._encoder.size))
                    note(key := hashlib.sha256(pixels.data).digest())
                    if key not in self._pictures:
                        self._pictures[key] = len(self._pictures)
                        new.append(pixels)
                    rows += [(caption, self._pictures[key]) for caption in item.captions]
            if new:
                with explaining_failure(folder), (folder / FEATURES_FILE).open("ab") as file:
                    file.write(self._encoder(new).numpy().tobytes())
            tally.captions += len(rows)
            yield from rows


def _texts(items: Iterable[Any], tally: Tally) -> Iterator[Row]:
    for item in items:
        if not (isinstance(item, Document) and isinstance(item.text, str)):
            raise InputError(
                f"{item.place}: a diffusion model learns from plain texts, not from pairs, dialogues or token ids. "
                "Name the column that holds them with --field."
            )
        tally.documents += 1
        yield item.text, None
