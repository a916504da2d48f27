"""`penwright inspect`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from penwright.cli.arguments import InputArguments, LoadingArguments
from penwright.cli.collector import importing_torch
from penwright.cli.help_text import reflowed
from penwright.cli.terminal import show, show_json, tell
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import OptionError

if TYPE_CHECKING:
    from penwright.inspection import Inspection

_BAR = 40


@reflowed
def inspect(
    *text: str,
    model: str = DEFAULT_MODEL,
    strategy: list[str] | None = None,
    source: InputArguments = InputArguments(),
    loading: LoadingArguments = LoadingArguments(),
    json: Annotated[bool, Parameter(group="Output")] = False,
    report: Annotated[Path | None, Parameter(group="Output")] = None,
) -> None:
    """Tell whether plain contrastive search will work on a model.

    Args:
        text: Text to measure on. Without it or --input, four built-in English passages.
        model: A name on the Hugging Face Hub, or a folder.
        strategy: What writes the text of a heat map in the report. May be repeated. By default contrastive and
            calibrated.
        json: Print one JSON object.
        report: Write an HTML report, with heat maps, to this file.
    """
    from penwright.decoding.strategy import parse_strategy
    from penwright.report import check_report, inspection_page, write_report

    if strategy and not report:
        raise OptionError("--strategy applies only together with --report.")
    if loading.precision == "int8" or loading.backend not in ("auto", "copying"):
        raise OptionError("inspect runs the transformers model itself, so int8 and --backend do not apply.")
    rows = source.read(text) if text or source != InputArguments() else []
    strategies = [parse_strategy(spec) for spec in strategy or ()]
    if report:
        check_report(report)
    with importing_torch():
        from penwright import inspection

    with source.naming_lines(rows):
        found = inspection.inspect(
            model,
            [row.value for row in rows] or inspection.DEFAULT_TEXTS,
            strategies=strategies or (inspection.DEFAULT_STRATEGIES if report else ()),
            references=[row.references for row in rows],
            **dataclasses.asdict(loading),
        )
    if report:
        write_report(report, inspection_page(found))
        tell(f"wrote {report}")
    if json:
        show_json(found.to_json())
    else:
        _show(found)


def _show(found: Inspection) -> None:
    from rich.progress_bar import ProgressBar

    from penwright.cli.tables import Cells, show_table

    layers = [*enumerate(found.self_similarity, 1), ("last, calibrated", found.calibrated_self_similarity)]
    rows: list[Cells] = [[str(layer), f"{value:.3f}", ProgressBar(1, value, _BAR)] for layer, value in layers]
    show_table(["decoder layer" if found.encoder_decoder else "layer", "self-similarity", ""], rows)
    show(f"\n{found.verdict}")
    if found.candidates:
        ranked: list[Cells] = [
            [one.kind, f"{one.score:.2f}", f"{one.cosine:.3f}", one.text] for one in found.candidates.texts
        ]
        show("")
        show_table(["candidate", "oracle", "similarity", "text"], ranked)
