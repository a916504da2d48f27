"""JSON Lines, and JSON documents that hold an array of rows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from penwright.data.lines import Lines, display_name, line_place, sound
from penwright.data.record import Record, attempt
from penwright.errors import InputError
from penwright.records import RESULT_FORMAT

MAX_DOCUMENT_LENGTH = 250_000_000
"""In characters. A document is parsed whole, and is often written on one line."""
MAX_NESTING = 100

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json_lines(path: str | Path, lines: Lines) -> Iterator[Record | InputError]:
    def record(number: int, line: str) -> Record:
        return _checked(Record(line_place(path, number), number, parse_json(sound(line).strip(), path, number)))

    return (attempt(record, number, line) for number, line in lines if line.strip())


def read_json_document(path: str | Path, lines: Lines) -> Iterator[Record | InputError]:
    parts, length = [], 0
    for _, line in lines:
        parts.append(sound(line))
        length += len(line)
        if length > MAX_DOCUMENT_LENGTH:
            raise InputError(f"{display_name(path)}: over {MAX_DOCUMENT_LENGTH:,} characters. Save it as JSON Lines.")
    document = parse_json("".join(parts), path, 1)
    for number, item in enumerate(document if isinstance(document, list) else [document], 1):
        yield attempt(_checked, Record(f"{display_name(path)}, item {number}", number, item))


def parse_json(text: str, path: str | Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = line_place(path, first_line + error.lineno - 1)
        raise InputError(f"{place}: not valid JSON ({error.msg}, column {error.colno}).") from error
    except RecursionError as error:
        raise InputError(f"{line_place(path, first_line)}: JSON nested more than {MAX_NESTING} deep.") from error
    except ValueError as error:
        raise InputError(f"{line_place(path, first_line)}: a number has too many digits.") from error


def _checked(record: Record) -> Record:
    """Refuse here, where the line is known, what would later break a tokenizer or a writer."""
    version = record.fields.get("format")
    if isinstance(version, int) and version > RESULT_FORMAT:
        raise record.error(f"results in format {version}, but this penwright reads up to {RESULT_FORMAT}. Upgrade it.")
    level = [record.content]
    for _ in range(MAX_NESTING + 1):
        inner: list[Any] = []
        for value in level:
            if isinstance(value, str):
                if not value.isascii() and (half := _SURROGATE.search(value)):
                    raise record.error(f"{half[0]!a} is a lone surrogate, half of a character that was cut in two.")
            elif isinstance(value, dict):
                inner += [*value, *value.values()]
            elif isinstance(value, list):
                inner += value
        if not (level := inner):
            return record
    raise record.error(f"JSON nested more than {MAX_NESTING} deep.")
