"""Each result is stamped with its job and its row, so the output file alone tells how far a job has come."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from penwright.batch.job import Identity, Request
from penwright.data.journal import Journal, Mark
from penwright.errors import InputError, require_format
from penwright.records import RESULT_FORMAT, Generation

STAMP_FORMAT = 1
_RESULT_START = f'{{"format": {RESULT_FORMAT}, "id": '.encode()
_WAY_OUT = "Choose another --output, or replace it with --overwrite."
_OTHER = {
    "model": "another model or precision, or the model has changed since",
    "strategy": "another strategy, or another version of penwright",
    "options": "other options, such as the seed, the limits or the number of samples",
}


def stamped(result: Generation, identity: Identity, request: Request) -> dict[str, Any]:
    stamp = {"format": STAMP_FORMAT, **identity._asdict(), "row": request.number, "input": request.history}
    return result.to_json() | {"job": stamp}


@dataclass
class Progress:
    """How much of the input an output file answers."""

    rows: int = 0
    history: str = ""
    mark: Mark = Mark()  # noqa: RUF009 - a tuple
    missing: list[range] = field(default_factory=list)
    """The numbers of the rows among those that have no results."""


class _Stamp(NamedTuple):
    row: int
    history: str


def read_progress(journal: Journal, identity: Identity, samples: int) -> Progress:
    """Up to the last row that has all its samples. A file that holds anything but this job's results is refused."""
    progress, latest, count, gaps = Progress(), _Stamp(0, ""), samples, list[range]()
    for number, item in _stamps(journal, identity):
        if isinstance(item, Mark):
            if count == samples:
                progress.rows, progress.history, progress.mark = latest.row, latest.history, item
                progress.missing += gaps
                gaps.clear()
        elif item == latest and count < samples:
            count += 1
        elif item.row > latest.row and count == samples:
            gaps += filter(None, [range(latest.row + 1, item.row)])
            latest, count = item, 1
        else:
            raise InputError(f"{journal.path}, line {number}: results are doubled, missing or moved. {_WAY_OUT}")
    return progress


def skip_finished(requests: Iterator[Request], progress: Progress, journal: Journal) -> list[str]:
    """Read the rows that are done, to be sure that they are the same. Gives the failures among them."""
    missing, failures, history = {*itertools.chain(*progress.missing)}, [], ""
    for request in itertools.islice(requests, progress.rows):
        history = request.history
        if request.number in missing:
            failures.append(request.flaw or f"{request.place}: an earlier run left this row without a result.")
    if history != progress.history:
        raise InputError(
            f"{journal.path} was made from another input, or the first {progress.rows:,} row(s) have changed since. "
            f"{_WAY_OUT}"
        )
    return failures


def _stamps(journal: Journal, identity: Identity) -> Iterator[tuple[int, _Stamp | Mark]]:
    number = 0
    try:
        for item in journal.contents():
            if isinstance(item, Mark):
                yield number, item
            elif not _is_torn(item, is_first=not number):
                stamp = _stamp(json.loads(item)["job"], journal, identity)
                yield (number := number + 1), stamp
    except InputError:
        raise
    except ValueError, KeyError, TypeError, RecursionError:
        cause = f"its line {number + 1} is no result of this job" if number else "holds no job to resume"
        raise InputError(f"{journal.path} already exists, and {cause}. {_WAY_OUT}") from None


def _is_torn(line: bytes, *, is_first: bool) -> bool:
    """With no stamp before it, only what looks like the start of a result is taken for one."""
    if line.endswith(b"\n"):
        return False
    if not is_first:
        return True
    try:
        json.loads(line)
    except ValueError:
        return line.startswith(_RESULT_START[: len(line)])
    return False


def _stamp(stored: dict[str, Any], journal: Journal, identity: Identity) -> _Stamp:
    require_format(journal.path, stored["format"], STAMP_FORMAT)
    if others := [_OTHER[name] for name, value in identity._asdict().items() if stored[name] != value]:
        raise InputError(
            f"{journal.path} already exists, and was made with {'; and '.join(others)}. Repeat its command to resume "
            f"it: each row shows its settings. {_WAY_OUT}"
        )
    return _Stamp(int(stored["row"]), stored["input"])
