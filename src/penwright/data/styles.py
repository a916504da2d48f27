"""Texts with the names of their styles: a pile of them for each style, or one table with a column of names."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from penwright.data.corpora import Rows, name_of
from penwright.data.labels import read_attributes, read_texts
from penwright.errors import InputError, OptionError


def style_key(name: str) -> str:
    """Letter case does not tell styles apart, but the sign of -1 does."""
    return name.strip().casefold()


class Styled(NamedTuple):
    style: str
    text: str


class Piles:
    """A file or rows for each style."""

    def __init__(self, given: Any) -> None:
        """From a dictionary, or from texts of the form NAME=FILE."""
        pairs = [*given.items()] if isinstance(given, Mapping) else [*map(_pair, _listed(given))]
        self.rows: dict[str, Rows] = {}
        for name, rows in pairs:
            if not (isinstance(name, str) and style_key(name) and isinstance(rows, str | os.PathLike | Iterable)):
                raise OptionError(
                    f"A style has a name, and a file or texts. {name!r:.40} and {rows!r:.40} are not those."
                )
            if style_key(name) in map(style_key, self.rows):
                raise OptionError(f"The style {name!r} is given twice. Join its files into one.")
            self.rows[name] = os.path.expanduser(rows) if isinstance(rows, str | os.PathLike) else rows  # noqa: PTH111
        if len(self.rows) < 2:
            raise OptionError("Give at least two styles, as in --style negative=FILE --style positive=FILE.")

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    @property
    def stated(self) -> str:
        return " ".join(f"{name}={name_of(rows)}" for name, rows in self.rows.items())

    def read(self, field: str | None, encoding: str) -> Iterator[Styled]:
        """In turns, so that a reading that is cut short has every style."""
        piles = [_pile(name, rows, field, encoding) for name, rows in self.rows.items()]
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*piles)))


def read_styled(rows: Rows, field: str | None, column: str, encoding: str) -> Iterator[Styled]:
    """A row without a style is left out."""
    spellings: dict[str, str] = {}
    for item in read_attributes(rows, field, [column], encoding):
        if name := item.attributes.get(column):
            yield Styled(spellings.setdefault(style_key(name), name), item.words[0].lstrip())


def _pile(name: str, rows: Rows, field: str | None, encoding: str) -> Iterator[Styled]:
    item = None
    for item in read_texts(rows, field, encoding):
        yield Styled(name, item.words[0].lstrip())
    if item is None:
        raise InputError(f"The style {name!r} has no text: {name_of(rows)} is empty.")


def _listed(given: Any) -> list[Any]:
    return [*given] if isinstance(given, list | tuple) else [given]


def _pair(text: Any) -> tuple[str, str]:
    name, _, file = (part.strip() for part in str(text).partition("="))
    if not (name and file):
        raise OptionError(f"--style {text!r:.60} should be NAME=FILE, as in formal=letters.txt.")
    return name, file
