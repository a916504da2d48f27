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
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import filelock
import platformdirs

_KERNELS = "penwright.engine.compiled.kernels"
_CHECKSUM = "checksum"
_CODE_SETTINGS = ("NUMBA_CPU", "NUMBA_ENABLE", "NUMBA_OPT", "NUMBA_BOUNDSCHECK", "NUMBA_DISABLE_JIT")
_builders: list[subprocess.Popen[bytes]] = []


def is_ready() -> bool:
    """Whether `load` returns at once."""
    return _KERNELS in sys.modules or _is_intact(_folder())


def load() -> ModuleType:
    """The kernels' module. Takes several seconds if they have to be built."""
    if _KERNELS in sys.modules:
        return importlib.import_module(_KERNELS)
    import numba

    # The background builder runs only on idle cores, so waiting for it could take any time at all.
    while _builders:
        _builders.pop().terminate()
    folder = _folder()
    with _reading(folder) if _is_intact(folder) else _building(folder) as source:
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(source)
        try:
            return importlib.import_module(_KERNELS)
        finally:
            numba.config.CACHE_DIR = theirs


def build_in_background() -> None:
    """Start a builder that takes only idle time, and outlives a short run so that the next one finds the kernels."""
    if not _builders and _can_write(_folder().parent):
        silent, command = subprocess.DEVNULL, [sys.executable, "-P", "-m", __name__]
        _builders.append(subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent, process_group=0))


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[Path]:
    """Numba passes over a cache that it cannot write to, so it gets a copy of such a one."""
    if all(map(_can_write, folder.glob("*/"))):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.glob("*/*"):
            (copy := scratch / file.relative_to(folder)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
        yield Path(scratch)


@contextlib.contextmanager
def _building(folder: Path) -> Iterator[Path]:
    """A draft folder that then becomes `folder`. Where the cache cannot be written, it serves this process alone."""
    if not (is_kept := _can_write(folder.parent)):
        warnings.warn(
            f"The CPU kernels cannot be kept in {folder.parent}, so each run builds them anew. "
            "Set PENWRIGHT_CACHE to a folder that can be written.",
            stacklevel=1,
        )
    with tempfile.TemporaryDirectory(dir=folder.parent if is_kept else None) as scratch:
        draft = Path(scratch) / folder.name
        draft.mkdir()
        yield draft
        with contextlib.suppress(OSError):
            (draft / _CHECKSUM).write_text(_checksum(draft))
            if not _is_intact(folder):
                shutil.rmtree(folder, ignore_errors=True)
                draft.rename(folder)


def _can_write(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK | os.X_OK)


def _folder() -> Path:
    try:
        root = Path(os.environ.get("PENWRIGHT_CACHE") or platformdirs.user_cache_dir("penwright")).expanduser()
    except RuntimeError:
        # A container's user may have no home. A folder that others could write to is no place for machine code.
        root = Path(os.devnull, "penwright")
    return root / f"kernels-{_key()}"


@functools.cache
def _key() -> str:
    from llvmlite import binding

    here = Path(__file__).parent
    machine = (platform.machine(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_CODE_SETTINGS))
    software = (sys.version, importlib.metadata.version("numba"), settings, str(here))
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
        os.nice(19)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # One builder at a time is enough, however many short runs start one.
    with filelock.FileLock(_folder().parent / "builder.lock", blocking=False):
        load()
