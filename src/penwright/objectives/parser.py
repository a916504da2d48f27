"""`train parser`: a constituency parser, to label texts for a syntax control and to judge its success."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from penwright.data.labels import Labelled, read_trees
from penwright.engine.charts import span_counts
from penwright.engine.parser import ChartParser
from penwright.engine.teaching import MaskedLM
from penwright.engine.teaching.pretrained import fingerprint
from penwright.objectives.labelling import LabelFramer, found_labels, label_loss
from penwright.objectives.method import Method
from penwright.training.corpus import Corpus, Example
from penwright.training.framing import Tally
from penwright.training.groundwork import Groundwork
from penwright.training.objective import Loss, Objective, Step
from penwright.training.settings import FOR_GENERATORS, Settings

DEFAULT_ENCODER = "distilbert/distilbert-base-uncased"
_LENGTH = 128


class Parser(Method):
    """Teach a masked language model to parse, from trees in Penn's brackets."""

    name = "parser"

    labels: str | None = None
    """The column that holds the trees, by default tree."""

    def groundwork(self, settings: Settings, device: torch.device) -> Groundwork:
        settings.refuse(self.name, *FOR_GENERATORS, "images", "truncate", "field")
        return _ParserGroundwork(self, settings, device)


class _ParserGroundwork(Groundwork):
    def __init__(self, method: Parser, settings: Settings, device: torch.device) -> None:
        super().__init__(settings)
        self._method, self.model = method, settings.model or DEFAULT_ENCODER
        self._encoder = MaskedLM(self.checkpoint(self.model), device, settings.dropout)
        self.fingerprint = fingerprint(self._encoder)
        self.max_length = min(settings.max_length or _LENGTH, self._encoder.window)
        self._framer = LabelFramer(self._encoder.plain_tokenizer(), self.max_length)

    def read(self, names: Sequence[str]) -> Iterator[Labelled]:
        return read_trees(getattr(self.settings, names[0]), self._method.labels, self.settings.encoding)

    def frame(self, items: Iterable[Labelled], tally: Tally, folder: Path) -> Iterator[Example]:
        return self._framer.frame(items, tally, folder)

    def objective(self, data: Corpus, valid: Corpus | None, tally: Tally, folder: Path) -> Objective:
        return _Parsing(ChartParser(self._encoder, found_labels(folder)["syntax"]))


class _Parsing(Objective):
    epochs, batch_factor, learning_rate = 8, 0.5, 2e-4

    def __init__(self, parser: ChartParser) -> None:
        super().__init__()
        self.parser = parser
        parser.encoder.model.requires_grad_(False).base_model.requires_grad_()
        # A treebank shows few words, and the others should stay where they are beside them.
        parser.encoder.model.get_input_embeddings().requires_grad_(False)

    def losses(self, step: Step) -> Iterator[Loss]:
        total = sum(len(one.tokens) for one in step.batch)
        for examples in step.passes():
            texts = [one.tokens for one in examples]
            yield label_loss(self.parser(texts), examples, span_counts(np.array([*map(len, texts)])), total)

    def export(self, folder: Path) -> None:
        self.parser.save(folder)
