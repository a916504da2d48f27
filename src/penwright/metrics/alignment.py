"""From what a caller passes to corpora whose examples are known to line up."""

import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

from penwright.errors import InputError, OptionError
from penwright.metrics.corpus import Corpus
from penwright.metrics.splitters import SPLITTERS, choose_splitter
from penwright.records import Generation, Prompt
from penwright.specs import unknown

Outputs: TypeAlias = str | Iterable[str | Generation]
References: TypeAlias = Iterable[str | Iterable[str | None] | None]
Sources: TypeAlias = Iterable[Prompt | None]

_SAMPLE = 100
_ENOUGH_TO_SEE_A_SHIFT = 8


class _System(NamedTuple):
    outputs: list[str]
    references: list[tuple[str, ...]]
    sources: list[Prompt | None]
    ids: list[str | int | None]


def align(
    systems: Sequence[Outputs], references: References | None, sources: Sources | None, splitter: str
) -> list[Corpus]:
    """One corpus per system, all over the same examples and with the same splitter."""
    if splitter != "auto" and splitter not in SPLITTERS:
        raise OptionError(unknown("splitter", splitter, ["auto", *SPLITTERS]))
    if not (unpacked := [_unpack(_listed(outputs)) for outputs in systems]):
        raise InputError("There are no systems to score.")
    size = len(unpacked[0].outputs)
    if sizes := {len(system.outputs) for system in unpacked} - {size}:
        raise InputError(f"One system has {size} outputs and another {sizes.pop()}. They must cover the same examples.")
    if references is not None:
        given = _given_references(_listed(references), size)
        unpacked = [system._replace(references=given) for system in unpacked]
    if sources is not None:
        if len(prompts := _listed(sources)) != size:
            raise InputError(f"There are {size} outputs but {len(prompts)} sources. Give one for each output.")
        unpacked = [system._replace(sources=prompts) for system in unpacked]
    _require_same_examples(unpacked)

    if splitter == "auto":  # References decide if they can, so that systems scored apart still agree.
        texts = [text for system in unpacked for example in system.references for text in example]
        splitter = choose_splitter(texts or [text for system in unpacked for text in system.outputs]).name
    corpora: list[Corpus] = []
    for system in reversed(unpacked):
        corpora.insert(0, Corpus(system.outputs, system.references, system.sources, SPLITTERS[splitter], (*corpora,)))
    if references is not None:
        for corpus in corpora:
            _look_for_misalignment(corpus)
    return corpora


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _text(value: object, role: str, index: int) -> str:
    if not isinstance(value, str):
        raise InputError(f"The {role} of example {index + 1} is {value!r:.60}, which is not text.")
    return unicodedata.normalize("NFC", value)


def _references(example: object, index: int) -> tuple[str, ...]:
    """None and blank texts stand for references that are missing."""
    texts = (_text(value, "reference", index) for value in _listed(example) if value is not None)
    return tuple(text for text in texts if text.strip())


def _unpack(outputs: list[Any]) -> _System:
    if not outputs:
        raise InputError("There are no outputs to score.")
    system = _System([], [], [], [])
    for index, output in enumerate(outputs):
        generated = isinstance(output, Generation)
        system.outputs.append(_text(output.text if generated else output, "output", index))
        system.references.append(_references(output.references, index) if generated else ())
        system.sources.append(output.prompt if generated else None)
        system.ids.append(output.id if generated else None)
    return system


def _given_references(references: list[Any], size: int) -> list[tuple[str, ...]]:
    examples = [_listed(example) for example in references]
    if len(examples) != size:
        transposed = examples and all(len(example) == size for example in examples)
        raise InputError(
            f"There are {size} outputs but references for {len(examples)}. Give one text or list for each output."
            + (" These look transposed: pass list(zip(*references))." if transposed else "")
        )
    return [_references(example, index) for index, example in enumerate(examples)]


def _require_same_examples(systems: list[_System]) -> None:
    for index in range(len(systems[0].outputs) if len(systems) > 1 else 0):
        ids = {str(system.ids[index]) for system in systems if system.ids[index] is not None}
        references = {system.references[index] for system in systems} - {()}
        if len(ids) > 1 or len(references) > 1:
            raise InputError(
                f"The systems differ in the {'id' if len(ids) > 1 else 'references'} of example {index + 1}. "
                "They must cover the same examples in the same order."
            )


def _look_for_misalignment(corpus: Corpus) -> None:
    """Counts cannot show a square of references transposed, or a shift by one. Shared words can."""
    size, references = len(corpus), corpus.references
    sample = range(0, size, -(-size // _SAMPLE))
    terms = cache(lambda text: set(corpus.splitter.terms(text)))

    def fit(arranged: Sequence[Sequence[str]]) -> float:
        pairs = [(terms(corpus.outputs[index]), terms(text)) for index in sample for text in arranged[index]]
        return fmean([len(a & b) / max(1, len(a | b)) for a, b in pairs] or [0])

    clearly_better = 1.3 * fit(references) + 0.05
    if all(len(example) == size for example in references) and fit([*zip(*references, strict=True)]) > clearly_better:
        raise InputError(
            "The references look transposed: each output resembles a column of them more than its own row. "
            "Give one list for each output: list(zip(*references))."
        )
    for shift, side in [(1, "after"), (-1, "before")] if size >= _ENOUGH_TO_SEE_A_SHIFT else []:
        # Only a warning: a dialogue model that parrots the last turn looks just the same.
        if fit([*references[shift:], *references[:shift]]) > clearly_better:
            message = f"The references look shifted by one: outputs resemble the reference {side} their own more."
            warnings.warn(message, stacklevel=2)
