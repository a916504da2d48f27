"""`penwright evaluate`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from penwright.cli.terminal import show_json
from penwright.data import Example, read_parallel
from penwright.errors import InputError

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
    examples = systems[0]
    if baseline is not None:
        _require_same_examples(file, baseline, *systems)
    if len({example.id for example in examples}) < len(examples):
        warnings.warn(
            "Some outputs share an id. The intervals take them as independent, so may be too narrow.", stacklevel=1
        )
    ours, *theirs = measure(
        [[example.text for example in system] for system in systems],
        metric,
        references=[a.references or b.references for a, b in zip(examples, systems[-1], strict=True)],
        sources=[example.source for example in examples],
        splitter=splitter,
    )
    if json:
        show_json({name: _to_json(name, estimate, theirs) for name, estimate in ours.items()})
    else:
        _show(ours, theirs[0] if theirs else {})


def _require_same_examples(file: str, baseline: str, ours: Sequence[Example], theirs: Sequence[Example]) -> None:
    if len(ours) != len(theirs):
        raise InputError(f"{file} has {len(ours)} outputs but {baseline} has {len(theirs)}. They must be parallel.")
    reordered = sorted(str(example.id) for example in ours) == sorted(str(example.id) for example in theirs)
    for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        # A file without ids numbers its rows, and those numbers contradict no name.
        ids_differ = str(a.id) != str(b.id) and (reordered or index not in (a.id, b.id))
        if ids_differ or (a.references and b.references and a.references != b.references):
            raise InputError(
                f"{file} and {baseline} differ in the {'id' if ids_differ else 'references'} of example {index + 1}. "
                "They must cover the same examples in the same order."
            )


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
