"""From a path to numbered lines of text."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias, cast

from penwright.errors import InputError, OptionError

MAX_LINE_LENGTH = 10_000_000
"""In characters: about three times the length of War and Peace."""

Lines: TypeAlias = Iterator[tuple[int, str]]

_UNDECODED = re.compile("[\udc80-\udcff]")
_OTHER_ENCODING = (
    "not {} text. Name the file's encoding with --encoding, such as cp1252, utf-16, cp949, shift_jis or gb18030."
)
_HOLDS_NUL = (
    "holds a NUL character, so this is not {} text. If it is text in another encoding, name that with --encoding."
)


class FlawedLine(str):
    """What could be read of a line that cannot be used. It still shows where a table's row ends."""

    flaw: InputError


def display_name(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def line_place(path: str | Path, number: int) -> str:
    return f"{display_name(path)}, line {number}"


def is_gzipped(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".gz"


def open_binary(path: str | Path, mode: Literal["rb", "wb"]) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path, mode)) if is_gzipped(path) else Path(path).open(mode)


def read_lines(path: str | Path, encoding: str, limit: int = MAX_LINE_LENGTH) -> Lines:
    """Lines numbered from 1, with LF, CRLF and CR all read as LF. No other character ends a line."""
    return ((number, sound(line)) for number, line in scan_lines(path, encoding, limit))


def sound(line: str) -> str:
    if isinstance(line, FlawedLine):
        raise line.flaw
    return line


def scan_lines(path: str | Path, encoding: str, limit: int) -> Lines:
    """The same, but reading goes on after a `FlawedLine`."""
    number = 1
    try:
        with ExitStack() as stack:
            file = _open_text(path, encoding, stack)
            while line := file.readline(limit + 1):
                if len(line) > limit and not line.endswith("\n"):
                    yield number, _flawed("?", path, number, f"longer than the limit of {limit:,} characters.")
                    while line and not line.endswith("\n"):
                        line = file.readline(limit)
                elif not line.isascii() and _UNDECODED.search(line):
                    yield number, _flawed(line, path, number, _OTHER_ENCODING.format(encoding))
                elif "\0" in line:
                    yield number, _flawed(line, path, number, _HOLDS_NUL.format(encoding))
                else:
                    yield number, line.removeprefix("\ufeff") if number == 1 else line
                # A file that starts like this is no text at all, or UTF-16, so no later line would be right either.
                if number == 1 and "\0" in line:
                    raise InputError(f"{line_place(path, number)}: {_HOLDS_NUL.format(encoding)}")
                number += 1
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # Decoding runs a block ahead of the lines handed out.
            number += error.object.count(b"\n", 0, error.start)
        raise InputError(f"{line_place(path, number)}: {_OTHER_ENCODING.format(encoding)}") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{line_place(path, number)}: broken gzip data ({error}).") from error
    except OSError as error:
        raise InputError(f"Cannot read {display_name(path)}: {error.strerror}.") from error


def _flawed(text: str, path: str | Path, number: int, cause: str) -> FlawedLine:
    line = FlawedLine(text.removeprefix("\ufeff"))
    line.flaw = InputError(f"{line_place(path, number)}: {cause}")
    return line


def _open_text(path: str | Path, encoding: str, stack: ExitStack) -> io.TextIOWrapper:
    binary = sys.stdin.buffer if str(path) == "-" else stack.enter_context(open_binary(path, "rb"))
    try:
        file = io.TextIOWrapper(binary, encoding, "surrogateescape")
    except LookupError as error:
        raise OptionError(f"Unknown encoding '{encoding}'. Give --encoding a name such as utf-8 or cp1252.") from error
    stack.callback(file.detach)  # Otherwise the wrapper would close standard input.
    return file
