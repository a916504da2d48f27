"""`penwright.train`: from settings to a model, data and an objective, and through the loop to a folder."""

import contextlib
import dataclasses
import functools
import math
import os
import time
from pathlib import Path
from typing import Any

import torch

from penwright.defaults import DEFAULT_TRAINED_MODEL, VERSION
from penwright.engine.checkpoint import Checkpoint
from penwright.engine.teaching import Pretrained
from penwright.errors import OptionError, TrainingError
from penwright.objectives import Method, parse_method
from penwright.report.curves import loss_curves
from penwright.training.board import Board
from penwright.training.corpus import Corpus
from penwright.training.framing import Framer
from penwright.training.loop import Loop
from penwright.training.objective import Objective
from penwright.training.preparation import open_corpora, prepare
from penwright.training.processes import Processes
from penwright.training.run import Run
from penwright.training.settings import (
    DATA,
    DEFAULT_EPOCHS,
    FREE,
    LOADING,
    READING,
    VALID,
    Settings,
    with_config,
)
from penwright.training.stepping import resolve_precision
from penwright.training.watching import Silent, Trained, Watcher

_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
_PASS_TOKENS = {"cpu": 2048, "cuda": 8192}
_FEWEST_BATCHES = 16
"""In an epoch, unless the user sets the batch size."""
_READING_SHARE = 0.2
"""Of a budget in minutes. No model learns from text as quickly as it is tokenised."""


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
    options = dict(options if config is None else with_config(config, options))
    stated_objective, stated_out = options.pop("objective", None), options.pop("out", None)
    if not (objective := objective or stated_objective) or not isinstance(out := out or stated_out, str | os.PathLike):
        raise OptionError(f"Name an objective ({', '.join(Method.known)}), and a folder for the run with --out.")
    method, settings = parse_method(objective, options)
    processes, run = Processes(settings.device), Run(Path(out).expanduser())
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
    name, *trust = (getattr(settings, option) for option in LOADING)
    checkpoint = Checkpoint(name or DEFAULT_TRAINED_MODEL, *trust)
    pretrained = Pretrained(checkpoint, processes.device, lora=settings.lora, dropout=settings.dropout)
    identity = _choices(method, settings) | {"model": pretrained.fingerprint}
    processes.from_first(lambda: run.require_same(identity))

    framer = Framer(pretrained.tokenizer, pretrained.traits, settings)
    deadline = (
        time.monotonic() + 60 * _READING_SHARE * settings.minutes if settings.minutes and not record else math.inf
    )
    reading = functools.partial(prepare, limit=record.get("rows_read"), is_late=lambda: time.monotonic() > deadline)
    parts = processes.from_first(lambda: reading(run.work / "corpus", framer, settings))
    identity |= {kind: parts[kind].fingerprint if kind in parts else None for kind in ("data", "valid")}
    processes.from_first(lambda: run.require_same(identity))
    if "result" in record:
        watcher.say(f"{run.folder} is already trained")
        return dict(record["result"])
    for remark in (remark for part in parts.values() for remark in part.remarks):
        watcher.warn(remark)
    framer.teach(pretrained.model, parts["data"].tally)

    data, valid = open_corpora(run.work / "corpus", parts, settings)
    objective = method.build(pretrained)
    decided: dict[str, Any] = {"model": checkpoint.name, "max_length": framer.max_length}
    if record:
        decided |= {name: record["settings"][name] for name in ("batch_size", "learning_rate")}
    settings = _resolve(dataclasses.replace(settings, **decided), objective, data, processes)
    described: dict[str, Any] = {"version": VERSION, "objective": method.spec, "settings": settings.stated()}
    described |= {"processes": processes.count, "rows_read": parts["data"].items, "identity": identity}
    processes.from_first(lambda: run.note(**described))
    held = "none to validate on" if valid is None else f"{len(valid):,} to validate on"
    watcher.say(
        f"{method.spec} on {len(data):,} examples, with {held}: batches of {settings.batch_size}, "
        f"rate {settings.learning_rate:g}, {settings.precision} on {settings.device}"
    )

    def draw() -> None:
        run.write("loss.svg", loss_curves(run.rows()))

    board = Board(run.folder / "tensorboard", watcher) if settings.tensorboard and processes.is_first else None
    loop = Loop(objective, (data, valid), settings, run, processes, board or watcher)
    loop.resume()
    with contextlib.closing(board) if board else contextlib.nullcontext():
        is_over = loop.fit(started, draw)
    state = loop.state
    if not is_over:
        watcher.say(f"stopped and saved at step {state.step}. Run the same command to go on")
        raise KeyboardInterrupt
    result = {name: getattr(state, name) for name in ("step", "tokens", "seconds", "kept_step", "kept", "untrained")}
    result["steps"], result["valid"] = result.pop("step"), result.pop("kept")
    processes.from_first(draw)
    processes.from_first(lambda: run.note(result=result))
    return result


def _choices(method: Method, settings: Settings) -> dict[str, Any]:
    """What makes a run the run that it is, apart from the contents of its model and data."""
    others = {*FREE, *LOADING, *READING, *DATA, *VALID}
    return {"objective": method.spec} | {name: value for name, value in settings.stated().items() if name not in others}


def _resolve(settings: Settings, objective: Objective, data: Corpus, processes: Processes) -> Settings:
    device = processes.device
    fitting = min(_BATCH_TOKENS.get(device.type, 1024) * processes.count / data.mean_size, len(data) / _FEWEST_BATCHES)
    batch_size = settings.batch_size or max(2 ** round(math.log2(fitting)), min(len(data), 2), processes.count)
    steps = settings.steps or math.ceil((settings.epochs or DEFAULT_EPOCHS) * len(data) / batch_size)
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
