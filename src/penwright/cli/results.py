"""What the commands that write texts do with them."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from penwright.cli.terminal import show_json, with_progress
from penwright.records import Generation

if TYPE_CHECKING:
    from penwright.data import Row


def of_rows(results: Iterable[Generation], rows: Sequence["Row"], samples: int, doing: str) -> Iterator[Generation]:
    """With their rows' ids and references, under a progress bar."""
    total = len(rows) * samples
    for index, result in enumerate(with_progress(results, total, doing) if total > 1 else results):
        row = rows[index // samples]
        yield dataclasses.replace(result, id=row.id, references=row.references)


def deliver(results: Iterable[Generation], output: Path | None, *, echo: bool, overwrite: bool) -> None:
    """As JSON Lines: to a file, and with `echo` or without a file to standard output."""
    from penwright.data import write_jsonl

    def rows() -> Iterator[dict[str, object]]:
        for result in results:
            if echo:
                show_json(result.to_json())
            yield result.to_json()

    if output is None or str(output) == "-":
        for result in results:
            show_json(result.to_json())
    else:
        write_jsonl(output, rows(), overwrite=overwrite)
