"""`penwright restyle`."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

from penwright.cli.arguments import InputArguments, LoadingArguments, OutputArguments
from penwright.cli.help_text import reflowed
from penwright.cli.results import deliver, of_rows, run_as_job
from penwright.cli.terminal import show, show_changes
from penwright.errors import OptionError
from penwright.records import Generation


@reflowed
def restyle(
    *text: str,
    model: str,
    to: str,
    alpha: float | None = None,
    beta: float | None = None,
    width: int | None = None,
    source: InputArguments = InputArguments(),
    loading: LoadingArguments = LoadingArguments(),
    destination: OutputArguments = OutputArguments(),
) -> None:
    """Rewrite texts in another style. A terminal also shows what was deleted and added.

    Args:
        text: What to rewrite.
        model: A run of `penwright train style`.
        to: The name of one of its styles.
        alpha: The probability that the old style may keep, so less changes more. By default 0.01, or 0.7 for a run of
            sst.
        beta: The least share of a sentence's words to keep, by default 0.5.
        width: Fillings that are tried for each set of gaps, by default 4.
    """
    from penwright.style.options import Restyle

    given = {"alpha": alpha, "beta": beta, "width": width}
    strategy = Restyle(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]

    def load() -> Any:
        if (loaded := loading.load(model)).kind != "style":
            raise OptionError(f"{model} is not a style run. `penwright train style` makes one.")
        return loaded

    if destination.is_job(reads_files=bool(source.input)):
        from penwright.batch import Job, requests_of

        job = Job(model=model, strategy=strategy, options={"to": to}, loading=dataclasses.asdict(loading), load=load)
        run_as_job(job, requests_of(source.scan(text), with_controls=False), source, destination, "Restyling")
        return

    rows = source.read(text)

    def results() -> Iterator[Generation]:
        yield from of_rows(load().generate_lazily([row.value for row in rows], strategy, to=to), rows, 1, "Restyling")

    with source.naming_lines(rows):
        if not destination.is_text:
            deliver(results(), destination)
            return
        for result in results():
            show(result.text)
            if sys.stdout.isatty() and result.trace and result.text != result.prompt:
                show_changes(*result.trace)
