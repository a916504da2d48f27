"""What the commands that write texts do with them."""

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from penwright.cli.arguments import InputArguments, OutputArguments
from penwright.cli.progress import counting_bar, with_progress
from penwright.cli.terminal import show_json, tell
from penwright.errors import InputError, PenwrightError
from penwright.records import Generation

if TYPE_CHECKING:
    from rich.progress import Progress

    from penwright.batch import Job, Request
    from penwright.data import Row


def of_rows(results: Iterable[Generation], rows: Sequence[Row], samples: int, doing: str) -> Iterator[Generation]:
    """With their rows' ids and references, under a progress bar."""
    total = len(rows) * samples
    for index, result in enumerate(with_progress(results, total, doing) if total > 1 else results):
        row = rows[index // samples]
        yield dataclasses.replace(result, id=row.id, references=row.references)


def deliver(results: Iterable[Generation], destination: OutputArguments) -> None:
    """As JSON Lines: to a file, and with --json or without a file to standard output."""
    from penwright.data import write_jsonl

    def rows() -> Iterator[dict[str, object]]:
        for result in results:
            if destination.json:
                show_json(result.to_json())
            yield result.to_json()

    if destination.output is None or str(destination.output) == "-":
        for result in results:
            show_json(result.to_json())
    else:
        write_jsonl(destination.output, rows(), overwrite=destination.overwrite)


def run_as_job(
    job: Job, requests: Iterable[Request], source: InputArguments, destination: OutputArguments, doing: str
) -> None:
    """Bad rows are told as they are met, and make the command fail once the rest are done."""
    from penwright.batch import Ray, run_job

    output = destination.output
    assert output is not None
    ray = None if destination.ray is None else Ray(next(iter(destination.ray), None), destination.workers)
    with counting_bar(doing) as bar:
        reporter = _Reporter(bar, output, echo=sys.stdout if destination.json else None)
        if not bar.disable and source.input not in (None, "-") and Path(str(source.input)).is_file():
            threading.Thread(target=reporter.count, args=(source,), daemon=True).start()
        # Ray prints its notices, such as that of a dead worker, where only results belong.
        with contextlib.redirect_stdout(sys.stderr):
            summary = run_job(
                job, requests, output, sources=source.files, overwrite=destination.overwrite, ray=ray, onlooker=reporter
            )
    if summary.failed:
        rest = f"The others are in {output}" if summary.failed < summary.rows else "Nothing was written"
        raise InputError(f"{summary.failed:,} of {summary.rows:,} rows failed. {rest}.")


class _Reporter:
    def __init__(self, bar: Progress, output: Path, *, echo: TextIO | None) -> None:
        self._bar, self._task, self._output, self._echo = bar, bar.add_task("", total=None), output, echo

    def count(self, source: InputArguments) -> None:
        """Read the input once more, to tell how long the job will take. The job itself reports any fault in it."""
        with contextlib.suppress(PenwrightError):
            self._bar.update(self._task, total=sum(1 for _ in source.scan()))

    def resuming(self, rows: int, *, is_finished: bool) -> None:
        self._bar.reset(self._task, completed=rows)
        if is_finished:
            tell(f"{self._output} is already complete, so there is nothing to resume")
        else:
            tell(f"resuming {self._output} after row {rows:,}")

    def failed(self, message: str) -> None:
        tell(f"skipped {message}")

    def wrote(self, row: int, results: Sequence[Mapping[str, Any]]) -> None:
        self._bar.update(self._task, completed=row)
        for result in results if self._echo else ():
            show_json(result, self._echo)
