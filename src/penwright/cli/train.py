"""`penwright train`."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

import docstring_parser
from cyclopts import Group, Parameter

from penwright.cli.help_text import reflowed
from penwright.cli.progress import progress_bar
from penwright.cli.terminal import show, show_json, tell
from penwright.training.settings import Settings
from penwright.training.watching import Trained, Watcher

_TITLES = {"model": "Model", "data": "Data", "steps": "Updates", "validate_every": "Records", "device": "Hardware"}
"""Each group of flags starts at this setting."""
_GROUPS = {first: Group.create_ordered(title) for first, title in _TITLES.items()}
_LINES = 20
"""How many lines of progress go to a file or a pipe."""


def _metavar(annotation: Any) -> str:
    """`Settings` parses every flag from text, so the help has to be told what it holds."""
    if get_origin(annotation) is Literal:
        return "CHOICE"
    if inner := get_args(annotation):
        return _metavar(inner[0])
    return {int: "INT", float: "FLOAT", str: "STR"}.get(annotation, "PATH")


def _flags() -> Iterator[tuple[str, Any, None]]:
    """A flag for each setting. It is None unless it is given, so that it overrides a config file only then."""
    helps = {entry.arg_name: entry.description for entry in docstring_parser.parse_from_object(Settings).params}
    group = None
    for field in dataclasses.fields(Settings):
        group, is_switch = _GROUPS.get(field.name, group), field.type is bool
        default = "" if field.default is None or field.default is False else f" [default: {field.default}]"
        flag = Parameter(
            help=f"{helps[field.name]}{default}",
            group=group,
            metavar=None if is_switch else _metavar(field.type),
            negative=f"--no-{field.name.replace('_', '-')}" if is_switch else (),
            allow_leading_hyphen=not is_switch and field.name in ("data", "source", "target", "valid", "separator"),
        )
        yield field.name, Annotated[(bool if is_switch else str) | None, flag], None


_Flags: Any = Parameter(name="*")(dataclasses.make_dataclass("_Flags", _flags(), frozen=True))
# cyclopts does not look inside a class that seems to come from the standard library.
_Flags.__module__ = __name__
_NO_FLAGS = _Flags()


@reflowed
def train(
    objective: str | None = None,
    /,
    *,
    out: str | None = None,
    config: str | None = None,
    style: list[str] | None = None,
    json: bool = False,
    flags: _Flags = _NO_FLAGS,
    **options: str,
) -> None:
    """Train a model on your text. The same command resumes a run that was stopped.

    Args:
        objective: mle, simctg or unlikelihood for any language model; cont, naive-cl, dropout-cl, ssmba or claps for an
            encoder-decoder model; d3pm, analog-bits or diffusion-lm for text diffusion; control or parser to steer
            that; style for style transfer. Its own options may follow: simctg:margin=0.3.
        out: The folder for the run, which ends up as a model that --model opens. A control takes none.
        config: A TOML file of options, which those given here override.
        style: For style transfer: NAME=FILE, once for each style.
        json: Print the result as one JSON object.
        options: An option of the objective, such as --margin 0.3 or --kernel uniform. The manual lists them.
    """
    started = time.monotonic()
    given = {name: value for name, value in dataclasses.asdict(flags).items() if value is not None}
    given |= {name.replace("-", "_"): value for name, value in options.items()} | ({"style": style} if style else {})

    from penwright.recipe import train

    view = _View(as_json=json)
    try:
        train(objective, out=out, config=config, watcher=view, started=started, **given)
    finally:
        view.close()


class _View(Watcher):
    """A live bar on a terminal, and a line now and then elsewhere."""

    def __init__(self, *, as_json: bool) -> None:
        from rich import progress

        self._as_json, self._valid, self._lines = as_json, "", 0
        self._bar = progress_bar(progress.TextColumn("{task.description}", markup=False), progress.BarColumn())
        self._task = self._bar.add_task("", total=1.0)

    def say(self, message: str) -> None:
        tell(message)

    def step(self, row: Mapping[str, Any], done: float) -> None:
        self._valid = f", valid {row['valid_loss']:.3f}" if "valid_loss" in row else self._valid
        line = f"{done:4.0%} step {row['step']}: loss {row['loss']:.3f}{self._valid}"
        if not self._bar.disable:
            self._bar.start()
            self._bar.update(self._task, completed=done, description=line)
        elif int(done * _LINES) > self._lines or not self._lines:
            self._lines = max(1, int(done * _LINES))
            tell(line.strip())

    def finish(self, result: Trained) -> None:
        self.close()
        if self._as_json:
            show_json(dataclasses.asdict(result) | {"folder": str(result.folder)})
            return
        show(f"Trained {result.folder}: {result.steps:,} steps, {result.tokens:,} tokens, {result.seconds:,.0f} s.")
        if result.valid and result.untrained:
            shared = [name for name in result.valid if name in result.untrained and name != "loss"] or ["loss"]
            changes = ", ".join(f"{name} {result.untrained[name]:.3f} -> {result.valid[name]:.3f}" for name in shared)
            show(f"Validation: {changes}, with the weights of step {result.kept_step:,}.")

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
