"""Tunes glibc's allocator for the length of a run."""

import contextlib
import ctypes
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

from penwright.engine.backends import return_freed_memory

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SLACK = 1.15


@contextlib.contextmanager
def reusing_memory() -> Iterator[Callable[[], None]]:
    """glibc gives each large tensor fresh pages, and faulting those in can take as long as the arithmetic.

    Gives a function to call after each step.
    """
    if platform.libc_ver()[0] != "glibc":
        yield lambda: None
        return
    tune = ctypes.CDLL(None).mallopt
    tune(_M_MMAP_MAX, 0)
    tune(_M_TRIM_THRESHOLD, -1)
    try:
        yield _Trimmer()
    finally:
        tune(_M_MMAP_MAX, 65536)
        tune(_M_TRIM_THRESHOLD, 64 << 20)
        return_freed_memory()


class _Trimmer:
    """Small objects settle in the holes that large tensors leave, so the heap would grow with every step.

    The holes are given back whenever the process has outgrown what the first step after the last time needed.
    """

    _needed = 0

    def __call__(self) -> None:
        resident = _resident_pages()
        self._needed = self._needed or resident
        if resident > _SLACK * self._needed:
            return_freed_memory()
            self._needed = 0


def _resident_pages() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1])
