"""Files whose rows belong together by position: outputs, their references and their sources."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from penwright.data.lines import display_name
from penwright.data.record import REFERENCE_FIELDS, Record
from penwright.data.rows import read_records, require_field
from penwright.errors import InputError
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
    columns = _aligned([(path, [*map(_lightened, read_records(path, wanted, encoding))]) for path, wanted in files])

    examples = []
    for index, (output, *others) in enumerate(zip(*columns, strict=True)):
        require_field(output, field)
        if not isinstance(text := output.prompt(names), str):
            raise output.error("an output must be text, not token ids or chat messages.")
        if sources is not None:
            source = others.pop().prompt(files[-1][1])
        else:
            is_whole = _is_result(output) and output.fields["settings"]["infill"]
            source = None if is_whole or output.get(["prompt"]) is None else output.prompt(["prompt"])
        given = tuple(one for other in others for one in other.texts(other.value(_REFERENCE_FILE_FIELDS)))
        is_result = _is_result(output) and field is None
        answers = is_result and bool(output.fields["settings"]["answers"])
        given = given if references else output.references
        # In any other table, columns called to and model need not mean a style and its run.
        asked = Asked.of(output.fields["settings"] if _is_result(output) else {**output.fields, "model": None})
        is_verbatim = is_result and len(files) == 1
        examples.append(
            Example(output.id_or(index), text, given, source, answers, is_verbatim, asked if any(asked) else None)
        )
    return examples


def _is_result(record: Record) -> bool:
    return "format" in record.fields and isinstance(record.fields.get("settings"), dict)


def _lightened(record: Record) -> Record:
    """A result's tokens and settings weigh several times as much as its text, and every record is held at once."""
    if not _is_result(record):
        return record
    kept = {name: value for name, value in record.fields.items() if name not in ("tokens", "logprobs", "trace")}
    settings = {name: record.fields["settings"].get(name) for name in ("answers", "infill", *Asked._fields)}
    return replace(record, content=kept | {"settings": settings})


def _aligned(files: list[tuple[str | Path, list[Record]]]) -> list[list[Record]]:
    """Each file's records at one length. Only the blank lines after every file's last text are dropped."""
    ends = [max((n for n, record in enumerate(records, 1) if not record.blank), default=0) for _, records in files]
    length = max(ends)
    for path, records in files:
        if len(records) < length:
            raise InputError(
                f"{display_name(files[ends.index(length)][0])} has {length} rows but {display_name(path)} has "
                f"{len(records)}. Parallel files need one row per example, and a blank line counts as one."
            )
    columns = [records[:length] for _, records in files]
    first_ids, *other_ids = ([str(record.get(["id"])) for record in column] for column in columns)
    for column, ids in zip(columns[1:], other_ids, strict=True):
        if ids != first_ids and sorted(ids) == sorted(first_ids):
            row = next(row for row in range(length) if ids[row] != first_ids[row])
            raise column[row].error(
                f"has id {ids[row]} where {columns[0][row].place} has {first_ids[row]}. Sort the files alike."
            )
    return columns
