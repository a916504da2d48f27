"""One run's stages: the classifier, and then a generator that undoes the classifier's deletions."""

import dataclasses
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penwright.decoding.strategies import Greedy
from penwright.engine.checkpoint import Habits
from penwright.engine.teaching import Pretrained
from penwright.objectives.mle import Likelihood
from penwright.style import STYLE_FOLDER, scripts
from penwright.style.deletion import Deletion, budget, delete
from penwright.style.rewriting import SPARE_TOKENS
from penwright.style.system import Styles
from penwright.training.corpus import Corpus, Example
from penwright.training.objective import Loss, Stage, Step

_CLASSIFIER_RATE, _CLASSIFIER_SHARE = 1.5e-3, 0.12
_TRANSFERRED = 4
"""The style loss decodes one in so many sentences, as that costs several updates' time."""
_CHECKED = 2000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Materials:
    """What either method trains, and on what terms."""

    pretrained: Pretrained
    styles: Styles
    sizes: Sequence[int]
    """How many sentences each style has."""
    judge: Path
    """A file to pass on to the run: nothing here reads it."""
    alpha: float
    beta: float
    learning_rate: float


class _Styling(Likelihood):
    def __init__(self, materials: Materials) -> None:
        super().__init__(materials.pretrained)
        self._styles, self.classifier = materials.styles, materials.styles.classifier
        self._judge, self._alpha, self._beta = materials.judge, materials.alpha, materials.beta
        self._balance = np.mean(materials.sizes) / np.array(materials.sizes)
        self.learning_rate = materials.learning_rate
        classifying = Stage("classifier", _CLASSIFIER_SHARE, _CLASSIFIER_RATE / self.learning_rate)
        self.stages = [classifying, Stage("generator", 1 - _CLASSIFIER_SHARE)]

    def losses(self, step: Step) -> Iterator[Loss]:
        self.classifier.train(self.training and step.stage == "classifier")
        draws = dict(zip(map(id, step.batch), step.random.random((len(step.batch), 6)), strict=True))
        for examples in step.passes():
            sentences, styles = self._sentences(examples), [int(one.tokens[0]) for one in examples]
            if step.stage == "classifier":
                yield self._classify(sentences, styles, len(step.batch))
                continue
            with torch.no_grad(), torch.autocast(self.classifier.bias.device.type, enabled=False):
                budgets = [budget(len(words), self._beta) for words in sentences]
                deletions = delete(self.classifier, *self._styles.read(sentences), styles, self._alpha, budgets)
            yield from self._generate(step, sentences, deletions, np.array([draws[id(one)] for one in examples]))

    def conclude(self, valid: Corpus | None, is_late: Callable[[], bool]) -> str | None:
        if valid is None:
            return None
        examples = [valid[row] for row in range(min(len(valid), _CHECKED))]
        with torch.no_grad():
            guesses = self.classifier(*self._styles.read(self._sentences(examples))).argmax(1).cpu().numpy()
        share = np.mean(guesses == [one.tokens[0] for one in examples])
        return f"the classifier tells the style of {share:.1%} of {len(examples):,} held-out sentences"

    def export(self, folder: Path) -> None:
        Habits(styles=True).store(self.pretrained.model.config)
        super().export(folder)
        self._styles.save(folder / STYLE_FOLDER)
        shutil.copy(self._judge, folder / STYLE_FOLDER)

    def _generate(
        self, step: Step, sentences: list[list[str]], deletions: list[Deletion], draws: np.ndarray
    ) -> Iterator[Loss]:
        """`draws` are uniform, a row for each sentence."""
        raise NotImplementedError

    def _sentences(self, examples: Sequence[Example]) -> list[list[str]]:
        return [[*map(self._styles.lexicon.words.__getitem__, one.labels.tolist())] for one in examples]

    def _classify(self, sentences: list[list[str]], styles: list[int], total: int) -> Loss:
        logits = self.classifier(*self._styles.read(sentences))
        weights = torch.tensor(self._balance, dtype=logits.dtype, device=logits.device)
        loss = functional.cross_entropy(logits, self.classifier.tensor(styles), weights, reduction="sum") / total
        return Loss(loss, {"classifier": loss})

    def _reconstruction(self, step: Step, pairs: Sequence[tuple[list[int], list[int]]]) -> Loss:
        """In nats for each word and end of the whole sentences, whose number every process knows."""
        examples = [self._example(*pair) for pair in pairs]
        labels = sum(len(one.labels) for one in examples)
        loss = self.likelihood(self.read(examples), examples, examples) * labels / sum(one.size for one in step.batch)
        return Loss(loss, {"reconstruction": loss})

    def _example(self, source: Sequence[int], target: Sequence[int]) -> Example:
        traits = self.pretrained.traits
        opening = [token for token in (traits.start_token, traits.forced_first) if token is not None]
        end = traits.end_tokens[0]
        return Example(np.array([*opening, *target, end]), 1, np.array([*source, end]))


class Filling(_Styling):
    """The method `gaps`: the generator writes only what was deleted."""

    def _generate(
        self, step: Step, sentences: list[list[str]], deletions: list[Deletion], draws: np.ndarray
    ) -> Iterator[Loss]:
        lexicon, pairs = self._styles.lexicon, []
        for words, deletion, own in zip(sentences, deletions, draws.tolist(), strict=True):
            gaps = _varied_gaps(len(words), deletion.order, *own)
            pairs.append(
                (scripts.gapped_source(lexicon, deletion.style, words, gaps), scripts.fillings(lexicon, words, gaps))
            )
        yield self._reconstruction(step, pairs)


def _varied_gaps(
    length: int, order: Sequence[int], depth: float, wider: float, side: float, other: float, where: float, empty: float
) -> scripts.Gaps:
    """As rewriting makes them: at any depth, with a neighbour, elsewhere, or where nothing is missing."""
    anywhere = int(where * length)
    places = [*order[: 1 + int(depth * len(order))]] if order and other > 0.1 else [anywhere]
    if wider < 0.3:
        places.append(min(max(places[0] + (1 if side < 0.5 else -1), 0), length - 1))
    if empty < 0.06:
        return ((anywhere, anywhere),)
    gaps = scripts.gaps_of(places)
    if empty < 0.16 and not {anywhere - 1, anywhere} & {*places}:
        return tuple(sorted([*gaps, (anywhere, anywhere)]))[: scripts.MOST_GAPS]
    return gaps


class Rebuilding(_Styling):
    """The Stable Style Transformer. The style loss joins in once the generator can write."""

    def __init__(self, materials: Materials, style_loss: float) -> None:
        super().__init__(materials)
        self._style_loss = style_loss
        if style_loss:
            classifying, generating = self.stages
            joint = Stage("style", 0.15, 0.2, judged_by=None)
            self.stages = [classifying, dataclasses.replace(generating, share=generating.share - joint.share), joint]

    def transfer_loss(self, sources: Sequence[list[int]], targets: Sequence[int], limit: int) -> Tensor:
        """The sum of -log p(target style), with each token of the greedy outputs as its mean embedding."""
        traits = self.pretrained.traits
        results = self.write([[*source, traits.end_tokens[0]] for source in sources], Greedy(), max_new_tokens=limit)
        outputs = [scripts.written(result, traits) for result in results]
        reading = self.read([self._example(*pair) for pair in zip(sources, outputs, strict=True)])
        starts = np.cumsum(reading.grid.lengths) - reading.grid.lengths + (traits.forced_first is not None)
        self.classifier.requires_grad_(False)
        try:
            vectors = reading.head(reading.features).float().softmax(1) @ self.classifier.embed.weight
            rows = [start + np.arange(len(output)) for start, output in zip(starts, outputs, strict=True)]
            logits = self.classifier(self.classifier.products(vectors), rows)
        finally:
            self.classifier.requires_grad_(True)
        return functional.cross_entropy(logits, self.classifier.tensor(targets), reduction="sum")

    def _generate(
        self, step: Step, sentences: list[list[str]], deletions: list[Deletion], draws: np.ndarray
    ) -> Iterator[Loss]:
        lexicon, count = self._styles.lexicon, len(self._styles.names)
        contents = [
            scripts.content_source(lexicon, one.style, words, one.left)
            for words, one in zip(sentences, deletions, strict=True)
        ]
        yield self._reconstruction(step, [*zip(contents, map(lexicon.spell, sentences), strict=True)])
        if step.stage == "style":
            some = np.flatnonzero(draws[:, 0] * _TRANSFERRED < 1).tolist() or [0]
            targets = [(deletions[one].style + 1 + int(draws[one, 1] * (count - 1))) % count for one in some]
            sources = [[lexicon.mark(target), *contents[one][1:]] for one, target in zip(some, targets, strict=True)]
            limit = max(len(lexicon.spell(sentences[one])) for one in some) + SPARE_TOKENS
            loss = self.transfer_loss(sources, targets, limit) * _TRANSFERRED / len(step.batch)
            yield Loss(self._style_loss * loss, {"style": loss})
