"""CSV, TSV and Parquet."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

from penwright.data.json_files import parse_json
from penwright.data.lines import MAX_LINE_LENGTH, Lines, line_place, sound
from penwright.data.record import REFERENCE_FIELDS, Record, attempt, fold, quoted
from penwright.errors import InputError, MissingExtraError

HEADER_WITHIN_LINES = 20

_LONGEST_HEADER = 1_000_000
_LIST_START = re.compile(r"""\s*+\[\s*+(["'{]|\]$)""")
_WHOLE_LIST = re.compile(r"""\s*+\[(["']).*\1\]\s*+$""", re.DOTALL)
_JSON_CELLS = {
    **dict.fromkeys(("messages", "references"), _LIST_START),
    # These as often hold one text, which may start with a bracket.
    **dict.fromkeys(("reference", "captions", "tokens", "words", "upos", "pos", "tags"), _WHOLE_LIST),
    "control": re.compile(r"""\s*+[\[{]\s*+["']"""),
}
# A cell that opens with a quote: one quoted as a spreadsheet would, or else (captured) a text that starts with speech.
_TSV_QUOTES = re.compile(r'(?<![^\t])(?:"(?:[^"]|"")*+(?:"(?=\t|$)|$)|("[^\t\n]*))')


class _Header(NamedTuple):
    line: int
    """Its last, if a name has a line break."""
    names: list[str]
    delimiter: str
    spaced: bool
    """Whether a space follows each delimiter. Otherwise a text's leading space is part of it."""

    @property
    def named(self) -> int:
        return sum(map(bool, self.names))

    @property
    def repeated(self) -> frozenset[str]:
        return frozenset(name for name, count in Counter(self.names).items() if count > 1)


def read_table(path: str | Path, lines: Lines, wanted: Sequence[str], delimiter: str) -> Iterator[Record | InputError]:
    """The rows under the header that names one of the `wanted` columns."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    top = list(islice(dropwhile(lambda line: not line[1].strip(), lines), HEADER_WITHIN_LINES))
    header = _find_header(path, top, wanted, delimiter)
    below = header.line - top[0][0] + 1
    sound(top[below - 1][1])
    folded, repeated = [*map(fold, header.names)], header.repeated
    has_json = not _JSON_CELLS.keys().isdisjoint(folded)
    last_named = max(column for column, name in enumerate(header.names) if name)

    def record(number: int, cells: list[str], own_lines: list[str]) -> Record | None:
        for line in own_lines:
            sound(line)
        stripped = [cell.strip() for cell in cells]
        is_empty_text = cells == [""] and len(header.names) == 1
        if last_named > 0 and len(cells) == len(folded) and all(map(_is_named, stripped, folded, strict=True)):
            return None
        if not (any(stripped) or is_empty_text):
            # This is also how a spreadsheet saves a row whose texts are empty, unless rows have ids.
            could_count = max(len(cells), 1) == len(folded) and "id" not in folded
            return Record(line_place(path, number), number, "", blank=True, optional=True) if could_count else None
        if len(cells) != len(header.names) or any(stripped[last_named + 1 :]):
            columns = last_named + 1 if len(cells) == len(header.names) else len(header.names)
            raise InputError(
                f"{line_place(path, number)}: {len(cells)} cell(s) under a header of {columns}. "
                f"Put double quotes round any text that holds {header.delimiter!r} or a line break."
            )
        fields = {name: _value(name, cell, path, number) for name, cell in zip(header.names, cells, strict=True)}
        fields.pop("", None)
        found = Record(line_place(path, number), number, fields, repeated=repeated)
        return found.checked() if has_json else found

    for row in _split_rows(path, chain(top[below:], lines), header):
        if found := row if isinstance(row, InputError) else attempt(record, *row):
            yield found


def _find_header(path: str | Path, top: list[tuple[int, str]], wanted: Sequence[str], usual: str) -> _Header:
    """The line and delimiter that give the most familiar column names; the first of equals."""
    needed = set(map(fold, wanted))
    familiar = needed | {"id", *REFERENCE_FIELDS}
    candidates = []
    for start, (number, line) in enumerate(top):
        for delimiter in dict.fromkeys(usual + ",;\t|") if len(line) <= _LONGEST_HEADER else ():
            reader = csv.reader((text for _, text in top[start:]), delimiter=delimiter, skipinitialspace=True)
            with contextlib.suppress(csv.Error):
                names = [name.strip() for name in next(reader, [])]
                candidates.append(_Header(number + reader.line_num - 1, names, delimiter, f"{delimiter} " in line))
    if not (headers := [header for header in candidates if needed.intersection(map(fold, header.names))]):
        seen = sound(top[0][1]).strip()
        raise InputError(
            f"{path}: no column {quoted(wanted, ' or ')} in the first {HEADER_WITHIN_LINES} lines, which begin "
            f"{seen[:200]!r}. Add a header, or choose a column with --field."
        )
    counts = [len(familiar.intersection(map(fold, header.names))) for header in headers]
    header, *equals = (header for header, count in zip(headers, counts, strict=True) if count == max(counts))
    if header.named == 1:
        # That may be a title, such as "References". A line with spaces after its commas is more likely a sentence.
        header = next((other for other in equals if other.named > 1 and not other.spaced), header)
    if repeated := sorted(name for name in header.repeated if fold(name) in {*familiar, "control"}):
        raise InputError(f"{line_place(path, header.line)}: two columns are named '{repeated[0]}'. Rename one.")
    return header


def _split_rows(
    path: str | Path, lines: Lines, header: _Header
) -> Iterator[tuple[int, list[str], list[str]] | InputError]:
    """Each row's number, its cells, and the lines that it takes."""
    taken, put_back = list[tuple[int, str]](), list[tuple[int, str]]()

    def texts(length: int = 0) -> Iterator[str]:
        while numbered := put_back.pop() if put_back else next(lines, None):
            taken.append(numbered)
            if (length := length + len(numbered[1])) > MAX_LINE_LENGTH + len("\n"):
                raise csv.Error(f"the row passes the limit of {MAX_LINE_LENGTH:,} characters")
            yield numbered[1]

    while line := next(texts(), None):
        if header.delimiter == "\t":  # Most programs write TSV with no quoting at all.
            line = _TSV_QUOTES.sub(lambda cell: '"' + cell[1].replace('"', '""') + '"' if cell[1] else cell[0], line)
        elif len(header.names) == 1 and line[0] != '"' and line.count(",") == line.count(", ") > 0:
            # Where tables have semicolons, a comma gets no quotes, and the header of one column does not show that.
            line = '"' + line.removesuffix("\n").replace('"', '""') + '"'
        number, row = taken[0][0], chain([line], texts(len(taken[0][1])))
        try:
            cells = next(csv.reader(row, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True))
        except csv.Error as error:
            # A quote that is never closed must not take the rows after it along.
            put_back += reversed(taken[1:])
            yield InputError(
                f"{line_place(path, number)}: a quoted text does not end where its cell does ({error}). "
                'Put double quotes round the whole text, and write each quote inside it as "".'
            )
        else:
            yield number, cells, [text for _, text in taken]
        taken.clear()


def _value(name: str, cell: str, path: str | Path, number: int) -> Any:
    if not ((start := _JSON_CELLS.get(fold(name))) and start.match(cell)):
        return cell
    try:
        return parse_json(cell, path, number)
    except InputError as error:
        raise InputError(f"{error} Write the cell under '{name}' as JSON, with double quotes.") from None


def _is_named(cell: str, folded: str) -> bool:
    """The test of length spares folding every text."""
    return len(cell) <= 2 * len(folded) and fold(cell) == folded


def read_parquet(path: str | Path) -> Iterator[Record]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtraError("Reading Parquet", "parquet") from error
    try:
        with Path(path).open("rb") as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1024)
            for number, fields in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                yield Record(f"{path}, row {number}", number, fields)
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
