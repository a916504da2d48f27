"""From the controls that a user names to what each classifier should say."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from penwright.data.controls import NAMES, Controls
from penwright.data.labels import NONE
from penwright.data.record import fold
from penwright.data.trees import chained, parse_tree
from penwright.diffusion.controls.classifiers import Classifier
from penwright.diffusion.planner import Demands
from penwright.engine.charts import span_item
from penwright.errors import InputError
from penwright.specs import unknown

_FOR_ONE_LABEL, _FOR_MANY = 0.03, 0.35
"""The usual fluencies. A single label pulls on few tokens, and may pull harder before the text breaks."""


class Wish(NamedTuple):
    item: int
    labels: Sequence[int]
    """Those that will do."""
    fluency: float


@dataclass
class Target:
    """All the controls of one text."""

    wishes: dict[Classifier, list[Wish]] = field(default_factory=dict)
    scorers: Sequence[Callable[..., Any]] = ()
    demands: Demands = field(default_factory=Demands)

    @property
    def is_scored(self) -> bool:
        return bool(self.wishes or self.scorers)

    def wish(self, classifier: Classifier, item: int, labels: Sequence[int], fluency: float = _FOR_ONE_LABEL) -> None:
        self.wishes.setdefault(classifier, []).append(Wish(item, labels, fluency))


class TargetReader:
    def __init__(self, name: str, classifier: Callable[[str], Classifier | None], longest: int) -> None:
        self._name, self._open, self._longest = name, classifier, longest
        self._opened: dict[str, Classifier] = {}

    def __call__(self, controls: Controls) -> Target:
        target = Target(scorers=controls.scorers)
        for name, value in controls.attributes:
            self._attribute(target, name, value)
        lengths = [self._tree(target, tree) for tree in controls.trees]
        lengths += [self._tags(target, controls.tags)] if controls.tags else []
        if len(set(lengths)) > 1:
            raise InputError(f"One control has {min(lengths)} tokens and another {max(lengths)}. They must agree.")
        for first, last, chain in controls.spans:
            classifier = self._classifier("syntax")
            target.wish(classifier, span_item(first, last), _chains_with(chain, classifier.labels["syntax"]))
        fewest = max((last + 1 for _, last, _ in controls.spans), default=0)
        if lengths and fewest > lengths[0]:
            raise InputError(f"A span ends at token {fewest - 1}, but pos or tree has only {lengths[0]}.")
        target.demands = Demands(fewest, lengths[0] if lengths else None, tuple(controls.phrases))
        return target

    def _attribute(self, target: Target, name: str, value: str) -> None:
        classifier = self._classifier("attribute", f"{name!r} is not {', '.join(NAMES)}, so it is an attribute. ")
        item = _index("control", name, [*classifier.labels], others=NAMES)
        target.wish(classifier, item, [_index(f"value of {name}", value, [*classifier.labels.values()][item])])

    def _tags(self, target: Target, tags: Sequence[str]) -> int:
        classifier = self._classifier("pos")
        for item, tag in enumerate(self._fitting(tags)):
            if tag != "*":
                target.wish(classifier, item, [_index("tag", tag, classifier.labels["pos"])], _FOR_MANY)
        return len(tags)

    def _tree(self, target: Target, text: str) -> int:
        classifier = self._classifier("syntax")
        words, spans = parse_tree(text, _phrases(chains := classifier.labels["syntax"]))
        for first, last in itertools.combinations_with_replacement(range(len(self._fitting(words))), 2):
            chain = spans.get((first, last), NONE)
            allowed = [chains.index(chain)] if chain in chains else _chains_with(chain, chains)
            target.wish(classifier, span_item(first, last), allowed, _FOR_MANY)
        return len(words)

    def _fitting(self, tokens: Sequence[str]) -> Sequence[str]:
        if len(tokens) > self._longest:
            raise InputError(f"A control has {len(tokens):,} tokens, but the model writes from 1 to {self._longest:,}.")
        return tokens

    def _classifier(self, kind: str, why: str = "") -> Classifier:
        if (classifier := self._opened.get(kind) or self._open(kind)) is None:
            raise InputError(
                f"{why}{self._name} has no {kind} control. Add one: penwright train control --model RUN --kind {kind}"
            )
        return self._opened.setdefault(kind, classifier)


def _index(what: str, given: str, known: Sequence[str], others: Iterable[str] = ()) -> int:
    """Letter case and spacing do not matter, unless they tell two labels apart."""
    for spell in (str, fold):
        if spell(given) and spell(given) in (spelt := [*map(spell, known)]):
            return spelt.index(spell(given))
    raise InputError(unknown(what, given, [*filter(None, known), *others]))


def _phrases(chains: Sequence[str]) -> list[str]:
    return sorted({label for chain in chains for label in chained(chain)})


def _chains_with(wanted: str, chains: Sequence[str]) -> list[int]:
    """Those that hold all its labels, or failing that the outermost."""
    phrases = _phrases(chains)
    labels = [phrases[_index("phrase", label, phrases)] for label in chained(wanted)]
    having = ([n for n, chain in enumerate(chains) if {*some} <= {*chained(chain)}] for some in (labels, labels[:1]))
    return next(filter(None, having))
