"""Diffusion-LM's control targets, and E2E's training rows without the sentences that they were taken from."""

import json
import operator
import random
from collections.abc import Iterable
from pathlib import Path

from penwright.data import read_rows
from penwright.data.labels import respaced
from penwright.metrics.annotators import Annotator

TUNING = 20
"""So many targets of each kind are for choosing options, and are never reported."""
_FIELDS = {"Type": "eatType", "price": "priceRange", "family friendly": "familyFriendly"}


def _lines(data: Path, name: str) -> list:
    rows = [json.loads(line) for line in (data / f"control_targets/target_{name}.json").read_text().splitlines()]
    random.Random(0).shuffle(rows)
    return rows


def _sentence(row: dict) -> str:
    """The words stand between START and a line break with END."""
    return "".join(respaced(row["words_"][1:-2])).strip()


def _attribute(tokens: list[str]) -> dict[str, str]:
    field, value = " ".join(tokens[: tokens.index(":")]), tokens[tokens.index(":") + 1 :]
    return {_FIELDS.get(field, field): "".join(respaced(value)).strip()}


def _tags(row: dict) -> dict[str, str]:
    return {"pos": " ".join(row["pos"][1:-2])}


def _span(row: dict) -> dict[str, str]:
    [(first, last, label)] = row["spans"]
    return {"span": f"{first}:{min(last, len(row['words_']) - 4)}:{label}"}


def training_rows(data: Path) -> list[dict]:
    targets = {"".join(row["words_"][1:-2]) for name in ("pos", "compose_pos_attr") for row in _lines(data, name)}
    rows = (dict(row.fields) for row in read_rows(data / "e2e/trainset.csv.gz", field="ref"))
    return [row for row in rows if "".join(row["ref"].split()) not in targets]


def targets(data: Path, parser: Annotator, chosen: slice) -> dict[str, list[tuple[dict, str]]]:
    """Each with the sentence that it was taken from, or its value.

    The paper's tree targets are not published with the others, so ours are parses of the same sentences. The values
    yes and no are left out, since a text that has that word need not mean it.
    """

    def trees(rows: list[dict]) -> list[dict[str, str]]:
        return [{"tree": str(tree)} for tree in parser.trees(map(_sentence, rows))]

    def with_sentences(controls: Iterable[dict], rows: list[dict]) -> list[tuple[dict, str]]:
        return [*zip(controls, map(_sentence, rows), strict=True)]

    values = [_attribute(row) for row in _lines(data, "attribute") if row[0] != "family"][chosen]
    composed = [row for row in _lines(data, "compose_pos_attr") if row["attr"][0] != "family"][chosen]
    tagged, spanned, meanings = (
        _lines(data, "pos")[chosen],
        _lines(data, "spans")[chosen],
        [_attribute(row["attr"]) for row in composed],
    )
    return {
        "semantic": [(value, *value.values()) for value in values],
        "pos": with_sentences(map(_tags, tagged), tagged),
        "tree": with_sentences(trees(tagged), tagged),
        "span": with_sentences(map(_span, spanned), spanned),
        "semantic+pos": with_sentences(map(operator.or_, meanings, map(_tags, composed), strict=True), composed),
        "semantic+tree": with_sentences(map(operator.or_, meanings, trees(composed), strict=True), composed),
    }
