"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn


def with_progress[Item](items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Show a progress bar while `items` are consumed, if standard error is a terminal."""
    with counting_bar(description) as bar:
        yield from bar.track(items, total=total)


def counting_bar(description: str) -> Progress:
    from rich import progress

    return progress_bar(
        progress.TextColumn(description, markup=False), progress.BarColumn(), progress.MofNCompleteColumn()
    )


def progress_bar(*columns: ProgressColumn) -> Progress:
    """These columns and the time left, shown only if standard error is a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        *columns,
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
        refresh_per_second=4,
    )
