"""What a model is trained on: documents, pairs of source and target, and dialogues. All are streamed."""

import itertools
import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from penwright.data.lines import display_name
from penwright.data.record import REFERENCE_FIELDS, Record
from penwright.data.rows import Row, read_records, require_field
from penwright.data.turns import as_messages, split_turns
from penwright.errors import InputError
from penwright.records import Message

_SOURCE_FIELDS = ("source", "prompt")
_TARGET_FIELDS = ("target", "completion", "response", *REFERENCE_FIELDS)
_TEXT_FIELDS = ("messages", "text", *_SOURCE_FIELDS)

Rows: TypeAlias = str | os.PathLike[str] | Iterable[Any]
"""A file's name, or what its rows would be."""


@dataclass(frozen=True)
class Document:
    place: str
    text: str | Sequence[int]


@dataclass(frozen=True)
class Pair:
    place: str
    line: int
    source: str | Sequence[Message]
    target: str


@dataclass(frozen=True)
class Dialogue:
    place: str
    messages: Sequence[Message]


Item: TypeAlias = Document | Pair | Dialogue


def read_corpus(
    rows: Rows,
    *,
    field: str | None = None,
    target_field: str | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
) -> Iterator[Item]:
    """The items of one file. A source with several references makes a pair with each, and blank texts are skipped."""
    names = [field] if field else _TEXT_FIELDS
    for record in _records(rows, names, encoding):
        if record.blank:
            continue
        require_field(record, field or target_field)
        has_source = field is None and record.get(_SOURCE_FIELDS) is not None
        targets = [target_field] if target_field else _TARGET_FIELDS
        if target_field or (has_source and record.get(targets) is not None):
            source = _source(record, [field] if field else (*_SOURCE_FIELDS, "messages", "text"), separator)
            yield from (
                Pair(record.place, record.line, source, text) for text in record.texts(record.value(targets)) if source
            )
        elif has_source and record.get(["text"]) is not None and record.get(["prompt"]) is not None:
            raise record.error("it has a prompt and a text. Name one with --field, or add --target-field text.")
        elif item := _item(record, names, separator):
            yield item


def read_pairs(
    sources: Rows, targets: Rows, *, separator: str | None = None, encoding: str = "utf-8"
) -> Iterator[Pair]:
    """The rows of two files, joined by position. A blank line keeps its place, and its pair is skipped."""
    source_names, target_names = (*_SOURCE_FIELDS, "text", "messages"), (*_TARGET_FIELDS, "text")
    joined = itertools.zip_longest(_records(sources, source_names, encoding), _records(targets, target_names, encoding))
    for count, (source, target) in enumerate(joined):
        if source is None or target is None:
            rest = enumerate((one or other for one, other in itertools.chain([(source, target)], joined)), count + 1)
            if longer := max((number for number, record in rest if not record.blank), default=0):
                ample, short = map(name_of, (targets, sources) if source is None else (sources, targets))
                raise InputError(
                    f"{ample} has {longer} rows but {short} has {count}. "
                    "Parallel files need one row per example, and a blank line counts as one."
                )
        elif given := _source(source, source_names, separator):
            yield from (
                Pair(source.place, source.line, given, text) for text in target.texts(target.value(target_names))
            )


def by_source(items: Iterable[Item]) -> list[Row]:
    """A row for each distinct source of some pairs, with all of its targets as references."""
    groups: dict[str, list[Pair]] = {}
    for item in items:
        assert isinstance(item, Pair)
        groups.setdefault(repr(item.source), []).append(item)
    return [
        Row(index, pairs[0].source, tuple(pair.target for pair in pairs), pairs[0].line, {})
        for index, pairs in enumerate(groups.values())
    ]


def name_of(rows: Rows) -> str:
    return display_name(os.fspath(rows)) if isinstance(rows, str | os.PathLike) else "the data"


def _records(rows: Rows, wanted: Sequence[str], encoding: str) -> Iterator[Record]:
    if isinstance(rows, str | os.PathLike):
        return read_records(os.fspath(rows), wanted, encoding)
    return (
        Record(f"row {number}", number, dict(row) if isinstance(row, Mapping) else row, blank=row == "")
        for number, row in enumerate(rows, 1)
    )


def _item(record: Record, names: Sequence[str], separator: str | None) -> Document | Dialogue | None:
    value = record.value(names)
    if isinstance(value, str) and separator is None:
        return Document(record.place, value) if value.strip() else None
    if isinstance(value, list) and value and all(type(token) is int for token in value):
        return Document(record.place, value)
    messages = _messages(record, names, separator, awaits_reply=False)
    return Dialogue(record.place, messages) if messages else None


def _source(record: Record, names: Sequence[str], separator: str | None) -> str | Sequence[Message]:
    """Empty if it is blank."""
    value = record.value(names)
    if isinstance(value, str) and separator is None:
        return value if value.strip() else ""
    return _messages(record, names, separator, awaits_reply=True)


def _messages(record: Record, names: Sequence[str], separator: str | None, *, awaits_reply: bool) -> Sequence[Message]:
    value = record.value(names)
    if isinstance(value, str) and separator:
        return as_messages(split_turns(value, separator), awaits_reply=awaits_reply)
    if isinstance(value, list) and all(isinstance(turn, str) for turn in value):
        return as_messages(split_turns("\0".join(value), "\0"), awaits_reply=awaits_reply)
    if isinstance(value, list) and all(
        isinstance(turn, dict) and all(isinstance(turn.get(key), str) for key in ("role", "content")) for turn in value
    ):
        return value
    raise record.error(
        f"{reprlib.repr(value)} is not text, a list of turns, or chat messages whose 'role' and 'content' are text."
    )
