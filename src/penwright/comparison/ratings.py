"""Judging by people: a blinded sheet to hand out, and the scores of the filled ones."""

import contextlib
import itertools
import random
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from penwright.comparison.results import Comparison, prompt_text
from penwright.data import check_writable, read_records, write_csv, write_jsonl
from penwright.data.lines import plain_name
from penwright.data.record import Record, fold
from penwright.errors import InputError, OptionError
from penwright.metrics import Difference, Estimate
from penwright.metrics.estimates import SummedEstimate, ratio
from penwright.metrics.metric import averaged
from penwright.records import Score

ASPECTS = ("coherence", "fluency", "informativeness")
WORST, BEST = 1, 5
KEY_FORMAT = 1

_COLUMNS = {aspect: f"{aspect} ({WORST}-{BEST})" for aspect in ASPECTS}
_LETTERS = "bcdfghjklmnpqrstvwxz"
"""Codes of consonants, which no spreadsheet takes for a number, a date or a word to correct."""


class _Item(NamedTuple):
    prompt: int
    system: str


_Marks: TypeAlias = Mapping[_Item, float]
"""One rater's ratings of one aspect."""


@dataclass(frozen=True)
class Ratings:
    """Each mapping is by aspect first."""

    raters: int
    scores: Mapping[str, Mapping[str, Score]]
    """Each system's mean rating."""
    differences: Mapping[str, Mapping[str, Mapping[str, Difference]]]
    """One system minus another, for every pair."""
    agreement: Mapping[str, float | None]
    """Krippendorff's alpha, or None if no text was rated twice or all ratings are the same."""

    def to_json(self) -> dict[str, Any]:
        return {"format": KEY_FORMAT, **asdict(self)}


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
        _Item(prompt, system.name): "".join(chance.choices(_LETTERS, k=10))
        for prompt in range(count)
        for system in systems
    }
    rows = [
        [codes[_Item(prompt, system.name)], prompt_text(comparison.prompts[prompt]), system.texts[prompt].strip()]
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


def score_sheets(sheets: Sequence[str | Path], key: str | Path | None = None, *, encoding: str = "utf-8") -> Ratings:
    """Score filled copies of one sheet, each by one rater. The intervals and tests resample prompts."""
    if not sheets or len({Path(sheet).resolve() for sheet in sheets}) < len(sheets):
        raise OptionError("Give each rater's filled sheet once.")
    if not (path := key_path(sheets[0], key)).exists():
        raise InputError(f"There is no key at {path}. Name the one that was written with the sheet: --key FILE.")
    items = _read_key(path, encoding)
    systems = list(dict.fromkeys(item.system for item in items.values()))
    raters = [_read_sheet(sheet, items, encoding) for sheet in sheets]
    marks = {aspect: [rater[aspect] for rater in raters] for aspect in ASPECTS}
    found = {aspect: estimates for aspect in ASPECTS if (estimates := _estimate(aspect, marks[aspect], systems))}
    if not found:
        raise InputError("No prompt has a rating for all of its texts, so the systems cannot be compared.")
    return Ratings(
        raters=len(raters),
        scores={aspect: {name: own.score for name, own in rated.items()} for aspect, rated in found.items()},
        differences={
            aspect: {a: {b: rated[a].versus(rated[b]) for b in systems if b != a} for a in systems}
            for aspect, rated in found.items()
        },
        agreement={
            aspect: agreement([rater[item] for rater in marks[aspect] if item in rater] for item in items.values())
            for aspect in found
        },
    )


def agreement(units: Iterable[Sequence[float]]) -> float | None:
    """Krippendorff's alpha on an interval scale: 1 minus the variance within a text's ratings over that of them all."""
    paired = [unit for unit in units if len(unit) > 1]
    pooled = list(itertools.chain(*paired))
    if len(set(pooled)) < 2:
        return None
    within = sum(len(unit) * np.var(unit, ddof=1) for unit in paired) / len(pooled)
    return float(1 - within / np.var(pooled, ddof=1))


def _estimate(aspect: str, raters: Sequence[_Marks], systems: Sequence[str]) -> dict[str, Estimate]:
    """A rater counts for a prompt only if they rated all its texts: else a harsh one would seem a bad system."""
    blocks, partial = defaultdict(list), 0
    for marks in raters:
        for prompt in {item.prompt for item in marks}:
            block = [marks.get(_Item(prompt, system)) for system in systems]
            if None in block:
                partial += 1
            else:
                blocks[prompt].append(block)
    if partial:
        warnings.warn(f"{aspect}: left out {partial} prompt(s) whose texts a rater did not all rate.", stacklevel=2)
    means = np.array([np.mean(np.array(blocks[prompt]), axis=0) for prompt in sorted(blocks)])
    return {
        system: SummedEstimate.of(
            averaged(ratings),
            ratio,
            bounds=(WORST, BEST),
            signature=f"{aspect}|scale={WORST}-{BEST}|raters={sum(map(bool, raters))}|prompts={len(ratings)}",
        )
        for system, ratings in zip(systems, means.T, strict=False)
    }


def _read_key(path: Path, encoding: str) -> dict[str, _Item]:
    items = {}
    for record in read_records(path, ["item"], encoding):
        match {fold(name): value for name, value in record.fields.items()}:
            case {"format": version, "item": str(code), "prompt": int(prompt), "system": str(system)} if (
                version == KEY_FORMAT
            ):
                items[code] = _Item(prompt, system)
            case _:
                raise record.error(f"this is not the key to a rating sheet, in format {KEY_FORMAT}.")
    return items


def _read_sheet(path: str | Path, items: Mapping[str, _Item], encoding: str) -> dict[str, _Marks]:
    marks: dict[str, dict[_Item, float]] = {aspect: {} for aspect in ASPECTS}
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
