"""Builds the kernels once per machine and keeps them in the user's cache folder.

A folder is built under another name and renamed when complete, and is read only if it matches its checksum: Numba would
load damaged machine code without noticing. Run as a module, this builds the folder.
"""

import contextlib
import functools
import hashlib
import importlib
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import filelock
import platformdirs

_KERNELS = "penwright.engine.compiled.kernels"
_CHECKSUM = "checksum"


def is_ready() -> bool:
    """Whether `load` returns at once."""
    return _KERNELS in sys.modules or _is_intact(_folder())


def load() -> ModuleType:
    """The kernels' module. Takes several seconds if it has to be built, or if another process is building it."""
    if _KERNELS in sys.modules:
        return importlib.import_module(_KERNELS)
    folder = _folder()
    with contextlib.ExitStack() as stack:
        if not _is_intact(folder):
            try:
                folder.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(f"{folder}.lock"))
                folder = folder if _is_intact(folder) else stack.enter_context(_building(folder))
            except OSError:
                # The cache cannot be written, so this process builds kernels for itself alone.
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        import numba

        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            return importlib.import_module(_KERNELS)
        finally:
            numba.config.CACHE_DIR = theirs


@functools.cache
def build_in_background() -> subprocess.Popen[bytes]:
    """Start one builder, which outlives a short run so that the next one finds the kernels."""
    silent = subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent, start_new_session=True)


@contextlib.contextmanager
def _building(folder: Path) -> Iterator[Path]:
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    yield draft
    (draft / _CHECKSUM).write_text(_checksum(draft))
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)


def _folder() -> Path:
    root = os.environ.get("PENWRIGHT_CACHE") or platformdirs.user_cache_dir("penwright")
    return Path(root) / f"kernels-{_key()}"


@functools.cache
def _key() -> str:
    from llvmlite import binding

    here = Path(__file__).parent
    machine = (platform.machine(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    software = (sys.version, importlib.metadata.version("numba"), str(here))
    sources = [(here / f"{name}.py").read_bytes() for name in ("kernels", "simd", "tables")]
    return hashlib.sha256(repr((machine, software, sources)).encode()).hexdigest()[:16]


def _checksum(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.nb?")))).hexdigest()


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder).encode()
    except OSError:
        return False


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)
    load()
