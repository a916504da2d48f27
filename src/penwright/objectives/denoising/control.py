"""`train control`: a classifier on the noised vectors of a finished run, kept in that run's folder."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field

from penwright.data.labels import Labelled, read_attributes, read_tags, read_trees
from penwright.diffusion.batch import Batch
from penwright.diffusion.continuous import Continuous
from penwright.diffusion.controls.classifiers import CONTROLS_FOLDER, KINDS, NONE, Classifier, latent_hash, span_item
from penwright.diffusion.denoiser import HEAD_SIZE
from penwright.diffusion.gaussian import noised
from penwright.diffusion.system import Diffusion
from penwright.engine.checkpoint import Checkpoint
from penwright.errors import InputError, OptionError
from penwright.objectives.denoising.groundwork import refuse_settings
from penwright.objectives.denoising.objective import timed_passes
from penwright.objectives.method import Method
from penwright.training.corpus import Corpus, Example
from penwright.training.files import explaining_failure
from penwright.training.framing import Tally
from penwright.training.groundwork import Groundwork
from penwright.training.objective import Loss, Objective, Step
from penwright.training.settings import Settings

_LABELS_FILE = "labels.json"
_MOST_LABELS = 1000


class Control(Method):
    """Teach a run of diffusion-lm or analog-bits a control. The run's own weights stay as they are."""

    name = "control"

    kind: Literal["attribute", "pos", "syntax"]
    labels: str | None = None
    """The column that holds the labels. For attributes, several may be joined by +."""
    width: Annotated[int, Field(ge=HEAD_SIZE, le=8192, multiple_of=HEAD_SIZE)] = 128
    layers: Annotated[int, Field(ge=1, le=128)] = 2

    def __post_init__(self) -> None:
        if self.kind == "attribute" and not self.labels:
            raise OptionError("name the column of the attributes with --labels")

    def folder(self, out: Any, settings: Settings) -> Path:
        if out is not None or settings.model is None or not Path(settings.model).is_dir():
            raise OptionError("A control is added to a run. Name that run's folder with --model, and give no --out.")
        return Path(settings.model, CONTROLS_FOLDER, self.kind)

    def groundwork(self, settings: Settings, device: torch.device) -> Groundwork:
        refuse_settings(settings, self.name, "images", "max_length", "truncate", "dropout")
        return _ControlGroundwork(self, settings, device)


class _ControlGroundwork(Groundwork):
    def __init__(self, method: Control, settings: Settings, device: torch.device) -> None:
        super().__init__(settings)
        self._method, self.model = method, settings.model
        diffusion = Diffusion.open(Checkpoint(str(self.model)), device)
        if not isinstance(diffusion.process, Continuous) or diffusion.blueprint.padded:
            raise OptionError(
                f"Controls steer an unpadded run of diffusion-lm or analog-bits, and {self.model} is none."
            )
        if method.kind != "attribute" and diffusion.vocabulary.least_per_word > 1:
            raise OptionError(f"A {method.kind} control needs a run whose tokens are words or subwords.")
        self._process, self._vocabulary = diffusion.process, diffusion.vocabulary
        self.fingerprint, self.max_length = latent_hash(self._process), max(4, diffusion.lengths.longest)
        self._labels: dict[str, dict[str, int]] = {}

    def read(self, names: Sequence[str]) -> Iterator[Labelled]:
        settings, labels = self.settings, self._method.labels
        rows = getattr(settings, names[0])
        if self._method.kind == "attribute":
            return read_attributes(rows, settings.field, str(labels).split("+"), settings.encoding)
        if self._method.kind == "pos":
            return read_tags(rows, settings.field, labels, settings.encoding)
        return read_trees(rows, labels, settings.encoding)

    def frame(self, items: Iterable[Labelled], tally: Tally, folder: Path) -> Iterator[Example]:
        """An example's source lists its items that have a label, each followed by that label."""
        for item in items:
            words = [unicodedata.normalize("NFC", word) for word in item.words]
            encoding = self._vocabulary.tokenizer.encode("".join(words), add_special_tokens=False)
            tally.cut += len(encoding.ids) > self.max_length
            if len(tokens := np.array(encoding.ids[: self.max_length], np.int64)):
                # A token belongs to the word in which it ends.
                owners = np.cumsum([*map(len, words)]).searchsorted([end for _, end in encoding.offsets])
                starts = owners.searchsorted(np.arange(len(words) + 1)).tolist()
                pairs = np.array([*self._pairs(item, starts, len(tokens))], np.int64)
                tally.documents, tally.tokens = tally.documents + 1, tally.tokens + len(tokens)
                tally.unknown += int(self._vocabulary.unknown[tokens].sum())
                yield Example(tokens, 0, pairs.ravel())
        stated = json.dumps({name: [*known] for name, known in self._labels.items()})
        tally.digest = hashlib.sha256(stated.encode()).hexdigest()[:16]
        with explaining_failure(folder):
            (folder / _LABELS_FILE).write_text(stated)

    def objective(self, data: Corpus, valid: Corpus | None, tally: Tally, folder: Path) -> Objective:
        if not (labels := json.loads((folder / _LABELS_FILE).read_bytes())):
            raise InputError("No row of the data has a label.")
        classifier = KINDS[self._method.kind](self._process, labels, self._method.width, self._method.layers)
        objective = _Classifying(classifier.to(self._process.codes.device), self._process)
        objective.learning_rate = float(f"{min(2.5e-3, 0.3 / self._method.width):.2g}")
        return objective

    def _pairs(self, item: Labelled, starts: Sequence[int], length: int) -> Iterator[tuple[int, int]]:
        """`starts` has each word's first token, and then the end of the last."""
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


class _Classifying(Objective):
    epochs = 10
    batch_factor = 2

    def __init__(self, classifier: Classifier, process: Continuous) -> None:
        super().__init__()
        self.classifier, self._codes, self._gamma = classifier, process.codes.detach(), process.gamma

    def losses(self, step: Step) -> Iterator[Loss]:
        total = int(self.classifier.items(np.array([len(one.tokens) for one in step.batch])).sum())
        for examples, times, randoms in timed_passes(step, lambda example: len(example.tokens)):
            batch = Batch([len(one.tokens) for one in examples], randoms, self._codes.device)
            clean = self._codes[batch.tensor(np.concatenate([one.tokens for one in examples]))]
            gamma = batch.tensor(self._gamma(times)[batch.owners, None]).float()
            found = self.classifier(noised(clean, gamma, batch.normal(clean.shape[1])), batch, times)
            labels = [np.zeros(count, np.int64) for count in self.classifier.items(batch.lengths)]
            for own, example in zip(labels, examples, strict=True):
                own[example.source[::2]] = example.source[1::2]
            loss = torch.nn.functional.nll_loss(found, batch.tensor(np.concatenate(labels)), reduction="sum") / total
            yield Loss(loss, {"labels": loss})

    def export(self, folder: Path) -> None:
        self.classifier.save(folder)
