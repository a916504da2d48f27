"""A copy of the log for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from penwright.errors import MissingExtraError
from penwright.training.files import explaining_failure
from penwright.training.watching import Watcher


class Board(Watcher):
    """Passes everything on to another watcher."""

    def __init__(self, folder: Path, other: Watcher) -> None:
        try:
            from torch.utils.tensorboard.writer import SummaryWriter
        except ImportError as error:
            raise MissingExtraError("TensorBoard", "tensorboard") from error
        self._folder, self._other, self._kind = folder, other, SummaryWriter
        self._writer: SummaryWriter | None = None

    def say(self, message: str) -> None:
        self._other.say(message)

    def step(self, row: Mapping[str, Any], done: float) -> None:
        with explaining_failure(self._folder):
            # After a crash, the steps from here on are hidden and written again.
            self._writer = self._writer or self._kind(self._folder, purge_step=row["step"])
            for name, value in row.items():
                if isinstance(value, float):
                    self._writer.add_scalar(name, value, row["step"])
        self._other.step(row, done)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
