"""What a model is trained on: documents, pairs of source and target, and dialogues. All are streamed."""

import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from penwright.data.alignment import aligned
from penwright.data.lines import display_name
from penwright.data.record import REFERENCE_FIELDS, Record, fold, messages_in, quoted
from penwright.data.rows import Row, held, read_records, require_field
from penwright.data.turns import as_messages, split_turns, unspaced
from penwright.records import Message

_SOURCE_FIELDS = ("source", "prompt")
_TARGET_FIELDS = ("target", "completion", "response", *REFERENCE_FIELDS)
_TEXT_FIELDS = ("messages", "text", *_SOURCE_FIELDS)

type Rows = str | os.PathLike[str] | Iterable[Any]
"""A file's name, or what its rows would be."""


@dataclass(frozen=True)
class Document:
    place: str
    text: str | Sequence[int]


@dataclass(frozen=True)
class Pair:
    place: str
    source: str | Sequence[Message]
    target: str


@dataclass(frozen=True)
class Dialogue:
    place: str
    messages: Sequence[Message]


type Item = Document | Pair | Dialogue


def read_corpus(
    rows: Rows,
    *,
    field: str | None = None,
    target_field: str | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
    check: Callable[[Record], None] | None = None,
) -> Iterator[Item]:
    """The items of one file. A source with several references makes a pair with each, and blank texts are skipped."""
    names = [field] if field else _TEXT_FIELDS
    for record in records_of(rows, names, encoding, separator):
        if record.blank:
            continue
        if check:
            check(record)
        require_field(record, field or target_field)
        if targets := _target_names(record, field, target_field):
            yield from _pairs(_matched(record, field, targets, separator))
        elif item := _item(record, names, separator):
            yield item


def read_pairs(
    sources: Rows, targets: Rows, *, separator: str | None = None, encoding: str = "utf-8"
) -> Iterator[Pair]:
    """The rows of two files, joined by position. A blank line keeps its place, and its pair is skipped."""
    return (pair for match in _joined(sources, targets, separator, encoding) for pair in _pairs(match))


def read_sources(
    path: Rows,
    *,
    target: Rows | None = None,
    field: str | None = None,
    target_field: str | None = None,
    encoding: str = "utf-8",
) -> list[Row]:
    """A row for each distinct source, with the references that a parallel file or a field has for it, if any."""
    if target is not None:
        matches = _joined(path, target, None, encoding)
    else:
        records = (
            record for record in records_of(path, [field] if field else _TEXT_FIELDS, encoding) if not record.blank
        )
        matches = (_matched(record, field, _target_names(record, field, target_field), None) for record in records)
    groups: dict[str, list[_Match]] = {}
    for match in held(matches, name_of(path), lambda match: match.record.content):
        if match.source:
            groups.setdefault(repr(match.source), []).append(match)
    return [
        Row(
            record.id_or(index),
            source,
            tuple(text for one in group for text in one.targets),
            record.line,
            record.fields,
            record.place,
        )
        for index, group in enumerate(groups.values())
        for record, source, _ in group[:1]
    ]


def name_of(rows: Rows) -> str:
    return display_name(os.fspath(rows)) if isinstance(rows, str | os.PathLike) else "the data"


class _Match(NamedTuple):
    record: Record
    source: str | Sequence[Message]
    targets: Sequence[str]


def _pairs(match: _Match) -> Iterator[Pair]:
    return (Pair(match.record.place, match.source, text) for text in match.targets if match.source)


def _target_names(record: Record, field: str | None, target_field: str | None) -> Sequence[str]:
    """Where a row's target is. Empty if the row is no pair."""
    if target_field:
        require_field(record, target_field)
        if not record.has(target_field):
            raise record.error(f"there is no field '{target_field}'. It has {quoted(record.fields)}.")
        return [target_field]
    present = [name for name in _TARGET_FIELDS if record.has(name)]
    if field:
        return [] if fold(field) in map(fold, (*_TEXT_FIELDS, *_TARGET_FIELDS)) else present
    if record.get(_SOURCE_FIELDS) is None:
        return present if record.get(["messages"]) is not None and record.get(present) else []
    # Beside a text, `source` usually says where it was found.
    if present or (record.get(["prompt"]) is None and record.get(["messages", "text"]) is not None):
        return present
    known = map(fold, (*_SOURCE_FIELDS, "id"))
    if set(map(fold, record.fields)) - set(known):
        raise record.error(
            f"it has {quoted(record.fields)}. Name the target with --target-field, or a lone text with --field."
        )
    return []


def _matched(record: Record, field: str | None, targets: Sequence[str], separator: str | None) -> _Match:
    source = _source(record, [field] if field else (*_SOURCE_FIELDS, "messages", "text"), separator)
    return _Match(record, source, _replies(record.texts(record.get(targets)), separator))


def _joined(sources: Rows, targets: Rows, separator: str | None, encoding: str) -> Iterator[_Match]:
    source_names, target_names = (*_SOURCE_FIELDS, "text", "messages"), (*_TARGET_FIELDS, "text")
    files = [
        records_of(sources, source_names, encoding, separator, in_parallel=True),
        records_of(targets, target_names, encoding, in_parallel=True),
    ]
    for source, target in aligned([name_of(sources), name_of(targets)], files):
        replies = _replies(target.texts(target.value_or_blank(target_names)), separator)
        yield _Match(source, _source(source, source_names, separator), replies)


def _replies(texts: Sequence[str], separator: str | None) -> Sequence[str]:
    return [unspaced(text) for text in texts] if separator else texts


def records_of(
    rows: Rows, wanted: Sequence[str], encoding: str, separator: str | None = None, *, in_parallel: bool = False
) -> Iterator[Record]:
    if isinstance(rows, str | os.PathLike):
        path, has_tables = os.fspath(rows), separator != "\t"
        return read_records(path, wanted, encoding, as_corpus=True, has_tables=has_tables, in_parallel=in_parallel)
    return (
        Record(f"row {number}", number, dict(row) if isinstance(row, Mapping) else row, blank=row == "").checked()
        for number, row in enumerate(rows, 1)
    )


def _item(record: Record, names: Sequence[str], separator: str | None) -> Document | Dialogue | None:
    value = record.value_or_blank(names)
    if isinstance(value, str) and separator is None:
        return Document(record.place, value) if value.strip() else None
    if isinstance(value, list) and value and all(type(token) is int for token in value):
        return Document(record.place, value)
    messages = _messages(record, names, separator, awaits_reply=False)
    return Dialogue(record.place, messages) if messages else None


def _source(record: Record, names: Sequence[str], separator: str | None) -> str | Sequence[Message]:
    """Empty if it is blank."""
    value = record.value_or_blank(names)
    if isinstance(value, str) and separator is None:
        return value if value.strip() else ""
    return _messages(record, names, separator, awaits_reply=True)


def _messages(record: Record, names: Sequence[str], separator: str | None, *, awaits_reply: bool) -> Sequence[Message]:
    value = record.value_or_blank(names)
    if isinstance(value, str) and separator:
        return as_messages(split_turns(value, separator), awaits_reply=awaits_reply)
    if isinstance(value, list) and all(isinstance(turn, str) for turn in value):
        return as_messages(split_turns("\0".join(value), "\0"), awaits_reply=awaits_reply)
    if (messages := messages_in(value)) and all(isinstance(turn["content"], str) for turn in messages):
        return messages
    raise record.error(
        f"{reprlib.repr(value)} is not text, a list of turns, or chat messages whose 'role' and 'content' are text."
    )
