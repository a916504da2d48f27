"""`penwright.train`: from settings to a model, data and an objective, and through the loop to a folder."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator
from typing import Any

import torch

from penwright.defaults import VERSION
from penwright.errors import OptionError, TrainingError
from penwright.objectives import Method, parse_method
from penwright.report.curves import loss_curves
from penwright.specs import parse_spec
from penwright.training.advice import describe, doubts, harm
from penwright.training.board import Board
from penwright.training.defaults import resolve
from penwright.training.loop import Loop
from penwright.training.preparation import fingerprints, open_corpora, prepare
from penwright.training.processes import Processes
from penwright.training.run import Run
from penwright.training.schedule import State
from penwright.training.settings import (
    DATA,
    FREE,
    LOADING,
    PICTURES,
    READING,
    VALID,
    Settings,
    read_config,
)
from penwright.training.watching import Silent, Trained, Watcher

_LATEST_START = 0.75
"""Of a budget in minutes."""


def train(
    objective: str | Method | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    watcher: Watcher | None = None,
    started: float | None = None,
    **options: Any,
) -> Trained:
    """Train a model, or resume the run that this same call began in `out`.

    `options` are those of `penwright.training.settings.Settings` and of the objective, and override those in the TOML
    file `config`. `minutes` count from `started`, by `time.monotonic`. Ctrl-C saves, then raises KeyboardInterrupt.
    """
    started = time.monotonic() if started is None else started
    stated = {} if config is None else read_config(config, options)
    stated_objective, stated_out = stated.pop("objective", None), stated.pop("out", None)
    if not objective and isinstance(stated_objective, str):
        objective, own = parse_spec(stated_objective)
        stated |= own
    if not objective:
        raise OptionError(f"Name an objective ({', '.join(Method.known)}), and a folder for the run with --out.")
    method, settings = parse_method(objective, options, stated)
    processes, run = Processes(settings.device), Run(method.folder(out or stated_out, settings), method.way_out)
    watcher = (watcher or Watcher()) if processes.is_first else Silent()
    with contextlib.ExitStack() as stack:
        processes.from_first(lambda: run.require_same(_choices(method, settings)))
        processes.from_first(lambda: stack.enter_context(run.claim()))
        if not all(processes.gather(run.work.exists())):
            raise TrainingError(f"Not every process sees {run.folder}. Put --out on a disk that the machines share.")
        device = processes.device
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        torch.manual_seed(settings.seed % 2**64)
        result = Trained(run.folder, **_fit(method, settings, run, processes, watcher, started))
    watcher.finish(result)
    return result


def _fit(
    method: Method, settings: Settings, run: Run, processes: Processes, watcher: Watcher, started: float
) -> dict[str, Any]:
    record = processes.from_first(run.record) or {}
    groundwork = method.groundwork(settings, processes.device)
    identity = _choices(method, settings) | {"model": groundwork.fingerprint}
    processes.from_first(lambda: run.require_same(identity))

    parts = processes.from_first(lambda: prepare(run, groundwork, record))
    if "result" in record:
        if not any(run.folder.glob("model*.safetensors")):
            raise TrainingError(f"{run.folder} holds this run, but its weights are gone. Choose another --out.")
        watcher.say(f"{run.folder} is already trained")
        return dict(record["result"])
    for remark in (remark for part in parts.values() for remark in part.remarks):
        watcher.warn(remark)

    data, valid = open_corpora(run.work / "corpus", parts, settings)
    objective = groundwork.objective(data, valid, parts["data"].tally, run.work / "corpus")
    decided: dict[str, Any] = {"model": groundwork.model, "max_length": groundwork.max_length}
    if record:
        decided |= {name: record["settings"][name] for name in ("batch_size", "learning_rate")}
    settings = resolve(dataclasses.replace(settings, **decided), objective, data, processes)
    spent = max(processes.gather(time.monotonic() - started))
    if settings.minutes and not record and spent > _LATEST_START * 60 * settings.minutes:
        raise TrainingError(f"Loading took {spent:.0f} s, which leaves no time to train. Raise --minutes.")
    described: dict[str, Any] = {"version": VERSION, "objective": method.spec, "settings": settings.stated()}
    described |= {"processes": processes.count, "rows_read": {kind: part.items for kind, part in parts.items()}}
    processes.from_first(lambda: run.note(**described, identity=identity | fingerprints(parts)))
    watcher.say(describe(method.name, settings, parts["data"].tally, data, valid))
    for doubt in doubts(settings, objective, parts["data"].tally, has_valid=valid is not None):
        watcher.warn(doubt)
    with _with_board(watcher, run, is_wanted=settings.tensorboard and processes.is_first) as follower:
        loop = Loop(objective, (data, valid), settings, run, processes, follower)
        if not loop.fit(started, lambda: _draw(run)):
            watcher.say(f"stopped and saved at step {loop.state.step}. Run the same command to go on")
            raise KeyboardInterrupt
    if warning := harm(settings, loop.state):
        watcher.warn(warning)
    processes.from_first(lambda: _draw(run))
    processes.from_first(lambda: run.note(result=_result(loop.state)))
    return _result(loop.state)


@contextlib.contextmanager
def _with_board(watcher: Watcher, run: Run, *, is_wanted: bool) -> Iterator[Watcher]:
    if not is_wanted:
        yield watcher
        return
    with contextlib.closing(Board(run.folder / "tensorboard", watcher)) as board:
        yield board


def _draw(run: Run) -> None:
    run.write("loss.svg", loss_curves(run.rows()))


def _result(state: State) -> dict[str, Any]:
    """The fields of `Trained`, as run.json has them."""
    alike = {name: getattr(state, name) for name in ("tokens", "seconds", "kept_step", "untrained")}
    return alike | {"steps": state.step, "valid": state.kept}


def _choices(method: Method, settings: Settings) -> dict[str, Any]:
    """What makes a run the run that it is, apart from the contents of its model and data."""
    others = {*FREE, *LOADING, *READING, *DATA, *VALID, *PICTURES}
    return {"objective": method.spec} | {name: value for name, value in settings.stated().items() if name not in others}
