"""Tables of scores for the terminal. Cells are `Text`, so nothing in a name is read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from penwright.cli.terminal import printable
from penwright.metrics import Difference
from penwright.metrics.spelling import decimals, interval, joint_signature
from penwright.records import Score

type Cells = Sequence[RenderableType]

_UNLIMITED = 10_000


def score_cells(scores: Sequence[Score | None], *, stacked: bool = False) -> list[Text]:
    """Values with their intervals, all to the same decimals. Stacked, several columns of them fit a terminal."""
    places = decimals(*(score.value for score in scores if score))
    cells = []
    for score in scores:
        sign = "+" if isinstance(score, Difference) else ""
        cells.append(Text("-" if score is None else f"{score.value:{sign}.{places}f}"))
        if score and (span := interval(score, places, "-" if stacked else " to ")):
            cells[-1].append(f"\n{span}" if stacked else f" ({span})", "dim")
    return cells


def show_table(header: Sequence[str], rows: Iterable[Cells]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    console = Console()
    if not console.is_terminal:  # A file or a pipe has no edge to wrap at.
        console.width = _UNLIMITED
    console.print(table)


def show_signatures(metrics: Iterable[Iterable[Score]]) -> None:
    signatures = map(joint_signature, metrics)
    Console().print(Text(printable("\n".join(["", *signatures])), "dim"), soft_wrap=True)


def show_text(title: str, pieces: Iterable[tuple[str, bool]]) -> None:
    """A titled text, with the pieces that repeat in colour."""
    body = [(printable(piece), "yellow" if repeated else "") for piece, repeated in pieces]
    Console().print(Text.assemble((printable(title), "bold"), "\n", *body, "\n"), soft_wrap=True)
