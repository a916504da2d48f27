"""`train control`: a classifier on the latents of a finished run, kept in that run's folder."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field

from penwright.data.labels import Labelled, read_attributes, read_tags, read_texts, read_trees
from penwright.diffusion.batch import Batch
from penwright.diffusion.controls.classifiers import CONTROLS_FOLDER, KINDS, Classifier
from penwright.diffusion.controls.latents import Latents
from penwright.diffusion.denoiser import HEAD_SIZE
from penwright.diffusion.system import Diffusion
from penwright.engine.checkpoint import Checkpoint
from penwright.errors import OptionError
from penwright.metrics.annotators import annotator
from penwright.objectives.denoising.objective import rate_for, timed_passes
from penwright.objectives.labelling import LabelFramer, found_labels, label_loss
from penwright.objectives.method import Method
from penwright.training.corpus import Corpus, Example
from penwright.training.framing import Tally
from penwright.training.groundwork import Groundwork
from penwright.training.objective import Loss, Objective, Step
from penwright.training.room import require_room
from penwright.training.settings import FOR_GENERATORS, Settings


class Control(Method):
    """Teach a diffusion run a control. The run's own weights stay as they are."""

    name = "control"
    way_out = "delete that folder to train the control anew"

    kind: Literal["attribute", "pos", "syntax"]
    labels: str | None = None
    """The column that holds the labels. For attributes, several may be joined by +."""
    labeller: str | None = None
    """For plain text: a spaCy pipeline such as en_core_web_sm, or for syntax also a run of `train parser`."""
    width: Annotated[int, Field(ge=HEAD_SIZE, le=8192, multiple_of=HEAD_SIZE)] = 128
    layers: Annotated[int, Field(ge=1, le=128)] = 2

    def __post_init__(self) -> None:
        if self.kind == "attribute" and not self.labels:
            raise OptionError("name the column of the attributes with --labels")
        if self.labels and self.labeller:
            raise OptionError("give labels or a labeller, not both. A labeller gives only parts of speech and trees")

    def folder(self, out: Any, settings: Settings) -> Path:
        if out is not None or settings.model is None or not Path(settings.model).is_dir():
            raise OptionError("A control is added to a run. Name that run's folder with --model, and give no --out.")
        return Path(settings.model, CONTROLS_FOLDER, self.kind)

    def groundwork(self, settings: Settings, device: torch.device) -> Groundwork:
        settings.refuse(self.name, *FOR_GENERATORS, "images", "max_length", "truncate", "dropout")
        require_room(self.width, self.layers, device)
        return _ControlGroundwork(self, settings, device)


class _ControlGroundwork(Groundwork):
    def __init__(self, method: Control, settings: Settings, device: torch.device) -> None:
        super().__init__(settings)
        self._method, self._device, self.model = method, device, settings.model
        diffusion = Diffusion.open(Checkpoint(str(self.model)), device)
        if diffusion.blueprint.padded:
            raise OptionError(f"{self.model} pads its texts, and such a run takes no classifiers.")
        if method.kind != "attribute" and diffusion.vocabulary.least_per_word > 1:
            raise OptionError(f"A {method.kind} control needs a run whose tokens are words or subwords.")
        if method.kind != "attribute" and not diffusion.vocabulary.is_of_words:
            warnings.warn(
                f"{self.model} splits rare words, so this control will count tokens where the metrics count words. "
                "Train the run with --tokenizer words to make them agree.",
                stacklevel=1,
            )
        self._latents = diffusion.latents
        self.fingerprint, self.max_length = self._latents.fingerprint, max(4, diffusion.lengths.longest)
        self._framer = LabelFramer(diffusion.vocabulary.tokenizer, self.max_length)

    def read(self, names: Sequence[str]) -> Iterator[Labelled]:
        settings, method = self.settings, self._method
        rows = getattr(settings, names[0])
        if method.labeller:
            texts = read_texts(rows, settings.field, settings.encoding)
            return annotator(method.labeller).labelled(texts, parses=method.kind == "syntax")
        if method.kind == "attribute":
            return read_attributes(rows, settings.field, str(method.labels).split("+"), settings.encoding)
        if method.kind == "pos":
            return read_tags(rows, settings.field, method.labels, settings.encoding)
        return read_trees(rows, method.labels, settings.encoding)

    def frame(self, items: Iterable[Labelled], tally: Tally, folder: Path) -> Iterator[Example]:
        return self._framer.frame(items, tally, folder)

    def objective(self, data: Corpus, valid: Corpus | None, tally: Tally, folder: Path) -> Objective:
        method = self._method
        classifier = KINDS[method.kind](self._latents, found_labels(folder), method.width, method.layers)
        objective = _Classifying(classifier.to(self._device), self._latents, self._device)
        objective.learning_rate = rate_for(method.width)
        return objective


class _Classifying(Objective):
    epochs = 10

    def __init__(self, classifier: Classifier, latents: Latents, device: torch.device) -> None:
        super().__init__()
        self.classifier, self._latents, self._device = classifier, latents, device

    def losses(self, step: Step) -> Iterator[Loss]:
        total = int(self.classifier.items(np.array([len(one.tokens) for one in step.batch])).sum())
        for examples, times, randoms in timed_passes(step, lambda example: len(example.tokens)):
            batch = Batch([len(one.tokens) for one in examples], randoms, self._device)
            inputs = self._latents.noised(np.concatenate([one.tokens for one in examples]), batch, times)
            found = self.classifier(inputs, batch, times)
            yield label_loss(found, examples, self.classifier.items(batch.lengths), total)

    def export(self, folder: Path) -> None:
        self.classifier.save(folder)
