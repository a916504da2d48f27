"""From the user's files to a training and a validation corpus, which a resumed run finds ready."""

import dataclasses
import itertools
import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from penwright.data.corpora import Item, name_of, read_corpus, read_pairs
from penwright.errors import InputError
from penwright.training.corpus import Corpus, write_corpus
from penwright.training.files import explaining_failure, replace_text, sync
from penwright.training.framing import Framer, Tally
from penwright.training.settings import DATA, READING, VALID, Settings

_MOST_UNKNOWN = 0.2


@dataclass(frozen=True)
class Prepared:
    """What was made of one kind of data."""

    fingerprint: str
    items: int | None
    """How many items were read, if time ran out before the end."""
    tally: Tally
    remarks: list[str]


def prepare(
    folder: Path, framer: Framer, settings: Settings, *, limit: int | None, is_late: Callable[[], bool]
) -> dict[str, Prepared]:
    """Write `data`, and `valid` if there is any, unless the folder holds them for these very files.

    Reading `data` stops after `limit` items, or once it `is_late`.
    """
    key, summary = _key(settings), folder / "summary.json"
    if key is not None and summary.exists() and (stored := json.loads(summary.read_text()))["key"] == key:
        return {name: Prepared(**part | {"tally": Tally(**part["tally"])}) for name, part in stored["parts"].items()}
    with explaining_failure(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        parts = {"data": _prepare(folder, DATA, framer, settings, limit, is_late)}
        if any(getattr(settings, name) is not None for name in VALID):
            parts["valid"] = _prepare(folder, VALID, framer, settings, None, lambda: False)
        sync(*folder.iterdir())
    replace_text(summary, json.dumps({"key": key, "parts": {name: dataclasses.asdict(p) for name, p in parts.items()}}))
    return parts


def open_corpora(folder: Path, parts: dict[str, Prepared], settings: Settings) -> tuple[Corpus, Corpus | None]:
    corpus = Corpus(folder / "data")
    return (corpus, Corpus(folder / "valid").scrambled()) if "valid" in parts else corpus.split(settings.hold_out)


def _prepare(
    folder: Path,
    names: tuple[str, ...],
    framer: Framer,
    settings: Settings,
    limit: int | None,
    is_late: Callable[[], bool],
) -> Prepared:
    whole, source, target = (getattr(settings, name) for name in names)
    if whole is None:
        items: Iterator[Item] = read_pairs(source, target, separator=settings.separator, encoding=settings.encoding)
    else:
        items = read_corpus(whole, **{name: getattr(settings, name) for name in READING})
    label, tally, stopped_at = name_of(source if whole is None else whole), Tally(), None

    def in_time() -> Iterator[Item]:
        nonlocal stopped_at
        for count, item in enumerate(items):
            if count == limit or (limit is None and count >= 1000 and is_late()):
                stopped_at = count
                return
            yield item

    examples, fingerprint = write_corpus(framer.frame(in_time(), tally), folder / names[0])
    if not examples:
        lacking = "no line with two turns. Check --separator" if settings.separator else "no text to learn from"
        raise InputError(f"{label} has {lacking}.")
    unknown = f"The tokenizer does not know {tally.unknown / tally.tokens:.0%} of the tokens in {label}"
    if tally.unknown > _MOST_UNKNOWN * tally.tokens:
        raise InputError(f"{unknown}. Choose a model for that language.")
    remarks = {
        f"{unknown}.": tally.unknown > 0.01 * tally.tokens,
        f"{tally.cut:,} of the {examples:,} examples in {label} are cut to max_length={framer.max_length}.": tally.cut,
        f"Time allows for only the first {stopped_at or 0:,} rows of {label}. Shuffle it if sorted.": stopped_at,
    }
    return Prepared(fingerprint, stopped_at, tally, list(itertools.compress(remarks, remarks.values())))


def _key(settings: Settings) -> list[Any] | None:
    """None where the data cannot be known without reading it."""
    key: list[Any] = [settings.stated()[name] for name in (*READING, "model", "revision")]
    for rows in (getattr(settings, name) for name in DATA + VALID):
        if rows is not None and not (isinstance(rows, str) and rows != "-" and Path(rows).is_file()):
            return None
        key.append(rows and [str(Path(rows).resolve()), (status := Path(rows).stat()).st_size, status.st_ctime_ns])
    return key
