"""Joining files by position, so that no blank line shifts one against another."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from penwright.data.lines import display_name
from penwright.data.record import Record
from penwright.errors import InputError

type Joined = tuple[Record, ...]


def aligned(names: Sequence[str], files: Sequence[Iterator[Record]]) -> Iterator[Joined]:
    """A record of each file at a time. Only the blank lines after every file's last text are dropped."""
    if names.count(display_name("-")) > 1:
        raise InputError("Only one of the files can be standard input.")
    return _in_one_order(_of_one_length(names, _settled(names, files)))


def _settled(names: Sequence[str], files: Sequence[Iterator[Record]]) -> Iterator[Sequence[Record | None]]:
    """A stream, up to a blank row that some tables have and other files lack. Only the lengths tell if that counts."""
    for row in itertools.zip_longest(*files):
        if not any(record and record.optional for record in row):
            yield row
        elif not all(record and record.optional for record in row):
            rests = [[record, *file] if record else [] for record, file in zip(row, files, strict=True)]
            yield from itertools.zip_longest(*_with_or_without_blank_rows(names, rests))


def _with_or_without_blank_rows(names: Sequence[str], files: list[list[Record]]) -> list[list[Record]]:
    without = [[record for record in file if not record.optional] for file in files]
    fitting = [reading for reading in (without, files) if min(map(len, reading)) >= max(map(_filled_length, reading))]
    if len(fitting) == 2 and _texts(without) != _texts(files):
        blank = min((record for file in files for record in file if record.optional), key=lambda record: record.line)
        raise blank.error(
            f"this blank row may be an empty text or nothing at all, and {' and '.join(names)} pair up differently "
            'each way. Delete the blank rows, or write "" for an empty text.'
        )
    return fitting[0] if fitting else without


def _filled_length(file: Sequence[Record]) -> int:
    return max((count for count, record in enumerate(file, 1) if not record.blank), default=0)


def _texts(files: list[list[Record]]) -> list[Joined]:
    return [row for row in zip(*files, strict=False) if not all(record.blank for record in row)]


def _of_one_length(names: Sequence[str], rows: Iterator[Sequence[Record | None]]) -> Iterator[Joined]:
    waiting: Joined = ()
    blanks = 0
    for count, row in enumerate(rows):
        records = tuple(filter(None, row))
        if len(records) < len(row):
            _refuse_more(names, count, itertools.chain([row], rows), names[row.index(None)])
        elif all(record.blank for record in records):
            waiting, blanks = records, blanks + 1
        else:
            yield from itertools.repeat(waiting, blanks)
            yield records
            blanks = 0


def _refuse_more(names: Sequence[str], count: int, rest: Iterable[Sequence[Record | None]], short: str) -> None:
    texts = (
        (number, name)
        for number, row in enumerate(rest, count + 1)
        for name, record in zip(names, row, strict=True)
        if record and not record.blank
    )
    if longest := max(texts, default=None):
        raise InputError(
            f"{longest[1]} has {longest[0]} rows but {short} has {count}. "
            "Parallel files need one row per example, and a blank line counts as one."
        )


def _in_one_order(rows: Iterable[Joined]) -> Iterator[Joined]:
    """Files may number their rows in different ways, so only the same ids in another order are refused."""
    first_seen: dict[int, tuple[Record, Record]] = {}
    # Sums of hashes are equal if the ids are, in any order, and take no memory.
    balance: dict[int, int] = {}
    for row in rows:
        for file, other in enumerate(row[1:]):
            if (own := _id(other)) != (wanted := _id(row[0])):
                first_seen.setdefault(file, (row[0], other))
                balance[file] = balance.get(file, 0) + hash(own) - hash(wanted)
        yield row
    for file, (first, other) in first_seen.items():
        if not balance[file]:
            raise other.error(f"has id {_id(other)} where {first.place} has {_id(first)}. Sort the files alike.")


def _id(record: Record) -> str:
    return str(record.get(["id"])) if record.fields else "None"
