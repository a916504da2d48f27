"""Texts with the labels that a control is learnt from: attributes, parts of speech, or a tree."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from penwright.data.corpora import Rows, records_of
from penwright.data.lines import MAX_LINE_LENGTH
from penwright.data.places import CLITIC
from penwright.data.record import Record, quoted
from penwright.data.trees import parse_tree
from penwright.errors import InputError

NONE = ""
"""Label 0: an attribute that is not stated, a token inside a word, or a span that is no constituent."""
_SLOT = re.compile(r"\s*+([^\[\],]++)(?<!\s)\[([^\[\]]*+)\]\s*+,?")
_SLOTS = re.compile(f"(?:{_SLOT.pattern})++")
_CLINGS_BACK = re.compile(rf"[.,;:!?%)\]}}/-]+|['’]|{CLITIC}", re.IGNORECASE)
_CLINGS_ON = re.compile(r"[(\[{/£$€-]")
_WORD_NUMBER = re.compile(r"[0-9]{1,9}([-.][0-9]{1,9})?")
_TEXT_FIELDS = ("text", "ref", "prompt")


@dataclass(frozen=True)
class Labelled:
    place: str
    words: Sequence[str]
    """Each with any space before it. A text with attributes is not split."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    tags: Sequence[str] = ()
    spans: Mapping[tuple[int, int], str] = field(default_factory=dict)


def read_texts(rows: Rows, text_field: str | None, encoding: str) -> Iterator[Labelled]:
    """With no labels yet."""
    names = [text_field] if text_field else _TEXT_FIELDS
    for record in records_of(rows, names, encoding):
        if not record.blank and (text := _text(record, names)):
            yield Labelled(record.place, [f" {text}"])


def read_attributes(rows: Rows, text_field: str | None, labels: Sequence[str], encoding: str) -> Iterator[Labelled]:
    """Each of the columns `labels` holds a value, or several as in `name[The Mill], food[French]`."""
    names = [text_field] if text_field else _TEXT_FIELDS
    for record in _filled(records_of(rows, names, encoding), labels):
        attributes = {key: value for name in labels for key, value in _attributes(record, name, record.get([name]))}
        if text := _text(record, names):
            yield Labelled(record.place, [f" {text}"], attributes)


def _attributes(record: Record, name: str, cell: object) -> Iterator[tuple[str, str]]:
    if isinstance(cell, Mapping):
        for key, value in cell.items():
            yield from _attributes(record, str(key), value)
    elif isinstance(cell, list | tuple):
        raise record.error(f"{name} is a list, and an attribute has one value.")
    # NaN, by which pandas marks a missing value, does not equal itself.
    elif cell is not None and cell == cell and (text := str(cell).strip()):
        slots = _SLOT.findall(text) if _SLOTS.fullmatch(text) else [(name, text)]
        yield from ((key, value.strip()) for key, value in slots if value.strip())


def read_tags(rows: Rows, text_field: str | None, label: str | None, encoding: str) -> Iterator[Labelled]:
    """CoNLL-U, or rows with `tokens` and `upos`: lists, or texts with spaces between."""
    fields = [text_field] if text_field else ("tokens", "words", "text"), [label] if label else ("upos", "pos", "tags")
    records = itertools.dropwhile(lambda record: record.blank, records_of(rows, fields[0], encoding))
    first = [*itertools.islice(records, 1)]
    if first and isinstance(first[0].content, str) and isinstance(rows, str | os.PathLike):
        yield from _conllu(itertools.chain(first, records))
        return
    for record in _filled(itertools.chain(first, records), ()):
        words, tags = (_tokens(record, names) for names in fields)
        if len(words) != len(tags):
            raise record.error(f"it has {len(words)} words but {len(tags)} tags.")
        yield Labelled(record.place, respaced(words), tags=tags)


def read_trees(rows: Rows, label: str | None, encoding: str) -> Iterator[Labelled]:
    """A file of bracketed trees, or rows that are trees or have a `tree`."""
    names = [label or "tree"]
    for place, text in _whole_trees(records_of(rows, names, encoding), names):
        try:
            words, spans = parse_tree(text)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        yield Labelled(place, respaced(words), spans=spans)


def _whole_trees(records: Iterator[Record], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each tree's place and its text. In plain text, a tree may take several lines."""
    for first in records:
        parts, depth, length = [], 0, 0
        for record in itertools.chain([first], () if first.fields else records):
            parts.append(text := str(record.value_or_blank(names)))
            depth, length = depth + text.count("(") - text.count(")"), length + len(text) + 1
            if depth <= 0 or length > MAX_LINE_LENGTH:
                break
        if whole := " ".join(parts).strip():
            yield first.place, whole


def respaced(words: Sequence[str]) -> list[str]:
    """Tokens as English is typed."""
    return [
        word if before and (_CLINGS_BACK.fullmatch(word) or _CLINGS_ON.fullmatch(before)) else f" {word}"
        for before, word in zip(["", *words], words, strict=False)
    ]


def _conllu(records: Iterator[Record]) -> Iterator[Labelled]:
    for is_blank, lines in itertools.groupby(records, lambda record: record.blank):
        words, tags, first, space = list[str](), [], "", " "
        # The last word of a token such as "don't", and the space after that token.
        joined_until, after_token = 0, " "
        for record in () if is_blank else lines:
            if (line := str(record.content)).startswith("#"):
                continue
            if len(cells := line.rstrip().split("\t")) != 10 or not _WORD_NUMBER.fullmatch(cells[0]):
                raise record.error("this is not CoNLL-U, which has ten columns between tabs.")
            first, after = first or record.place, "" if "SpaceAfter=No" in cells[9] else " "
            if "-" in cells[0]:
                joined_until, after_token = int(cells[0].partition("-")[2]), after
            elif cells[0].isdigit():
                words.append(space + cells[1])
                tags.append(cells[3])
                space = "" if int(cells[0]) < joined_until else after_token if int(cells[0]) == joined_until else after
        if words:
            yield Labelled(first, words, tags=tags)


def _tokens(record: Record, names: Sequence[str]) -> Sequence[str]:
    if isinstance(value := record.value(names), str):
        return value.split()
    if not (isinstance(value, list | tuple) and all(isinstance(token, str) for token in value)):
        raise record.error(f"{value!r:.40} is not a list of words or tags. Give tags by name, not by number.")
    return value


def _text(record: Record, names: Sequence[str]) -> str:
    if not isinstance(text := record.value_or_blank(names), str):
        raise record.error(f"{text!r:.60} is not text.")
    return text.strip()


def _filled(records: Iterator[Record], labels: Sequence[str]) -> Iterator[Record]:
    """A column may be missing from later rows of JSON, but not from the first, where that shows a misspelling."""
    for count, record in enumerate(record for record in records if not record.blank):
        if not record.fields:
            raise record.error("it has no labels. Give a table or JSON Lines.")
        if not count and (missing := [name for name in labels if not record.has(name)]):
            raise record.error(f"there is no field '{missing[0]}'. It has {quoted(record.fields)}.")
        yield record
