"""Following a run to its result."""

import logging
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_log = logging.getLogger("penwright.training")


@dataclass(frozen=True)
class Trained:
    """A finished run. It is a path too, so `penwright.load` and `from_pretrained` take it."""

    folder: Path
    steps: int
    tokens: int
    seconds: float
    kept_step: int
    """The step whose weights were saved: the best by validation, or the last."""
    valid: dict[str, float] | None
    """The validation loss of those weights, and its parts. None without validation data."""
    untrained: dict[str, float] | None
    """The same before the first step."""

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __str__(self) -> str:
        """transformers reads a path with `str`."""
        return os.fspath(self.folder)


class Watcher:
    """Subclass it to follow a run. Only the run's first process calls it."""

    def say(self, message: str) -> None:
        _log.info("%s", message)

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    def step(self, row: Mapping[str, Any], done: float) -> None:
        """`row` is as in log.jsonl, and `done` is the share of the budget that is spent."""

    def finish(self, result: Trained) -> None:
        """The model is saved."""


class Silent(Watcher):
    def say(self, message: str) -> None:
        pass

    warn = say
