"""The folder of one run: whose it is, its log, its checkpoint and its result."""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import safetensors
import safetensors.torch
from torch import Tensor

from penwright.defaults import RUN_FILE
from penwright.errors import TrainingError
from penwright.training.files import explaining_failure, replace_text, replacing, sync

RUN_FORMAT = 1
"""The version of run.json, log.jsonl and the checkpoint."""
_FINGERPRINTS = {
    "model": "the model has other weights",
    "data": "the data has other contents",
    "valid": "the validation data has other contents",
}
_WORK = "penwright-work"


class Run:
    """Only one process of a run, the one that `claim`s it, may write."""

    def __init__(self, folder: Path, way_out: str) -> None:
        self.folder, self.work, self._way_out = folder, folder / _WORK, way_out
        self.log = folder / "log.jsonl"
        self._checkpoint = self.work / "checkpoint.safetensors"
        self.drafts = self.work / "drafts"

    def record(self) -> dict[str, Any] | None:
        """What run.json says, or None if the folder is free."""
        path = self.folder / RUN_FILE
        if not self.folder.exists() or (
            self.folder.is_dir() and {entry.name for entry in self.folder.iterdir()} <= {_WORK}
        ):
            return None
        try:
            record: dict[str, Any] = json.loads(path.read_bytes())
            version = int(record["penwright_run"])
        except OSError, ValueError, KeyError, TypeError:
            raise TrainingError(
                f"{self.folder} already holds something that is not a run, and penwright will not overwrite it. "
                "Choose another --out."
            ) from None
        if version > RUN_FORMAT:
            raise TrainingError(
                f"{path} is in format {version}, but this penwright reads up to {RUN_FORMAT}. Upgrade it."
            )
        return record

    def require_same(self, identity: Mapping[str, Any]) -> None:
        stored = (self.record() or {}).get("identity", identity)
        if changes := [
            _FINGERPRINTS[name] if name in _FINGERPRINTS else f"{name} is {value!r}, was {stored.get(name)!r}"
            for name, value in identity.items()
            if stored.get(name) != value
        ]:
            raise TrainingError(
                f"{self.folder} holds a different run ({'; '.join(changes[:4])}), and penwright will not overwrite it. "
                f"Repeat its command, which {RUN_FILE} describes, to resume it, or {self._way_out}."
            )

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """A run that never began, or has ended, leaves no work files behind."""
        is_new = not self.folder.exists()
        lock = filelock.FileLock(self.work / "lock", blocking=False)
        with explaining_failure(self.folder):
            self.work.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise TrainingError(
                    f"Another process is training in {self.folder}. Stop it, or choose another --out."
                ) from None
        try:
            with explaining_failure(self.folder):
                shutil.rmtree(self.drafts, ignore_errors=True)
                self.drafts.mkdir()
            yield
        finally:
            record = self.record()
            if record is None or "result" in record:
                shutil.rmtree(self.folder if is_new and record is None else self.work, ignore_errors=True)
            lock.release()

    def note(self, **entries: Any) -> None:
        record = (self.record() or {"penwright_run": RUN_FORMAT}) | entries
        self.write(RUN_FILE, json.dumps(record, indent=2) + "\n")

    def write(self, name: str, text: str) -> None:
        replace_text(self.folder / name, text, self.drafts)

    def append(self, row: Mapping[str, Any]) -> None:
        with explaining_failure(self.log), self.log.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def rows(self) -> Iterator[dict[str, Any]]:
        with self.log.open() as file:
            yield from map(json.loads, file)

    def save(self, tensors: dict[str, Tensor], state: Mapping[str, Any]) -> None:
        with replacing(self._checkpoint, self.drafts) as draft:
            sync(self.log)
            header = {"penwright_run": RUN_FORMAT, "log_bytes": self.log.stat().st_size, "state": state}
            safetensors.torch.save_file(tensors, draft, {"penwright": json.dumps(header)})

    def restore(self, *, rewind_log: bool) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """The last checkpoint, if there is one. The steps that were logged after it are about to be taken again."""
        found, header = None, {"log_bytes": 0}
        if self._checkpoint.exists():
            try:
                with safetensors.safe_open(self._checkpoint, "pt") as file:
                    header = json.loads(file.metadata()["penwright"])
                found = safetensors.torch.load_file(self._checkpoint), header["state"]
            except safetensors.SafetensorError as error:
                raise TrainingError(
                    f"{self._checkpoint} is damaged ({error}). Delete it to start the run again."
                ) from error
        if rewind_log:
            with explaining_failure(self.log), self.log.open("ab") as log:
                log.truncate(min(header["log_bytes"], log.tell()))
        return found

    def publish(self, export: Callable[[Path], None]) -> None:
        """Put a model in the folder. config.json is missing meanwhile, so half of a model never opens."""
        draft = self.drafts / "model"
        try:
            # A tokenizer reports a failed write as a bare Exception.
            with explaining_failure(self.folder, Exception):
                draft.mkdir()
                export(draft)
                files = sorted(
                    (path for path in draft.rglob("*") if path.is_file()), key=lambda path: path.name == "config.json"
                )
                sync(*files)
                (self.folder / "config.json").unlink(missing_ok=True)
                for file in files:
                    (target := self.folder / file.relative_to(draft)).parent.mkdir(parents=True, exist_ok=True)
                    file.replace(target)
                sync(self.folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
