"""Writing tables and pages."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from penwright.errors import InputError

_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"} | dict.fromkeys(
    range(0x7F, 0xA0), 0xFFFD
)
# A spreadsheet that expects semicolons or tabs ignores the quotes, and starts a cell after those and after line breaks.
_FORMULA_START = re.compile(r"""(^|[;\t\n])(?=[ "]*[=+\-@＝＋－＠])""")


def write_csv(path: str | Path, rows: Iterable[Sequence[str]]) -> None:
    """Write a new file that spreadsheets open as UTF-8, and in which they find no formula."""
    path = Path(path)
    with explaining_failure(path), path.open("x", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows([_FORMULA_START.sub(r"\1'", _visible(cell)) for cell in row] for row in rows)


def write_text(path: str | Path, text: str, *, replaces: str) -> None:
    """Write a new file, or replace one that starts with `replaces`."""
    check_writable(path, replaces=replaces)
    with explaining_failure(Path(path)):
        Path(path).write_text(_visible(text), encoding="utf-8", errors="replace")


def check_writable(path: str | Path, *, replaces: str | None = None) -> None:
    """Fail now, and not after long work, unless `path` can be made or is a file that starts with `replaces`."""
    path = Path(path)
    with explaining_failure(path):
        if not path.exists():
            path.touch(exist_ok=False)
            path.unlink()
            return
        if replaces is not None and path.is_file():
            with path.open("r+b") as file:
                if file.read(len(replaces.encode())) in (b"", replaces.encode()):
                    return
    raise InputError(f"{path} already exists, and penwright will not replace it. Choose another name.")


def _visible(text: str) -> str:
    return text.translate(_CONTROL_PICTURES)


@contextmanager
def explaining_failure(path: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.{advice}") from error
