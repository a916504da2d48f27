"""Writes that a crash or a full disk leaves either undone or complete."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError

from penwright.errors import PenwrightError, TrainingError


@contextlib.contextmanager
def explaining_failure(path: Path, kind: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except PenwrightError:
        raise
    except (kind, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TrainingError(
            f"Cannot write {path}: {cause}. If the disk is full, make room and run the same command again: "
            "any earlier checkpoint is intact."
        ) from error


@contextlib.contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Gives a path in `scratch` to write to, which then takes the place of `path` in one step."""
    draft = (scratch or path.parent) / f"{path.name}.partial"
    try:
        with explaining_failure(path):
            yield draft
            sync(draft)
            draft.replace(path)
            sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def replace_text(path: Path, text: str, scratch: Path | None = None) -> None:
    with replacing(path, scratch) as draft:
        draft.write_text(text, encoding="utf-8")


def sync(*paths: Path) -> None:
    """Make files, and on POSIX the names in folders, survive a power cut."""
    for path in paths:
        if path.is_file() or os.name == "posix":
            handle = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)
