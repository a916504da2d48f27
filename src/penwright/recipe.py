"""`penwright.train`: from settings to a model, data and an objective, and through the loop to a folder."""

import contextlib
import dataclasses
import math
import os
import time
from typing import Any

import torch

from penwright.defaults import VERSION
from penwright.errors import OptionError, TrainingError
from penwright.objectives import Method, parse_method
from penwright.report.curves import loss_curves
from penwright.specs import parse_spec
from penwright.training.advice import describe, doubts
from penwright.training.board import Board
from penwright.training.corpus import Corpus
from penwright.training.loop import Loop
from penwright.training.objective import Objective
from penwright.training.preparation import fingerprints, open_corpora, prepare
from penwright.training.processes import Processes
from penwright.training.run import Run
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
from penwright.training.stepping import resolve_precision
from penwright.training.watching import Silent, Trained, Watcher

_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
_PASS_TOKENS = {"cpu": 2048, "cuda": 8192}
_FEWEST_BATCHES = 16
"""In an epoch, unless the user sets the batch size."""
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
    settings = _resolve(dataclasses.replace(settings, **decided), objective, data, processes)
    spent = max(processes.gather(time.monotonic() - started))
    if settings.minutes and not record and spent > _LATEST_START * 60 * settings.minutes:
        raise TrainingError(f"Loading took {spent:.0f} s, which leaves no time to train. Raise --minutes.")
    described: dict[str, Any] = {"version": VERSION, "objective": method.spec, "settings": settings.stated()}
    described |= {"processes": processes.count, "rows_read": {kind: part.items for kind, part in parts.items()}}
    processes.from_first(lambda: run.note(**described, identity=identity | fingerprints(parts)))
    watcher.say(describe(method.name, settings, parts["data"].tally, data, valid))
    for doubt in doubts(settings, objective, parts["data"].tally, has_valid=valid is not None):
        watcher.warn(doubt)
    return _complete(objective, (data, valid), settings, run, processes, watcher, started)


def _complete(
    objective: Objective,
    corpora: tuple[Corpus, Corpus | None],
    settings: Settings,
    run: Run,
    processes: Processes,
    watcher: Watcher,
    started: float,
) -> dict[str, Any]:
    def draw() -> None:
        run.write("loss.svg", loss_curves(run.rows()))

    board = Board(run.folder / "tensorboard", watcher) if settings.tensorboard and processes.is_first else None
    loop = Loop(objective, corpora, settings, run, processes, board or watcher)
    loop.resume()
    with contextlib.closing(board) if board else contextlib.nullcontext():
        is_over = loop.fit(started, draw)
    state = loop.state
    if not is_over:
        watcher.say(f"stopped and saved at step {state.step}. Run the same command to go on")
        raise KeyboardInterrupt
    if state.kept and state.untrained and state.kept["loss"] > state.untrained["loss"]:
        watcher.warn(
            f"Training raised the validation loss from {state.untrained['loss']:.3f} to {state.kept['loss']:.3f}. "
            f"Try a --learning-rate below {settings.learning_rate:g}."
        )
    result = {name: getattr(state, name) for name in ("step", "tokens", "seconds", "kept_step", "kept", "untrained")}
    result["steps"], result["valid"] = result.pop("step"), result.pop("kept")
    processes.from_first(draw)
    processes.from_first(lambda: run.note(result=result))
    return result


def _choices(method: Method, settings: Settings) -> dict[str, Any]:
    """What makes a run the run that it is, apart from the contents of its model and data."""
    others = {*FREE, *LOADING, *READING, *DATA, *VALID, *PICTURES}
    return {"objective": method.spec} | {name: value for name, value in settings.stated().items() if name not in others}


def _resolve(settings: Settings, objective: Objective, data: Corpus, processes: Processes) -> Settings:
    device = processes.device
    tokens = _BATCH_TOKENS.get(device.type, 1024) * processes.count * objective.batch_factor
    fitting = min(tokens / data.mean_size, len(data) / _FEWEST_BATCHES)
    batch_size = settings.batch_size or max(
        2 ** round(math.log2(fitting)), min(len(data), objective.least_batch), processes.count
    )
    steps = settings.steps or math.ceil((settings.epochs or objective.epochs) * len(data) / batch_size)
    return dataclasses.replace(
        settings,
        batch_size=batch_size,
        steps=None if settings.minutes else steps,
        epochs=None,
        learning_rate=settings.learning_rate or objective.learning_rate,
        device=str(device),
        precision=resolve_precision(settings.precision, device),  # type: ignore[arg-type]
        pass_tokens=settings.pass_tokens or _PASS_TOKENS.get(device.type, 2048),
    )
