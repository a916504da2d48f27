"""The errors that a user can mend. Each message names the bad value and the way out."""

import contextlib
from collections.abc import Iterator


class PenwrightError(Exception):
    """A mistake in what was asked for, as opposed to a fault in penwright."""


class OptionError(PenwrightError, ValueError):
    """An option is unknown, out of range, or does not apply."""


class InputError(PenwrightError, ValueError):
    """A prompt, text or file cannot be used."""


class PromptError(InputError):
    """One prompt of a call cannot be used. `index` counts from 0."""

    def __init__(self, reason: str, index: int = 0, total: int = 1) -> None:
        super().__init__(reason if total == 1 else f"Prompt {index + 1} of {total}: {reason}")
        self.reason, self.index = reason, index


class ModelError(PenwrightError):
    """A model cannot be found, opened or run as asked."""


class TrainingError(PenwrightError):
    """A run cannot start or go on. Its last checkpoint, if it has one, is intact."""


class MissingExtraError(PenwrightError, ImportError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the '{extra}' extra. {_how_to_install(extra)}")
        self._arguments = feature, extra

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """The first process of a run sends its error to the others."""
        return type(self), self._arguments


def _how_to_install(extra: str) -> str:
    """Names the extra's own packages, which works whether penwright came from a folder, a wheel or a git URL."""
    from importlib import metadata

    try:
        declared = [line.partition(";") for line in metadata.requires("penwright") or ()]
    except metadata.PackageNotFoundError:
        declared = []
    if needed := [f'"{package.strip()}"' for package, _, marker in declared if marker.strip() == f"extra == '{extra}'"]:
        return f"Run: pip install {' '.join(needed)}"
    return f'In penwright\'s folder, run: pip install ".[{extra}]"'


@contextlib.contextmanager
def opening(what: str) -> Iterator[None]:
    """Round the reading of files that penwright stored, any of which may be missing or damaged."""
    try:
        yield
    except ModelError, MissingExtraError:
        raise
    except Exception as error:  # Each library fails in its own way, and tokenizers with a bare Exception.
        raise ModelError(f"Cannot open {what}: {error!s:.200}") from error


def require_format(what: object, version: int, newest: int) -> None:
    if version > newest:
        raise ModelError(f"{what} is in format {version}, but this penwright reads up to {newest}. Upgrade it.")
