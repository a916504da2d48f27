"""What the objectives share that give labels to a text's items: its fields, tokens or spans."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from penwright.data.labels import NONE, Labelled
from penwright.diffusion.vocabulary import Vocabulary
from penwright.engine.charts import span_item
from penwright.engine.frontier import Integers
from penwright.engine.parser import word_starts
from penwright.errors import InputError
from penwright.training.corpus import Example
from penwright.training.files import explaining_failure
from penwright.training.framing import Tally
from penwright.training.objective import Loss

_LABELS_FILE = "labels.json"
_MOST_LABELS = 1000


class LabelFramer:
    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        self._vocabulary, self._max_length = Vocabulary(tokenizer), max_length
        self._labels: dict[str, dict[str, int]] = {}

    def frame(self, items: Iterable[Labelled], tally: Tally, folder: Path) -> Iterator[Example]:
        """An example's source lists its items that have a label, each followed by that label."""
        for item in items:
            words = [unicodedata.normalize("NFC", word) for word in item.words]
            encoding = self._vocabulary.tokenizer.encode("".join(words), add_special_tokens=False)
            tally.cut += len(encoding.ids) > self._max_length
            if len(tokens := np.array(encoding.ids[: self._max_length], np.int64)):
                starts = word_starts(words, encoding.offsets).tolist()
                pairs = np.array([*self._pairs(item, starts, len(tokens))], np.int64)
                tally.documents, tally.tokens = tally.documents + 1, tally.tokens + len(tokens)
                tally.unknown += int(self._vocabulary.unknown[tokens].sum())
                yield Example(tokens, 0, pairs.ravel())
        stated = json.dumps({name: [*known] for name, known in self._labels.items()})
        tally.digest = hashlib.sha256(stated.encode()).hexdigest()[:16]
        with explaining_failure(folder):
            (folder / _LABELS_FILE).write_text(stated)

    def _pairs(self, item: Labelled, starts: Sequence[int], length: int) -> Iterator[tuple[int, int]]:
        for name, value in item.attributes.items():
            label = self._number(name, value, item.place)
            yield [*self._labels].index(name), label
        for word, tag in enumerate(item.tags):
            if starts[word] < min(starts[word + 1], length):
                yield starts[word], self._number("pos", tag, item.place)
        for (first, last), chain in item.spans.items():
            if starts[first] < starts[last + 1] <= length:
                yield span_item(starts[first], starts[last + 1] - 1), self._number("syntax", chain, item.place)

    def _number(self, name: str, label: str, place: str) -> int:
        known = self._labels.setdefault(name, {NONE: 0})
        if max(len(known), len(self._labels)) > _MOST_LABELS:
            raise InputError(
                f"{place}: there are over {_MOST_LABELS:,} different labels. Is {name!r} the right column?"
            )
        return known.setdefault(label, len(known))


def found_labels(folder: Path) -> dict[str, list[str]]:
    """By field, or else under "pos" or "syntax"."""
    labels: dict[str, list[str]] = json.loads((folder / _LABELS_FILE).read_bytes())
    if not labels:
        raise InputError("No row of the data has a label.")
    return labels


def label_loss(found: Tensor, examples: Sequence[Example], counts: Integers, total: int) -> Loss:
    """`found` has log-probabilities for the `counts` items of each example, and `total` those of the whole update."""
    labels = [np.zeros(count, np.int64) for count in counts]
    for own, example in zip(labels, examples, strict=True):
        own[example.source[::2]] = example.source[1::2]
    wanted = torch.from_numpy(np.concatenate(labels)).to(found.device)
    loss = torch.nn.functional.nll_loss(found, wanted, reduction="sum") / total
    return Loss(loss, {"labels": loss})
