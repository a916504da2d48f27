"""From a path to numbered lines of text."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal, cast

from penwright.errors import InputError, OptionError

MAX_LINE_LENGTH = 10_000_000
"""In characters: about three times the length of War and Peace."""

type Lines = Iterator[tuple[int, str]]

_UNDECODED = re.compile("[\udc80-\udcff]")
_STATES_UTF_8 = re.compile(rb'\xef\xbb\xbf|\{"format": \d+,')
"""A byte-order mark, or the start of what penwright writes. One --encoding serves all the files of a command."""


class FlawedLine(str):
    """What could be read of a line that cannot be used. It still shows where a table's row ends."""

    flaw: InputError


def display_name(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def line_place(path: str | Path, number: int) -> str:
    return f"{display_name(path)}, line {number}"


def is_gzipped(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".gz"


def plain_name(path: str | Path) -> Path:
    """Without any .gz."""
    return Path(path).with_suffix("") if is_gzipped(path) else Path(path)


def open_binary(path: str | Path, mode: Literal["rb", "wb"]) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path, mode)) if is_gzipped(path) else Path(path).open(mode)


def read_lines(path: str | Path, encoding: str | None, limit: int = MAX_LINE_LENGTH) -> Lines:
    """Lines numbered from 1, whose endings are read as LF. No `encoding` is for a format that allows only UTF-8."""
    return ((number, sound(line)) for number, line in scan_lines(path, encoding, limit))


def sound(line: str) -> str:
    if isinstance(line, FlawedLine):
        raise line.flaw
    return line


def joined(path: str | Path, lines: Lines, limit: int, way_out: str) -> str:
    """A file that is parsed whole."""
    text, length = io.StringIO(), 0
    for _, line in lines:
        if (length := length + text.write(sound(line))) > limit:
            raise InputError(f"{display_name(path)}: over {limit:,} characters. {way_out}")
    return text.getvalue()


def scan_lines(path: str | Path, encoding: str | None, limit: int) -> Lines:
    """The same, but reading goes on after a `FlawedLine`."""
    number = 1
    try:
        with ExitStack() as stack:
            binary = sys.stdin.buffer if str(path) == "-" else stack.enter_context(open_binary(path, "rb"))
            if encoding not in (None, "utf-8") and _STATES_UTF_8.match(cast(io.BufferedReader, binary).peek(32)):
                encoding = None
            for line in _split(_as_text(binary, encoding, stack), limit):
                if "\0" in line:
                    flawed = _flawed(line, path, number, f"holds a NUL character, so it is {_not_text(encoding)}")
                    # A file that starts like this is no text at all, or UTF-16, so no later line would be right either.
                    if number == 1:
                        raise flawed.flaw
                    yield number, flawed
                elif len(line) - line.endswith("\n") > limit:
                    yield number, _flawed("?", path, number, f"longer than the limit of {limit:,} characters.")
                elif not line.isascii() and _UNDECODED.search(line):
                    yield number, _flawed(line, path, number, _not_text(encoding))
                else:
                    yield number, line
                number += 1
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # Decoding runs a block ahead of the lines handed out.
            number += error.object.count(b"\n", 0, error.start)
        raise InputError(f"{line_place(path, number)}: {_not_text(encoding)}") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{line_place(path, number)}: broken gzip data ({error}).") from error
    except OSError as error:
        raise InputError(f"Cannot read {display_name(path)}: {error.strerror or error}.") from error


def _split(file: io.TextIOWrapper, limit: int) -> Iterator[str]:
    """Of a line over the limit, only the start.

    A lone CR ends lines only if it ends the first. Scraped corpora have stray ones, which would shift parallel files.
    """
    size = limit + len("\ufeff\r\n")
    top = [file.readline(size)]
    if ends_with_cr := top[0].endswith("\r"):
        top.append(file.readline(size))
    # CR CR LF is one ending: a CRLF that was written through Windows' text mode.
    endings = ("\n", "\r") if ends_with_cr and top[1] != "\r\n" else ("\n",)
    pieces = chain(top, iter(partial(file.readline, size), ""))
    while line := next(pieces, ""):
        if not line.endswith(endings):
            parts, length = [line], len(line)
            while length < size and not parts[-1].endswith(endings) and (part := next(pieces, "")):
                parts.append(part)
                length += len(part)
            line = "".join(parts)
        # Files that were joined keep their byte-order marks.
        text = line.removeprefix("\ufeff")
        yield text.rstrip("\r\n") + "\n" if text.endswith(("\r\n", "\r")) else text
        while line and not line.endswith(endings):
            line = next(pieces, "")


def _not_text(encoding: str | None) -> str:
    if encoding is None:
        return "not UTF-8 text, as this kind of file must be. Save it as UTF-8."
    return (
        f"not {encoding} text. Name the file's encoding with --encoding, such as cp1252, utf-16, cp949, shift_jis or "
        "gb18030."
    )


def _flawed(text: str, path: str | Path, number: int, cause: str) -> FlawedLine:
    line = FlawedLine(text)
    line.flaw = InputError(f"{line_place(path, number)}: {cause}")
    return line


def _as_text(binary: BinaryIO, encoding: str | None, stack: ExitStack) -> io.TextIOWrapper:
    try:
        file = io.TextIOWrapper(binary, "utf-8" if encoding is None else encoding, "surrogateescape", newline="")
    except (LookupError, ValueError) as error:
        raise OptionError(
            f"Unknown encoding {encoding!r:.40}. Give --encoding a name such as utf-8 or cp1252."
        ) from error
    stack.callback(file.detach)  # Otherwise the wrapper would close standard input.
    return file
