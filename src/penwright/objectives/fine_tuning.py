"""The methods that go on training a causal or encoder-decoder model."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from penwright.data.corpora import Item
from penwright.defaults import DEFAULT_TRAINED_MODEL
from penwright.engine.teaching import Pretrained
from penwright.errors import OptionError
from penwright.objectives.method import Method
from penwright.training.corpus import Corpus, Example
from penwright.training.framing import Framer, Tally
from penwright.training.groundwork import Groundwork
from penwright.training.objective import Objective
from penwright.training.settings import Settings


class FineTuning(Method):
    def groundwork(self, settings: Settings, device: torch.device) -> Groundwork:
        if settings.images is not None:
            raise OptionError(f"{self.name} does not learn from images. analog-bits and d3pm do.")
        return _Generator(self, settings, device)

    def build(self, pretrained: Pretrained) -> Objective:
        raise NotImplementedError


class _Generator(Groundwork):
    def __init__(self, method: FineTuning, settings: Settings, device: torch.device) -> None:
        super().__init__(settings)
        self._method, self.model = method, settings.model or DEFAULT_TRAINED_MODEL
        checkpoint = self.checkpoint(self.model)
        self._pretrained = Pretrained(checkpoint, device, lora=settings.lora, dropout=settings.dropout)
        self._framer = Framer(self._pretrained.tokenizer, self._pretrained.traits, settings)
        self.fingerprint, self.max_length = self._pretrained.fingerprint, self._framer.max_length

    def frame(self, items: Iterable[Item], tally: Tally, folder: Path) -> Iterator[Example]:
        return self._framer.frame(items, tally)

    def objective(self, data: Corpus, valid: Corpus | None, tally: Tally, folder: Path) -> Objective:
        self._framer.teach(self._pretrained.model, tally)
        return self._method.build(self._pretrained)
