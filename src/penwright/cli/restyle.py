"""`penwright restyle`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from penwright.cli.arguments import InputArguments, LoadingArguments
from penwright.cli.results import deliver, of_rows
from penwright.cli.terminal import show, show_changes
from penwright.errors import OptionError
from penwright.records import Generation


def restyle(
    *text: str,
    model: str,
    to: str,
    alpha: float | None = None,
    beta: float | None = None,
    width: int | None = None,
    source: InputArguments = InputArguments(),
    loading: LoadingArguments = LoadingArguments(),
    json: Annotated[bool, Parameter(group="Output")] = False,
    output: Annotated[Path | None, Parameter(group="Output")] = None,
    overwrite: Annotated[bool, Parameter(group="Output")] = False,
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
        json: Print JSON Lines.
        output: Write JSON Lines to this file.
        overwrite: Replace the output file if it exists.
    """
    from penwright.style.options import Restyle

    given = {"alpha": alpha, "beta": beta, "width": width}
    strategy = Restyle(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
    rows = source.read(text)

    def results() -> Iterator[Generation]:
        if (loaded := loading.load(model)).kind != "style":
            raise OptionError(f"{model} is not a style run. `penwright train style` makes one.")
        yield from of_rows(loaded.generate_lazily([row.value for row in rows], strategy, to=to), rows, 1, "Restyling")

    with source.naming_lines(rows):
        if json or output is not None:
            deliver(results(), output, echo=json, overwrite=overwrite)
            return
        for result in results():
            show(result.text)
            if sys.stdout.isatty() and result.trace and result.text != result.prompt:
                show_changes(*result.trace)
