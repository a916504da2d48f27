"""From what a caller passes to corpora whose examples are known to line up."""

import unicodedata
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

from penwright.data import Example
from penwright.errors import InputError, OptionError
from penwright.metrics.corpus import Corpus
from penwright.metrics.splitters import SPLITTERS, choose_splitter
from penwright.records import Asked, Generation, Prompt
from penwright.specs import unknown

type Outputs = str | Generation | Iterable[str | Generation | Example]
type References = Iterable[str | Iterable[str | None] | None]
type Sources = Iterable[Prompt | None]
type Wanted = Mapping[str, Any] | Iterable[Mapping[str, Any] | None]

_SAMPLE = 100
_ENOUGH_TO_SEE_A_SHIFT = 8


class _System(NamedTuple):
    outputs: list[str]
    references: list[tuple[str, ...]]
    sources: list[Prompt | None]
    ids: list[str | int | None]
    verbatim: bool
    asked: list[Asked]


def align(
    systems: Sequence[Outputs],
    references: References | None,
    sources: Sources | None,
    splitter: str,
    controls: Wanted | None = None,
) -> list[Corpus]:
    """One corpus per system, all over the same examples and with the same splitter."""
    if splitter != "auto" and splitter not in SPLITTERS:
        raise OptionError(unknown("splitter", splitter, ["auto", *SPLITTERS]))
    if not (unpacked := [_unpack(listed(outputs)) for outputs in systems]):
        raise InputError("There are no systems to score.")
    size = len(unpacked[0].outputs)
    if sizes := {len(system.outputs) for system in unpacked} - {size}:
        raise InputError(f"One system has {size} outputs and another {sizes.pop()}. They must cover the same examples.")
    _require_same_ids(unpacked)
    if references is not None:
        given = _given_references(listed(references), size)
        unpacked = [system._replace(references=given) for system in unpacked]
    if sources is not None:
        if len(prompts := listed(sources)) != size:
            raise InputError(f"There are {size} outputs but {len(prompts)} sources. Give one for each output.")
        unpacked = [system._replace(sources=prompts, verbatim=False) for system in unpacked]
    if controls is not None:
        each = _given_controls(controls, size)
        unpacked = [
            system._replace(asked=[own._replace(control=new) for own, new in zip(system.asked, each, strict=True)])
            for system in unpacked
        ]
    # A system that was not steered is judged by the controls of one that was.
    common = [next(filter(any, example), Asked()) for example in zip(*(one.asked for one in unpacked), strict=True)]
    answers, asked = _common_references(unpacked), [system.sources for system in unpacked]
    known = [next((source for source in example if source is not None), None) for example in zip(*asked, strict=True)]
    groups = _groups(unpacked, known)

    if splitter == "auto":  # References decide if they can, so that systems scored apart still agree.
        texts = [text for example in answers for text in example]
        splitter = choose_splitter(texts or [text for system in unpacked for text in system.outputs]).name
    corpora: list[Corpus] = []
    for system in reversed(unpacked):
        own = [other if source is None else source for source, other in zip(system.sources, known, strict=True)]
        wanted = [ours if any(ours) else other for ours, other in zip(system.asked, common, strict=True)]
        corpora.insert(
            0, Corpus(system.outputs, answers, own, SPLITTERS[splitter], system.verbatim, groups, (*corpora,), wanted)
        )
    for corpus in corpora:
        if any(answers) and not (corpus.verbatim and references is None):  # Generations cannot lose their own.
            _look_for_misalignment(corpus)
    return corpora


def listed(items: Any) -> list[Any]:
    """One bare string, or anything else that is no collection, is a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def as_turn(prompt: Prompt) -> Prompt:
    """Text that was answered and not continued, as a user's message."""
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def _text(value: object, role: str, index: int) -> str:
    if not isinstance(value, str):
        raise InputError(f"The {role} of example {index + 1} is {value!r:.60}, which is not text.")
    return unicodedata.normalize("NFC", value)


def _references(example: object, index: int) -> tuple[str, ...]:
    """None and blank texts stand for references that are missing."""
    texts = (_text(value, "reference", index) for value in listed(example) if value is not None)
    return tuple(text for text in texts if text.strip())


def _unpack(outputs: list[Any]) -> _System:
    if not outputs:
        raise InputError("There are no outputs to score.")
    system = _System([], [], [], [], all(map(_is_verbatim, outputs)), [*map(_asked, outputs)])
    for index, output in enumerate(outputs):
        carries = isinstance(output, Generation | Example)
        system.outputs.append(_text(output.text if carries else output, "output", index))
        system.references.append(_references(output.references, index) if carries else ())
        system.sources.append(_source(output))
        system.ids.append(output.id if carries else None)
    return system


def _asked(output: object) -> Asked:
    if isinstance(output, Generation):
        return Asked.of(output.settings)
    return output.asked if isinstance(output, Example) and output.asked else Asked()


def _is_verbatim(output: object) -> bool:
    return isinstance(output, Generation) or (isinstance(output, Example) and output.verbatim)


def _source(output: object) -> Prompt | None:
    if isinstance(output, Generation):
        if output.settings.get("infill"):  # The text holds its prompt, so a judge must not read that first.
            return None
        return as_turn(output.prompt) if output.settings.get("answers") else output.prompt
    if isinstance(output, Example) and output.source is not None:
        return as_turn(output.source) if output.answers else output.source
    return None


def _given_references(references: list[Any], size: int) -> list[tuple[str, ...]]:
    examples = [listed(example) for example in references]
    if len(examples) != size:
        transposed = examples and all(len(example) == size for example in examples)
        raise InputError(
            f"There are {size} outputs but references for {len(examples)}. Give one text or list for each output."
            + (" These look transposed: pass list(zip(*references))." if transposed else "")
        )
    return [_references(example, index) for index, example in enumerate(examples)]


def _given_controls(controls: Wanted, size: int) -> list[Mapping[str, Any] | None]:
    each: list[Any] = [controls] * size if isinstance(controls, Mapping) else listed(controls)
    if len(each) != size or not all(isinstance(control, Mapping | None) for control in each):
        raise InputError(f"Give one dictionary of controls, or one for each of the {size} outputs.")
    return each


def _differing(what: str, index: int) -> InputError:
    return InputError(
        f"The systems differ in the {what} of example {index + 1}. They must cover the same examples in the same order."
    )


def _require_same_ids(systems: Sequence[_System]) -> None:
    for ours, theirs in combinations(systems, 2):
        # A file without ids numbers its rows, and those numbers contradict no other id unless they recur out of order.
        strict = (ours.verbatim and theirs.verbatim) or sorted(map(str, ours.ids)) == sorted(map(str, theirs.ids))
        for index, (a, b) in enumerate(zip(ours.ids, theirs.ids, strict=True)):
            if None not in (a, b) and str(a) != str(b) and (strict or index not in (a, b)):
                raise _differing("id", index)


def _common_references(systems: Sequence[_System]) -> list[tuple[str, ...]]:
    common = []
    for index, example in enumerate(zip(*(system.references for system in systems), strict=True)):
        if len(given := set(example) - {()}) > 1:
            raise _differing("references", index)
        common.append(given.pop() if given else ())
    return common


def _groups(systems: Sequence[_System], sources: Sequence[Prompt | None]) -> list[int] | None:
    """Samples for one prompt share its id. If that is the only prompt, they are all there is to vary."""
    numbers: dict[Hashable, int] = {}
    ids = next((system.ids for system in systems if None not in system.ids), ())
    keys = zip(ids, map(str, sources), strict=False)
    groups = [numbers.setdefault(key, len(numbers)) for key in keys]
    return groups if 1 < len(numbers) < len(groups) else None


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
