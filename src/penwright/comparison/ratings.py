"""Judging by people: the scores of the sheets that they filled in."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from penwright.comparison.sheets import ASPECTS, BEST, KEY_FORMAT, WORST, Item, Marks, key_path, read_key, read_sheet
from penwright.errors import InputError, OptionError
from penwright.metrics import Difference, Estimate
from penwright.metrics.estimates import SummedEstimate, ratio
from penwright.metrics.metric import averaged
from penwright.records import Score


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


def score_sheets(sheets: Sequence[str | Path], key: str | Path | None = None, *, encoding: str = "utf-8") -> Ratings:
    """Score filled copies of one sheet, each by one rater. The intervals and tests resample prompts."""
    if not sheets or len({Path(sheet).resolve() for sheet in sheets}) < len(sheets):
        raise OptionError("Give each rater's filled sheet once.")
    if not (path := key_path(sheets[0], key)).exists():
        raise InputError(f"There is no key at {path}. Name the one that was written with the sheet: --key FILE.")
    items = read_key(path, encoding)
    systems = list(dict.fromkeys(item.system for item in items.values()))
    raters = [read_sheet(sheet, items, encoding) for sheet in sheets]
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


def _estimate(aspect: str, raters: Sequence[Marks], systems: Sequence[str]) -> dict[str, Estimate]:
    """A rater counts for a prompt only if they rated all its texts: else a harsh one would seem a bad system."""
    blocks, partial = defaultdict(list), 0
    for marks in raters:
        for prompt in {item.prompt for item in marks}:
            block = [marks.get(Item(prompt, system)) for system in systems]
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
