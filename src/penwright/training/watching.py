"""Following a run to its result, and asking it to stop."""

import contextlib
import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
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


@contextlib.contextmanager
def stop_requests() -> Iterator[list[float]]:
    """A list that is empty until Ctrl-C or SIGTERM arrives. Asking again, a second or more later, stops at once."""
    requests: list[float] = []

    def take(*_: object) -> None:
        requests.append(time.monotonic())
        if requests[-1] > requests[0] + 1:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, take) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
