"""Files whose rows belong together by position: outputs, their references and their sources."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from penwright.data.alignment import aligned
from penwright.data.lines import display_name
from penwright.data.record import REFERENCE_FIELDS, Record, fold
from penwright.data.rows import held, read_records, require_field
from penwright.records import Asked, Prompt

_REFERENCE_FILE_FIELDS = (*REFERENCE_FIELDS, "text")
_SOURCE_FIELDS = ("source", "prompt", "messages")


@dataclass(frozen=True)
class Example:
    id: str | int
    text: str
    references: tuple[str, ...]
    source: Prompt | None
    answers: bool = False
    """Whether the text is known to be a reply to its source, and not to run on from it."""
    verbatim: bool = False
    """Whether it is a result of `generate` with its own prompt and references, so nothing is trimmed or shifted."""
    asked: Asked | None = None


def read_parallel(
    outputs: str | Path,
    *,
    references: Sequence[str | Path] = (),
    sources: str | Path | None = None,
    field: str | None = None,
    encoding: str = "utf-8",
) -> list[Example]:
    """Join the texts in `outputs` (their `field`, or `text`) with the rows at the same position in the other files.

    A blank line keeps its place, as an empty text or a missing reference. `references` and `sources`
    replace the references and prompts that the outputs carry.
    """
    names = [field or "text"]
    files = [(outputs, names), *((path, list(_REFERENCE_FILE_FIELDS)) for path in references)]
    if sources is not None:
        files.append((sources, [*_SOURCE_FIELDS, "text"]))
    columns = [
        held(map(_lightened, read_records(path, wanted, encoding, in_parallel=True)), path, attrgetter("content"))
        for path, wanted in files
    ]

    examples = []
    for index, (output, *others) in enumerate(aligned([display_name(path) for path, _ in files], columns)):
        require_field(output, None if output.optional else field)
        if not isinstance(text := output.prompt(names), str):
            raise output.error("an output must be text, not token ids or chat messages.")
        source: Prompt | None
        if sources is not None:
            source = others.pop().prompt(files[-1][1])
        else:
            is_whole = _is_result(output) and output.fields["settings"]["infill"]
            source = None if is_whole or output.get(["prompt"]) is None else output.prompt(["prompt"])
        given = tuple(one for other in others for one in other.texts(other.value_or_blank(_REFERENCE_FILE_FIELDS)))
        is_result = _is_result(output) and field is None
        answers = is_result and bool(output.fields["settings"]["answers"])
        given = given if references else output.references
        is_verbatim = is_result and len(files) == 1
        examples.append(Example(output.id_or(index), text, given, source, answers, is_verbatim, _asked(output)))
    return examples


def _asked(record: Record) -> Asked | None:
    if not record.fields:
        return None
    if _is_result(record):
        asked = Asked.of(record.fields["settings"])
    else:
        # In any other table, columns called to and model need not mean a style and its run.
        asked = Asked.of({fold(name): value for name, value in record.fields.items()} | {"model": None})
    return asked if any(asked) else None


def _is_result(record: Record) -> bool:
    return "format" in record.fields and isinstance(record.fields.get("settings"), dict)


def _lightened(record: Record) -> Record:
    """A result's tokens and settings weigh several times as much as its text, and do not count against the limit."""
    if not _is_result(record):
        return record
    kept = {name: value for name, value in record.fields.items() if name not in ("tokens", "logprobs", "trace")}
    settings = {name: record.fields["settings"].get(name) for name in ("answers", "infill", *Asked._fields)}
    return replace(record, content=kept | {"settings": settings})
