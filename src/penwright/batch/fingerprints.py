"""Short digests that tell one model, input or set of options from another. No model is loaded for them."""

import fnmatch
import functools
import hashlib
import os
from pathlib import Path

from penwright.engine.hub import CONFIG_FILE, Repository, cannot_open

_DIGITS = 12
_MODEL_FILES = (
    *("*.safetensors", "*model*.bin", "*config.json", "modeling*.py", "styles.json"),
    *("tokenizer*", "*tokens*.json", "vocab.*", "merges.txt", "*.model", "*.spm", "*.jinja"),
)
"""Logs, notes and results may lie beside a model without making it another."""
_WORK_FOLDERS = (".*", "penwright-work", "checkpoint-*")


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:_DIGITS]


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def model_fingerprint(name: str, revision: str | None = None) -> str:
    """Of a folder's weights, configuration and tokenizer, wherever it lies. Of a Hub model's commit."""
    name = os.path.expanduser(name)  # noqa: PTH111 - a Hub name must not be normalised as a path
    if repository := Repository.named(name, revision):
        return digest(repository.commit)
    if not (folder := Path(name)).joinpath(CONFIG_FILE).is_file():
        from penwright.engine.checkpoint import Checkpoint

        Checkpoint(name).config()  # It says what the folder is, if not a model.
    try:
        return digest(*((path.relative_to(folder).as_posix(), _cached_digest(path)) for path in _files(folder)))
    except OSError as error:
        raise cannot_open(name, str(error)) from error


def _files(model: Path) -> list[Path]:
    found = []
    for folder, inner, names in os.walk(model):
        inner[:] = [name for name in inner if not _matches(name, _WORK_FOLDERS)]
        found += [Path(folder, name) for name in names if _matches(name, _MODEL_FILES)]
    return sorted(found)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _cached_digest(path: Path) -> str:
    """A model is checked both before and after it is loaded, and its weights need be read for that only once."""
    status = path.stat()
    return _digest_at(path, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=1024)
def _digest_at(path: Path, version: object) -> str:
    return file_digest(path)
