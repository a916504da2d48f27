"""`penwright ratings`."""

from pathlib import Path
from typing import TYPE_CHECKING

from penwright.cli.terminal import show, show_json

if TYPE_CHECKING:
    from penwright.comparison import Ratings


def ratings(*sheet: Path, key: Path | None = None, encoding: str = "utf-8", json: bool = False) -> None:
    """Score the rating sheets that people filled in.

    Args:
        sheet: A filled copy of what `compare --sheet` wrote, as CSV or TSV. One for each rater.
        key: The key that was written with it. By default NAME.key.jsonl beside the first sheet.
        encoding: The sheets' encoding.
        json: Print one JSON object, with the paired test of every two systems.
    """
    from penwright.comparison import score_sheets

    found = score_sheets(sheet, key, encoding=encoding)
    if json:
        show_json(found.to_json())
    else:
        _show(found)


def _show(found: Ratings) -> None:
    from penwright.cli.tables import Cells, score_cells, show_signatures, show_table

    for aspect, scores in found.scores.items():
        best, *others = sorted(scores, key=lambda name: -scores[name].value)
        rows: list[Cells] = [[best, *score_cells([scores[best]])]]
        for name in others:
            difference = found.differences[aspect][name][best]
            rows.append([name, *score_cells([scores[name], difference]), f"{difference.p_value:.3f}"])
        show_table([aspect, "mean (95% interval)", "against the first", "p"], rows)
        if (alpha := found.agreement[aspect]) is not None:
            show(f"Agreement (Krippendorff's alpha): {alpha:.2f}")
        show_signatures([scores.values()])
        show("")
