"""A judge that penwright trained is opened once, and again if a later run has written over it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

_Judge = TypeVar("_Judge")


def kept_until_changed(open_file: Callable[[Path], _Judge]) -> Callable[[Path], _Judge]:
    @functools.lru_cache(maxsize=2)
    def open_version(file: Path, _changed: int) -> _Judge:
        return open_file(file)

    return lambda file: open_version(file.resolve(), file.stat().st_ctime_ns)
