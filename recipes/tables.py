"""Markdown tables of scores, as the pages of results have them."""

from collections.abc import Sequence

import penwright as pw


def interval(score: pw.Score | pw.Difference, form: str = ".3f") -> str:
    return f"{score.value:{form}} ({score.low:{form}} to {score.high:{form}})"


def header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)


def row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
