"""`penwright evaluate`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from penwright.cli.terminal import show_json
from penwright.data import read_parallel

if TYPE_CHECKING:
    from penwright.metrics import Estimate


def evaluate(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    metric: list[str] | None = None,
    references: list[str] | None = None,
    sources: str | None = None,
    baseline: str | None = None,
    field: str | None = None,
    encoding: str = "utf-8",
    splitter: str = "auto",
    json: bool = False,
) -> None:
    """Score texts, with 95% intervals.

    Args:
        file: Results of generate, plain text with one output a line, or a table. - is standard input.
        metric: A name or spec such as diversity, gen-ppl or bleu:lowercase=true. May be repeated. By default, those
            that need no model.
        references: A file with a reference for each output. May be repeated.
        sources: A file with each output's prompt or source.
        baseline: Another system's outputs for the same examples, for a paired test.
        field: The column or key that holds the output, if it is not text.
        encoding: The files' encoding.
        splitter: What counts as a word: spaces, korean, chinese or unspaced. By default the texts decide.
        json: Print one JSON object.
    """
    from penwright.metrics import measure

    systems = [
        read_parallel(path, references=references or (), sources=sources, field=field, encoding=encoding)
        for path in ([file] if baseline is None else [file, baseline])
    ]
    if baseline is not None and any(
        None not in (a.source, b.source) and a.source != b.source for a, b in zip(*systems, strict=False)
    ):
        warnings.warn(f"{file} and {baseline} differ in their prompts, yet are paired row by row.", stacklevel=1)
    ours, *theirs = measure(systems, metric, splitter=splitter)
    if json:
        show_json({name: _to_json(name, estimate, theirs) for name, estimate in ours.items()})
    else:
        _show(ours, theirs[0] if theirs else {})


def _to_json(name: str, estimate: "Estimate", baselines: Sequence[Mapping[str, "Estimate"]]) -> dict[str, Any]:
    row = asdict(estimate.score)
    if baselines and (other := baselines[0].get(name)):
        row |= {"baseline": asdict(other.score), "difference": asdict(estimate.versus(other))}
    return row


def _show(ours: Mapping[str, "Estimate"], theirs: Mapping[str, "Estimate"]) -> None:
    from penwright.cli.tables import Cells, score_cells, show_signatures, show_table

    rows: list[Cells] = []
    for name, estimate in ours.items():
        if other := theirs.get(name):
            difference = estimate.versus(other)
            rows.append([name, *score_cells([estimate.score, other.score, difference]), f"{difference.p_value:.3f}"])
        else:
            rows.append([name, *score_cells([estimate.score])])
    show_table(["metric", "value (95% interval)", *(["baseline", "difference", "p"] if theirs else [])], rows)
    show_signatures([system[name].score for system in (ours, theirs) if name in system] for name in ours)
