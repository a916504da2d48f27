"""`penwright evaluate`."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from penwright.cli.help_text import reflowed
from penwright.cli.terminal import show_json
from penwright.data import read_parallel

if TYPE_CHECKING:
    from penwright.metrics import Estimate


@reflowed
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
        file: Results of generate or restyle, plain text with one output a line, or a table. - is standard input.
        metric: A name or spec such as diversity, gen-ppl or bleu:lowercase=true. May be repeated. By default rep-2,
            rep-3, rep-4, diversity and length, and with references bleu, chrf and rouge-l. Results of restyle get the
            scores of style transfer.
        references: A file with a reference for each output. May be repeated.
        sources: A file with each output's prompt or source.
        baseline: Another system's outputs for the same examples, for a paired test.
        field: The column or key that holds the output, if it is not text.
        encoding: The files' encoding.
        splitter: What counts as a word: spaces, korean, chinese or unspaced. By default the texts decide.
        json: Print one JSON object.
    """
    from penwright.metrics import measure
    from penwright.metrics.input_copied import calls_for_copy, copied

    systems = [
        read_parallel(path, references=references or (), sources=sources, field=field, encoding=encoding)
        for path in ([file] if baseline is None else [file, baseline])
    ]
    if baseline is not None and any(
        None not in (a.source, b.source) and a.source != b.source for a, b in zip(*systems, strict=False)
    ):
        warnings.warn(f"{file} and {baseline} differ in their prompts, yet are paired row by row.", stacklevel=1)
    copies = [*map(copied, systems[0])] if calls_for_copy(systems[0], metric) else None
    ours, *others = measure([*systems, copies] if copies else systems, metric, splitter=splitter)
    theirs, copy = others[0] if baseline is not None else {}, others[-1] if copies else {}
    if json:
        show_json({name: _to_json(estimate, theirs.get(name), copy.get(name)) for name, estimate in ours.items()})
    else:
        _show(ours, theirs, copy)


def _to_json(estimate: Estimate, baseline: Estimate | None, copy: Estimate | None) -> dict[str, Any]:
    row = asdict(estimate.score) | ({"copy": asdict(copy.score)} if copy else {})
    if baseline:
        row |= {"baseline": asdict(baseline.score), "difference": asdict(estimate.versus(baseline))}
    return row


def _show(ours: Mapping[str, Estimate], theirs: Mapping[str, Estimate], copy: Mapping[str, Estimate]) -> None:
    from penwright.cli.tables import Cells, score_cells, show_signatures, show_table
    from penwright.metrics.input_copied import COPY

    rows: list[Cells] = []
    for name, estimate in ours.items():
        scores = [estimate.score, *([copy[name].score if name in copy else None] if copy else [])]
        if other := theirs.get(name):
            difference = estimate.versus(other)
            rows.append([name, *score_cells([*scores, other.score, difference]), f"{difference.p_value:.3f}"])
        else:
            rows.append([name, *score_cells(scores)])
    compared = ["baseline", "difference", "p"] if theirs else []
    show_table(["metric", "value (95% interval)", *([COPY] if copy else []), *compared], rows)
    show_signatures([system[name].score for system in (ours, theirs) if name in system] for name in ours)
