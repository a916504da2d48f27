"""The one reader: any supported file as a stream of rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from penwright.data.json_files import MAX_DOCUMENT_LENGTH, read_json_document, read_json_lines
from penwright.data.lines import MAX_LINE_LENGTH, is_gzipped, line_place, read_lines
from penwright.data.record import Record
from penwright.data.tables import read_parquet, read_table
from penwright.errors import InputError
from penwright.records import Prompt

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


def read_rows(
    path: str | Path,
    *,
    field: str | None = None,
    default_fields: Sequence[str] = ("prompt", "text", "messages"),
    encoding: str = "utf-8",
) -> Iterator[Row]:
    """Stream the rows of a file, or of standard input for `-`, skipping blank lines.

    A row's value is its `field`, or without one the first of `default_fields` that it has.
    """
    names = default_fields if field is None else [field]
    records = (record for record in read_records(path, names, encoding) if not record.blank)
    for index, record in enumerate(records):
        require_field(record, field)
        yield Row(record.id_or(index), record.prompt(names), record.references, record.line, record.fields)


def require_field(record: Record, field: str | None) -> None:
    if field is not None and not isinstance(record.content, dict):
        raise record.error(f"there is no field '{field}', since only JSON objects and tables have fields.")


def read_records(
    path: str | Path, wanted: Sequence[str], encoding: str, *, as_corpus: bool = False, has_tables: bool = True
) -> Iterator[Record]:
    """Choose the format by suffix. A table's header is known by naming one of the `wanted` columns.

    `as_corpus` knows JSON Lines under any name. Without `has_tables`, a TSV file is lines of text.
    """
    suffix = Path(Path(path).stem if is_gzipped(path) else path).suffix.lower()
    if suffix == ".parquet":
        return read_parquet(path)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")

    lines = read_lines(path, encoding, MAX_DOCUMENT_LENGTH if suffix == ".json" else MAX_LINE_LENGTH)
    top, first = [], ""
    for number, line in lines:
        top.append((number, line))
        if first := line.strip():
            break
    lines = chain(top, lines)

    if first and (suffix == ".csv" or (suffix == ".tsv" and has_tables)):
        return read_table(path, lines, wanted, "," if suffix == ".csv" else "\t")
    if suffix in (".json", ".jsonl", ".ndjson"):
        is_document = first in ("[", "{") or (suffix == ".json" and first and not _OBJECT_LINE.match(first))
        return read_json_document(path, lines) if is_document else read_json_lines(path, lines)
    # Results are known under any name: scored as plain text, they would give plausible wrong numbers.
    if (_OBJECT_LINE if as_corpus or str(path) == "-" else _RESULT_LINE).match(first):
        return read_json_lines(path, lines)
    return (Record(line_place(path, n), n, line.removesuffix("\n"), blank=not line.strip()) for n, line in lines)
