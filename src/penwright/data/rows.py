"""The one reader: any supported file as a stream of rows."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from pathlib import Path
from typing import Any

from penwright.data.json_files import MAX_DOCUMENT_LENGTH, read_json_document, read_json_lines
from penwright.data.lines import (
    MAX_LINE_LENGTH,
    Lines,
    display_name,
    line_place,
    plain_name,
    read_lines,
    scan_lines,
    sound,
)
from penwright.data.record import Record, attempt
from penwright.data.tables import read_parquet, read_table
from penwright.errors import InputError
from penwright.records import Prompt

MAX_HELD_ROWS, MAX_HELD_LENGTH = 3_000_000, 1_000_000_000

_PROMPT_FIELDS = ("prompt", "text", "messages")
_OBJECT_LINE = re.compile(r'\s*\{\s*".*\}\s*$')
_RESULT_LINE = re.compile(r'\{"format": ?\d+,')


@dataclass(frozen=True)
class Row:
    id: str | int
    """The file's own id, or else the index among the rows, from 0."""
    value: Prompt
    references: tuple[str, ...]
    line: int
    """Where the row starts, from 1. In Parquet and in a JSON array, its position."""
    fields: Mapping[str, Any]
    """The whole record; empty for plain text."""
    place: str = dataclasses.field(default="", compare=False)
    """The file and line, as error messages give them."""


def read_rows(
    path: str | Path,
    *,
    field: str | None = None,
    default_fields: Sequence[str] = _PROMPT_FIELDS,
    encoding: str = "utf-8",
) -> Iterator[Row]:
    """Stream the rows of a file, or of standard input for `-`, skipping blank lines.

    A row's value is its `field`, or without one the first of `default_fields` that it has.
    """
    names = default_fields if field is None else [field]
    return _raising(_rows(_records(path, names, encoding, read_lines), field, names))


def scan_rows(path: str | Path, *, field: str | None = None, encoding: str = "utf-8") -> Iterator[Row | InputError]:
    """Like `read_rows`, but a bad row's error takes its place. Only a fault of the whole file is raised."""
    names = _PROMPT_FIELDS if field is None else [field]
    return _rows(_records(path, names, encoding, scan_lines), field, names)


def _rows(
    records: Iterable[Record | InputError], field: str | None, names: Sequence[str]
) -> Iterator[Row | InputError]:
    def row(index: int, record: Record) -> Row:
        require_field(record, field)
        value = record.prompt(names)
        return Row(record.id_or(index), value, record.references, record.line, record.fields, record.place)

    for index, record in enumerate(one for one in records if isinstance(one, InputError) or not one.blank):
        yield record if isinstance(record, InputError) else attempt(row, index, record)


def _raising[Item](items: Iterable[Item | InputError]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, InputError):
            raise item
        yield item


def held[Item](items: Iterable[Item], path: str | Path, content: Callable[[Item], Any]) -> Iterator[Item]:
    """What a command keeps all at once. A small gzipped file can hold more than any memory."""
    characters = 0
    for count, item in enumerate(items, 1):
        characters += _length(content(item))
        if count > MAX_HELD_ROWS or characters > MAX_HELD_LENGTH:
            raise InputError(
                f"{display_name(path)} has over {MAX_HELD_ROWS:,} rows or {MAX_HELD_LENGTH:,} characters, which is too "
                "much to hold at once. Split it, or take a sample. Training and jobs with --output stream any size."
            )
        yield item


def _length(value: Any) -> int:
    """In characters, or in token ids."""
    if isinstance(value, dict):
        return sum(map(_length, value.values()))
    if isinstance(value, list) and value and not isinstance(value[0], int | float):
        return sum(map(_length, value))
    return length_hint(value)


def require_field(record: Record, field: str | None) -> None:
    if field is not None and not isinstance(record.content, dict):
        raise record.error(f"there is no field '{field}', since only JSON objects and tables have fields.")


def read_records(
    path: str | Path,
    wanted: Sequence[str],
    encoding: str,
    *,
    as_corpus: bool = False,
    has_tables: bool = True,
    in_parallel: bool = False,
) -> Iterator[Record]:
    """Choose the format by suffix. A table's header is known by naming one of the `wanted` columns.

    `as_corpus` knows JSON Lines under any name. Without `has_tables`, a TSV file is lines of text.
    Only files read `in_parallel` keep the blank rows of a table.
    """
    records = _raising(_records(path, wanted, encoding, read_lines, as_corpus, has_tables))
    return records if in_parallel else (record for record in records if not record.optional)


def _records(
    path: str | Path,
    wanted: Sequence[str],
    encoding: str,
    lines_of: Callable[[str | Path, str, int], Lines],
    as_corpus: bool = False,
    has_tables: bool = True,
) -> Iterator[Record | InputError]:
    suffix = plain_name(path).suffix.lower()
    if suffix == ".parquet":
        return read_parquet(path)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    if suffix in (".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz"):
        raise InputError(f"{path} is packed, and only gzip of a single file is read. Unpack it first.")

    lines = lines_of(path, encoding, MAX_DOCUMENT_LENGTH if suffix == ".json" else MAX_LINE_LENGTH)
    top, blanks, first = [], 0, ""
    for number, line in lines:
        if first := line.strip():
            top.append((number, line))
            break
        blanks = number
    lines = chain(((number, "\n") for number in range(1, blanks + 1)), top, lines)

    if first and (suffix == ".csv" or (suffix == ".tsv" and has_tables)):
        return read_table(path, lines, wanted, "," if suffix == ".csv" else "\t")
    if suffix in (".json", ".jsonl", ".ndjson"):
        is_document = first in ("[", "{") or (suffix == ".json" and first and not _OBJECT_LINE.match(first))
        return read_json_document(path, lines) if is_document else read_json_lines(path, lines)
    # Results are known under any name: scored as plain text, they would give plausible wrong numbers.
    if (_OBJECT_LINE if as_corpus or str(path) == "-" else _RESULT_LINE).match(first):
        return read_json_lines(path, lines)
    return (attempt(_text_record, path, number, line) for number, line in lines)


def _text_record(path: str | Path, number: int, line: str) -> Record:
    return Record(line_place(path, number), number, sound(line).removesuffix("\n"), blank=not line.strip())
