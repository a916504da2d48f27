"""JSON Lines, and JSON documents that hold an array of rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from penwright.data.lines import Lines, display_name, joined, line_place, sound
from penwright.data.record import MAX_NESTING, Record, attempt
from penwright.errors import InputError
from penwright.records import RESULT_FORMAT

MAX_DOCUMENT_LENGTH = 250_000_000
"""In characters. A document is parsed whole, and is often written on one line."""

_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
"""NaN is what pandas has for a missing value."""


def read_json_lines(path: str | Path, lines: Lines) -> Iterator[Record | InputError]:
    def record(number: int, line: str) -> Record:
        return _checked(Record(line_place(path, number), number, parse_json(sound(line).strip(), path, number)))

    return (attempt(record, number, line) for number, line in lines if line.strip())


def read_json_document(path: str | Path, lines: Lines) -> Iterator[Record | InputError]:
    document = parse_json(joined(path, lines, MAX_DOCUMENT_LENGTH, "Save it as JSON Lines."), path, 1)
    for number, item in enumerate(document if isinstance(document, list) else [document], 1):
        yield attempt(_checked, Record(f"{display_name(path)}, item {number}", number, item))


def parse_json(text: str, path: str | Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = line_place(path, first_line + error.lineno - 1)
        raise InputError(f"{place}: not valid JSON ({error.msg}, column {error.colno}).") from error
    except RecursionError as error:
        raise InputError(f"{line_place(path, first_line)}: JSON nested more than {MAX_NESTING} deep.") from error
    except ValueError as error:
        raise InputError(f"{line_place(path, first_line)}: a number has too many digits.") from error


def _checked(record: Record) -> Record:
    version = record.fields.get("format")
    if isinstance(version, int) and version > RESULT_FORMAT:
        raise record.error(f"results in format {version}, but this penwright reads up to {RESULT_FORMAT}. Upgrade it.")
    return record.checked()
