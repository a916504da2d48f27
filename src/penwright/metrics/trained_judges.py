"""A judge that penwright trained is opened once, and again if a later run has written over it."""

import functools
from collections.abc import Callable
from pathlib import Path


def kept_until_changed[Judge](open_file: Callable[[Path], Judge]) -> Callable[[Path], Judge]:
    @functools.lru_cache(maxsize=2)
    def open_version(file: Path, _changed: int) -> Judge:
        return open_file(file)

    return lambda file: open_version(file.resolve(), file.stat().st_ctime_ns)
