"""The text that the benchmarks run on."""

from pathlib import Path

import harness
from transformers import AutoTokenizer

LICENCE = harness.HERE.parent / "LICENSE"


def words(data: Path | None) -> list[str]:
    return (data / "wikitext/test.raw.txt" if data else LICENCE).read_text().split()


def prose(data: Path | None, model: str, length: int) -> list[int]:
    """Tokens of WikiText's test paragraphs or, with no data folder, of this project's licence."""
    if data:
        text = " ".join(line.strip() for line in (data / "wikitext/test.raw.txt").open() if len(line) > 500)
    else:
        text = " ".join(words(None))
    return AutoTokenizer.from_pretrained(model)(text[: 8 * length], verbose=False)["input_ids"][:length]


def sentences(data: Path | None, count: int, language: str = "en") -> list[str]:
    """Multi30k's test sentences or, with no data folder, lines of the licence."""
    lines = (data / f"multi30k/test2016.{language}" if data else LICENCE).read_text().splitlines()
    return [line.strip() for line in lines if len(line.split()) > 3][:count]
