"""Writing results as JSON Lines."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from penwright.data.journal import can_be_resumed, open_journal
from penwright.data.lines import open_binary
from penwright.data.writing import explaining_failure
from penwright.errors import InputError


def write_jsonl(path: str | Path, rows: Iterable[Mapping[str, Any]], *, overwrite: bool = False) -> int:
    """Write one JSON object a line, gzipped if `path` ends in `.gz`, and return how many.

    A bad path fails before the first row is asked for, an old file stays until there is a row to put in its place,
    and each row is flushed, so that an interrupted run keeps all that it finished.
    """
    path, count = Path(path), 0
    if not can_be_resumed(path):
        return _write_to_pipe(path, rows)
    with open_journal(path) as journal:
        if not overwrite and path.stat().st_size:
            raise InputError(f"{path} already exists. Choose another name, or ask to overwrite it.")
        for row in rows:
            journal.add(json_line(row))
            count += 1
        if not count:
            journal.add(b"")
        journal.finish()
    return count


def _write_to_pipe(path: Path, rows: Iterable[Mapping[str, Any]]) -> int:
    count = 0
    with explaining_failure(path), open_binary(path, "wb") as file:
        for row in rows:
            file.write(json_line(row))
            file.flush()
            count += 1
    return count


def json_line(row: Mapping[str, Any]) -> bytes:
    # A lone surrogate has no UTF-8 form, and its backslash form is its JSON escape.
    return f"{json.dumps(dict(row), ensure_ascii=False)}\n".encode(errors="backslashreplace")
