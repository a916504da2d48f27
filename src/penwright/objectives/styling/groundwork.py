"""What a style run starts from: its words, its judge, and a generator that is new or pretrained."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from penwright.data.styles import Piles, Styled, read_styled
from penwright.diffusion.vocabulary import Vocabulary
from penwright.engine.checkpoint import Checkpoint
from penwright.engine.teaching import Pretrained
from penwright.engine.teaching.scratch import save_untrained
from penwright.errors import ModelError
from penwright.metrics.style_judge import JUDGE_FILE, StyleJudge
from penwright.objectives.styling.census import Census
from penwright.objectives.styling.objective import Filling, Materials, Rebuilding
from penwright.style.classifier import Classifier
from penwright.style.fluency import Trigrams
from penwright.style.lexicon import GAPS, Lexicon, style_mark
from penwright.style.sentences import LONGEST
from penwright.style.system import Styles
from penwright.training.corpus import Corpus, Example
from penwright.training.files import explaining_failure
from penwright.training.framing import Tally
from penwright.training.groundwork import Groundwork
from penwright.training.objective import Objective
from penwright.training.room import require_room
from penwright.training.settings import Settings

if TYPE_CHECKING:
    from penwright.objectives.styling.method import Style

_WIDTH, _LAYERS, _SUBWORDS = 192, 2, 4096
_UNTRAINED, _CENSUS = "untrained", "census.json"
_SENTENCES = 1_500_000
"""Without a budget, a run meets about so many."""


class StyleGroundwork(Groundwork):
    def __init__(self, method: Style, settings: Settings, device: torch.device) -> None:
        super().__init__(settings)
        require_room(method.width or _WIDTH, method.layers or _LAYERS, device, stacks=2)
        self._method, self._device, self.model, self.max_length = method, device, settings.model, LONGEST
        self._pretrained = self._open(self.checkpoint(self.model)) if self.model else None
        self.fingerprint = self._pretrained.fingerprint if self._pretrained else None

    def read(self, names: Sequence[str]) -> Iterator[Styled]:
        settings = self.settings
        if isinstance(settings.data, Piles):
            return settings.data.read(settings.field, settings.encoding)
        return read_styled(settings.data, settings.field, str(self._method.labels), settings.encoding)

    def frame(self, items: Iterable[Styled], tally: Tally, folder: Path) -> Iterator[Example]:
        """An example is a sentence: the number of its style, and then those of its words."""
        census, method = Census(items), self._method
        with explaining_failure(folder):
            (folder / _CENSUS).write_text(stated := json.dumps({"names": census.names, "forms": census.forms}))
            StyleJudge.fit(census.names, census.texts, census.styles_of_texts).save(folder / JUDGE_FILE)
            if self._pretrained is None:
                tokenizer = Vocabulary.learn(census.plain_sentences(), "subwords", _SUBWORDS, fewest=2).tokenizer
                stated += tokenizer.to_str()
                marks = _marks(census.names)
                save_untrained(folder / _UNTRAINED, tokenizer, marks, method.width or _WIDTH, method.layers or _LAYERS)
        census.note(tally, stated, Lexicon(census.forms, self._pretrained.tokenizer) if self._pretrained else None)
        return census.examples()

    def objective(self, data: Corpus, valid: Corpus | None, tally: Tally, folder: Path) -> Objective:
        stated, method = json.loads((folder / _CENSUS).read_bytes()), self._method
        pretrained = self._pretrained or self._open(Checkpoint(str(folder / _UNTRAINED)))
        pretrained.add_tokens(_marks(names := stated["names"]))
        piles: list[list[list[int]]] = [[] for _ in names]
        for corpus in (data, valid or ()):
            for row in range(len(corpus)):
                style, *words = corpus[row].tokens.tolist()
                piles[style].append(words)
        classifier = Classifier(pretrained.traits.vocabulary, len(names)).to(self._device)
        lexicon = Lexicon(stated["forms"], pretrained.tokenizer)
        styles = Styles(names, method.method, lexicon, classifier, [*map(Trigrams.count, piles)])
        rate_from_nothing = float(f"{min(2e-3, 0.25 / (method.width or _WIDTH)):.2g}")
        materials = Materials(
            pretrained=pretrained,
            styles=styles,
            sizes=[*map(len, piles)],
            judge=folder / JUDGE_FILE,
            alpha=method.alpha,
            beta=method.beta,
            learning_rate=pretrained.learning_rate if self._pretrained else rate_from_nothing,
        )
        weight = 0.1 if method.style_loss is None else method.style_loss
        objective = Rebuilding(materials, weight) if method.method == "sst" else Filling(materials)
        objective.epochs = min(max(2, _SENTENCES // len(data)), 6 if self._pretrained else 30)
        return objective

    def _open(self, checkpoint: Checkpoint) -> Pretrained:
        if not checkpoint.config().is_encoder_decoder:
            raise ModelError(
                f"{checkpoint.name} is no encoder-decoder model. Name one such as T5, or leave --model out."
            )
        return Pretrained(checkpoint, self._device, lora=None, dropout=self.settings.dropout)


def _marks(names: Sequence[str]) -> list[str]:
    return [*GAPS, *map(style_mark, range(len(names)))]
