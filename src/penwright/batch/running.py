"""The one reader and the one writer of a job, wherever its rows are computed."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Unpack

from penwright.batch.cluster import Ray
from penwright.batch.job import Job, Request, requests_of
from penwright.batch.stamps import Progress, read_progress, skip_finished, stamped
from penwright.batch.worker import in_this_process
from penwright.data import scan_rows
from penwright.data.journal import can_be_resumed, open_journal
from penwright.data.lines import display_name
from penwright.data.results import json_line
from penwright.decoding.strategy import AnyStrategy, parse_any_strategy
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import InputError, OptionError
from penwright.options import GenerateKeywords

if TYPE_CHECKING:
    from penwright.loading import AnyModel

KEPT_FAILURES = 1000


@dataclass
class Summary:
    rows: int = 0
    """Of the input, good and bad."""
    resumed: int = 0
    """How many of them an earlier run had dealt with."""
    failed: int = 0
    """How many have no results, from this run or an earlier one."""
    failures: list[str] = field(default_factory=list)
    """The place and the cause of the first thousand."""


class Onlooker(Protocol):
    """Is told how a job goes."""

    def resuming(self, rows: int, *, is_finished: bool) -> None:
        """The output already answers this many rows, and they may be all."""

    def failed(self, message: str) -> None: ...

    def wrote(self, row: int, results: Sequence[Mapping[str, Any]]) -> None:
        """The results of the row with this number, from 1, are in the file."""


def generate_file(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    strategy: str | AnyStrategy = "auto",
    *,
    field: str | None = None,
    encoding: str = "utf-8",
    loading: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    ray: Ray | None = None,
    **options: Unpack[GenerateKeywords],
) -> Summary:
    """Write the results for a file of any size as JSON Lines, or resume doing so. Bad rows are left out and counted.

    `model` is a name or a folder, `loading` has the options of `load`, and `options` are those of `generate`.
    """
    if not isinstance(model, str | os.PathLike):
        raise OptionError(f"generate_file knows a model by its files. Give its name or folder, not {model!r:.60}.")
    name, how = os.fspath(model), dict(loading or {})

    def load() -> AnyModel:
        import penwright.loading

        return penwright.loading.load(name, **how)

    job = Job(model=name, strategy=parse_any_strategy(strategy), options=options, loading=how, load=load)
    rows = scan_rows(source := os.fspath(input), field=field, encoding=encoding)
    requests = requests_of(rows, with_controls=options.get("to") is None)
    return run_job(job, requests, Path(output), sources=[source], overwrite=overwrite, ray=ray)


def run_job(
    job: Job,
    requests: Iterable[Request],
    output: Path,
    *,
    sources: Sequence[str],
    overwrite: bool = False,
    ray: Ray | None = None,
    onlooker: Onlooker | None = None,
) -> Summary:
    """`sources` name where the rows come from. The output is not touched until there is a result to put in it."""
    summary, reading = Summary(), _Reading(requests)

    def fail(message: str) -> None:
        summary.failed += 1
        summary.failures += [message] * (summary.failed <= KEPT_FAILURES)
        if onlooker:
            onlooker.failed(message)

    _require_apart(output, sources)
    if reading.is_over():
        reading.raise_any_fault()
        raise InputError(f"{display_name(sources[0]) if sources else 'The input'} has no prompts.")
    with open_journal(output) as journal:
        identity = job.identity()
        progress = Progress() if overwrite else read_progress(journal, identity, job.checked_options.samples)
        try:
            earlier_failures = skip_finished(reading, progress, journal)
        except InputError:
            reading.raise_any_fault()
            raise
        journal.kept, summary.rows, summary.resumed = progress.mark, progress.rows, progress.rows
        if onlooker and progress.rows:
            onlooker.resuming(progress.rows, is_finished=reading.is_over() and not reading.fault)
        for message in earlier_failures:
            fail(message)

        with contextlib.closing((ray.outcomes if ray else in_this_process)(job, identity, reading)) as outcomes:
            for request, results, failure in outcomes:
                summary.rows = request.number
                if failure:
                    fail(failure)
                    continue
                lines = [stamped(result, identity, request) for result in results]
                journal.add(b"".join(map(json_line, lines)))
                if onlooker:
                    onlooker.wrote(request.number, lines)
        if journal.kept.offset:
            journal.finish()
    reading.raise_any_fault()
    return summary


def _require_apart(output: Path, sources: Sequence[str]) -> None:
    if not can_be_resumed(output):
        raise InputError(f"{output} is not a regular file, so a job cannot be kept in it. Name a file.")
    for source in sources:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(0) if source == "-" else Path(source).stat(), output.stat()):
                raise InputError(f"{output} is the input too. Choose another --output.")


class _Reading(Iterator[Request]):
    """Ends quietly at a fault of the whole file, such as a cut gzip stream, so that the rows before it are finished."""

    def __init__(self, requests: Iterable[Request]) -> None:
        self._requests, self._ahead = iter(requests), list[Request]()
        self.fault: InputError | None = None

    def __next__(self) -> Request:
        if self.is_over():
            raise StopIteration
        return self._ahead.pop()

    def is_over(self) -> bool:
        if not self._ahead:
            try:
                self._ahead += itertools.islice(self._requests, 1)
            except InputError as error:
                self.fault = error
        return not self._ahead

    def raise_any_fault(self) -> None:
        if self.fault:
            raise self.fault
