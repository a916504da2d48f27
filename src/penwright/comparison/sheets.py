"""A blinded sheet for people to rate, and its key: writing both, and reading them back."""

import contextlib
import random
import unicodedata
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from penwright.comparison.results import Comparison, prompt_text
from penwright.data import check_writable, read_records, write_csv, write_jsonl
from penwright.data.lines import plain_name
from penwright.data.record import Record, fold
from penwright.errors import InputError, OptionError

ASPECTS = ("coherence", "fluency", "informativeness")
WORST, BEST = 1, 5
KEY_FORMAT = 1

_COLUMNS = {aspect: f"{aspect} ({WORST}-{BEST})" for aspect in ASPECTS}
_LETTERS = "bcdfghjklmnpqrstvwxz"
"""Codes of consonants, which no spreadsheet takes for a number, a date or a word to correct."""


class Item(NamedTuple):
    prompt: int
    system: str


type Marks = Mapping[Item, float]
"""One rater's ratings of one aspect."""


def key_path(sheet: str | Path, key: str | Path | None = None) -> Path:
    """Unless it is named, the key of `ratings.csv` is `ratings.key.jsonl`."""
    return Path(key) if key else Path(sheet).parent / f"{plain_name(sheet).stem}.key.jsonl"


def check_sheet(sheet: str | Path, key: str | Path | None = None) -> None:
    """Fail now if `write_sheet` would."""
    if Path(sheet).suffix.lower() != ".csv" or key_path(sheet, key).suffix.lower() != ".jsonl":
        raise OptionError("A rating sheet's name must end in .csv, and its key's in .jsonl.")
    check_writable(sheet)
    check_writable(key_path(sheet, key))


def write_sheet(comparison: Comparison, sheet: str | Path, key: str | Path | None = None) -> Path:
    """Write the texts for people to rate, and apart from them the key to who wrote which. Returns the key's path.

    A prompt's texts stay together, so that it is read once. No seed decides their order or their codes, so the sheet
    cannot be unblinded by running the comparison again, nor scored with another sheet's key.
    """
    check_sheet(sheet, key)
    chance, systems, count = random.SystemRandom(), comparison.systems, len(comparison.prompts)
    codes = {
        Item(prompt, system.name): "".join(chance.choices(_LETTERS, k=10))
        for prompt in range(count)
        for system in systems
    }
    rows = [
        [codes[Item(prompt, system.name)], prompt_text(comparison.prompts[prompt]), system.texts[prompt].strip()]
        for prompt in chance.sample(range(count), count)
        for system in chance.sample(systems, len(systems))
    ]
    entries = (
        {"format": KEY_FORMAT, "item": code, "id": comparison.ids[item.prompt], **item._asdict()}
        for item, code in codes.items()
    )
    write_jsonl(key_path(sheet, key), entries)
    write_csv(sheet, [["item", "prompt", "text", *_COLUMNS.values()], *(row + [""] * len(ASPECTS) for row in rows)])
    return key_path(sheet, key)


def read_key(path: Path, encoding: str) -> dict[str, Item]:
    items = {}
    for record in read_records(path, ["item"], encoding):
        match {fold(name): value for name, value in record.fields.items()}:
            case {"format": version, "item": str(code), "prompt": int(prompt), "system": str(system)} if (
                version == KEY_FORMAT
            ):
                items[code] = Item(prompt, system)
            case _:
                raise record.error(f"this is not the key to a rating sheet, in format {KEY_FORMAT}.")
    return items


def read_sheet(path: str | Path, items: Mapping[str, Item], encoding: str) -> dict[str, Marks]:
    marks: dict[str, dict[Item, float]] = {aspect: {} for aspect in ASPECTS}
    lines: dict[str, int] = {}
    for record in read_records(path, ["item"], encoding):
        if not record.fields:
            raise record.error("this is not a rating sheet. Save it as CSV, with its header.")
        if (code := str(record.get(["item"])).strip().lower()) not in items:
            raise record.error(
                f"the key has no item {code!r:.40}. Keep only the sheet's own rows, and use its own key."
            )
        if lines.setdefault(code, record.line) != record.line:
            raise record.error(f"item {code} is also on line {lines[code]}. Give each rater a file of their own.")
        for aspect in ASPECTS:
            if (mark := _mark(record, aspect)) is not None:
                marks[aspect][items[code]] = mark
    if not any(marks.values()):
        raise InputError(f"{path} has no ratings. They go in the columns {', '.join(_COLUMNS.values())}.")
    if unrated := [_COLUMNS[aspect] for aspect in ASPECTS if not marks[aspect]]:
        warnings.warn(f"{path} has no ratings under {' or '.join(unrated)}.", stacklevel=3)
    return dict(marks)


def _mark(record: Record, aspect: str) -> float | None:
    given = record.get([_COLUMNS[aspect], aspect])
    if given is None or not (cell := unicodedata.normalize("NFKC", str(given)).strip()):
        return None
    with contextlib.suppress(ValueError):
        if WORST <= (mark := float(cell.replace(",", "."))) <= BEST:
            return mark
    raise record.error(f"{aspect} is {cell!r:.40}. A rating is a number from {WORST} to {BEST}, or an empty cell.")
