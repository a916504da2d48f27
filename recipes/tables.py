"""What the recipes share: texts that are kept once they are made, and Markdown tables of scores."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import penwright as pw
from penwright.data import read_rows, write_jsonl


def kept(path: Path, generate: Callable[[], Iterable[pw.Generation]]) -> list[dict]:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(path, (result.to_json() for result in generate()))
    return [dict(row.fields) for row in read_rows(path)]


def interval(score: pw.Score | pw.Difference, form: str = ".3f") -> str:
    return f"{score.value:{form}} ({score.low:{form}} to {score.high:{form}})"


def header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)


def row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
