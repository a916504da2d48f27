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
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import filelock
import platformdirs

_KERNELS = "penwright.engine.compiled.kernels"
_CHECKSUM = "checksum"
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
    with contextlib.nullcontext(folder) if _is_intact(folder) else _building(folder) as source:
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(source)
        try:
            return importlib.import_module(_KERNELS)
        finally:
            numba.config.CACHE_DIR = theirs


def build_in_background() -> None:
    """Start a builder that takes only idle time, and outlives a short run so that the next one finds the kernels."""
    if not _builders:
        silent, command = subprocess.DEVNULL, [sys.executable, "-P", "-m", __name__]
        _builders.append(subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent, process_group=0))


@contextlib.contextmanager
def _building(folder: Path) -> Iterator[Path]:
    """A draft folder that then becomes `folder`. Where the cache cannot be written, it serves this process alone."""
    with contextlib.suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=folder.parent if os.access(folder.parent, os.W_OK | os.X_OK) else None
    ) as scratch:
        draft = Path(scratch) / folder.name
        draft.mkdir()
        yield draft
        with contextlib.suppress(OSError):
            (draft / _CHECKSUM).write_text(_checksum(draft))
            if not _is_intact(folder):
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
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("NUMBA_CPU", "NUMBA_ENABLE")))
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
