"""Writing results."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from penwright.data.lines import open_binary
from penwright.errors import InputError


def write_jsonl(path: str | Path, rows: Iterable[Mapping[str, Any]], *, overwrite: bool = False) -> int:
    """Write one JSON object a line, gzipped if `path` ends in `.gz`, and return how many.

    The file is opened before the first row is asked for, so that a bad path fails before long work,
    and each row is flushed, so that an interrupted run keeps all that it finished.
    """
    path = Path(path)
    with _explaining_failure(path):
        if not overwrite and path.is_file() and path.stat().st_size:
            raise InputError(f"{path} already exists. Choose another name, or ask to overwrite it.")
        file = open_binary(path, "wb")
    count = 0
    try:
        for row in rows:
            # A lone surrogate has no UTF-8 form, and its backslash form is its JSON escape.
            line = f"{json.dumps(dict(row), ensure_ascii=False)}\n".encode(errors="backslashreplace")
            with _explaining_failure(path):
                file.write(line)
                file.flush()
            count += 1
    finally:
        with _explaining_failure(path):
            file.close()
    return count


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
