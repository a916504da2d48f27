"""Tunes glibc's allocator for the length of a run."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

from penwright.engine.backends import return_freed_memory

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc gives each large tensor fresh pages, and faulting those in can take as long as the arithmetic."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    tune = ctypes.CDLL(None).mallopt
    tune(_M_MMAP_MAX, 0)
    tune(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        tune(_M_MMAP_MAX, 65536)
        tune(_M_TRIM_THRESHOLD, 64 << 20)
        return_freed_memory()
