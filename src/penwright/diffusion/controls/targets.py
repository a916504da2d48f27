"""From the controls that a user names to what each classifier should say."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from penwright.data.record import fold
from penwright.data.trees import CHAIN, parse_tree
from penwright.diffusion.controls.classifiers import NONE, Classifier, span_item
from penwright.errors import InputError
from penwright.specs import unknown

_SPAN = re.compile(r"\s*(\d{1,6})\s*:\s*(\d{1,6})\s*:\s*(\S+)\s*")


@dataclass
class Target:
    """All the controls of one text."""

    wishes: dict[Classifier, list[tuple[int, Sequence[int]]]] = field(default_factory=dict)
    """Items, each with the labels that will do."""
    scorers: list[Callable[..., Any]] = field(default_factory=list)
    fewest: int = 0
    exactly: int | None = None
    """Tokens in the whole text."""


class TargetReader:
    def __init__(self, name: str, classifier: Callable[[str], Classifier | None], longest: int) -> None:
        self._name, self._open, self._longest = name, classifier, longest
        self._opened: dict[str, Classifier] = {}

    def __call__(self, control: Mapping[str, Any]) -> Target:
        target = Target()
        for name, given in control.items():
            for value in given if isinstance(given, list | tuple) and fold(name) != "pos" else [given]:
                if callable(value):
                    target.scorers.append(value)
                elif fold(name) == "pos":
                    self._tags(target, value.split() if isinstance(value, str) else value)
                elif fold(name) in ("tree", "span"):
                    (self._tree if fold(name) == "tree" else self._span)(target, str(value))
                else:
                    self._attribute(target, name, str(value))
        if target.exactly is not None and target.fewest > target.exactly:
            raise InputError(f"A span ends at token {target.fewest - 1}, but pos or tree has only {target.exactly}.")
        return target

    def _attribute(self, target: Target, name: str, value: str) -> None:
        classifier = self._classifier("attribute")
        item = _index("control", name, [*classifier.labels], others=("pos", "tree", "span"))
        values = [*classifier.labels.values()][item]
        self._wish(target, classifier, item, [_index(f"value of {name}", value, values)])

    def _tags(self, target: Target, tags: Sequence[str]) -> None:
        classifier = self._classifier("pos")
        self._fix_length(target, len(tags))
        for item, tag in enumerate(tags):
            if tag != "*":
                self._wish(target, classifier, item, [_index("tag", tag, classifier.labels["pos"])])

    def _tree(self, target: Target, text: str) -> None:
        classifier = self._classifier("syntax")
        words, spans = parse_tree(text, _phrases(chains := classifier.labels["syntax"]))
        self._fix_length(target, len(words))
        for first, last in itertools.combinations_with_replacement(range(len(words)), 2):
            chain = spans.get((first, last), NONE)
            allowed = [chains.index(chain)] if chain in chains else _chains_with(chain.split(CHAIN), chains)
            self._wish(target, classifier, span_item(first, last), allowed)

    def _span(self, target: Target, text: str) -> None:
        classifier = self._classifier("syntax")
        if not (found := _SPAN.fullmatch(text)) or (first := int(found[1])) > (last := int(found[2])):
            raise InputError(f"span={text!r:.40} should be FIRST:LAST:LABEL, counted from 0, as in 3:5:PP.")
        target.fewest = max(target.fewest, last + 1)
        self._wish(
            target, classifier, span_item(first, last), _chains_with(found[3].split(CHAIN), classifier.labels["syntax"])
        )

    def _fix_length(self, target: Target, tokens: int) -> None:
        if not 0 < tokens <= self._longest:
            raise InputError(f"A control has {tokens:,} tokens, but the model writes from 1 to {self._longest:,}.")
        if target.exactly not in (None, tokens):
            raise InputError(f"One control has {target.exactly} tokens and another {tokens}. They must agree.")
        target.exactly = tokens

    def _classifier(self, kind: str) -> Classifier:
        if (classifier := self._opened.get(kind) or self._open(kind)) is None:
            raise InputError(
                f"{self._name} has no {kind} control. Add one: penwright train control --model RUN --kind {kind}"
            )
        return self._opened.setdefault(kind, classifier)

    @staticmethod
    def _wish(target: Target, classifier: Classifier, item: int, labels: Sequence[int]) -> None:
        target.wishes.setdefault(classifier, []).append((item, labels))


def _index(what: str, given: str, known: Sequence[str], others: Iterable[str] = ()) -> int:
    """Letter case and spacing do not matter, unless they tell two labels apart."""
    for spell in (str, fold):
        if given.strip() and spell(given) in (spelt := [*map(spell, known)]):
            return spelt.index(spell(given))
    raise InputError(unknown(what, given, [*filter(None, known), *others]))


def _phrases(chains: Sequence[str]) -> list[str]:
    return sorted({label for chain in chains[1:] for label in chain.split(CHAIN)})


def _chains_with(labels: Sequence[str], chains: Sequence[str]) -> list[int]:
    """Those that hold the outermost of these labels."""
    phrases = _phrases(chains)
    outermost, *_ = [phrases[_index("phrase", label, phrases)] for label in labels]
    return [index for index, chain in enumerate(chains) if outermost in chain.split(CHAIN)]
