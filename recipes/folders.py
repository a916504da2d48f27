"""A recipe reads its corpora from DATA, and keeps its runs and texts in OUT, so that running it again goes on."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import penwright as pw
from penwright.data import read_rows, write_jsonl


def parser(description: str, corpora: str, *, minutes: float | None = None) -> argparse.ArgumentParser:
    """`minutes` is the budget that gave the published figures."""
    found = argparse.ArgumentParser(description=description)
    found.add_argument("data", type=Path, metavar="DATA", help=f"a folder with {corpora}")
    found.add_argument("out", type=Path, metavar="OUT", help="a folder for what is made. What is there is kept")
    if minutes:
        found.add_argument("--minutes", type=float, default=minutes, help="for each run, by default %(default)s")
    return found


def kept(path: Path, generate: Callable[[], Iterable[pw.Generation]]) -> list[dict]:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(path, (result.to_json() for result in generate()))
    return [dict(row.fields) for row in read_rows(path)]
