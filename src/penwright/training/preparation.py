"""From the user's files to a training and a validation corpus, which a resumed run finds ready."""

import dataclasses
import hashlib
import itertools
import json
import math
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from penwright.data.corpora import name_of
from penwright.errors import InputError
from penwright.training.corpus import Corpus, write_corpus
from penwright.training.files import explaining_failure, sync
from penwright.training.framing import Tally
from penwright.training.groundwork import Groundwork
from penwright.training.run import Run
from penwright.training.settings import DATA, PICTURES, READING, VALID, Settings

_MOST_UNKNOWN = 0.2
_READING_SHARE = 0.2
"""Of a budget in minutes. No model learns from text as quickly as it is tokenised."""
_FEWEST_READ = 20
_REPLY = "A reply follows the --separator, or has the role 'assistant'."
_SUMMARY = "summary.json"


@dataclass(frozen=True)
class Prepared:
    """What was made of one kind of data."""

    fingerprint: str
    items: int | None
    """How many items were read, if time ran out before the end."""
    tally: Tally
    remarks: list[str]


def prepare(run: Run, groundwork: Groundwork, record: Mapping[str, Any]) -> dict[str, Prepared]:
    """Write `data`, and `valid` if there is any, unless the run holds them for these very files.

    What the run holds is replaced only by the same data. `record` is its run.json, if it has begun.
    """
    settings = groundwork.settings
    key, folder, draft = _key(settings), run.work / "corpus", run.drafts / "corpus"
    if key is not None and (folder / _SUMMARY).exists():
        stored = json.loads((folder / _SUMMARY).read_text())
        if stored["key"] == key and record:
            return {name: Prepared(**one | {"tally": Tally(**one["tally"])}) for name, one in stored["parts"].items()}
    parts = {}
    with explaining_failure(draft):
        draft.mkdir()
    try:
        for names, share in ((DATA, _READING_SHARE), (VALID, _READING_SHARE / 4)):
            if any(getattr(settings, name) is not None for name in names):
                seconds = 60 * share * settings.minutes if settings.minutes and not record else math.inf
                limit = record.get("rows_read", {}).get(names[0])
                parts[names[0]] = _prepare(draft, names, groundwork, limit, time.monotonic() + seconds)
        run.require_same(fingerprints(parts))
        summary = {"key": key, "parts": {name: dataclasses.asdict(part) for name, part in parts.items()}}
        with explaining_failure(folder):
            (draft / _SUMMARY).write_text(json.dumps(summary))
            sync(*draft.iterdir())
            if folder.exists():
                folder.rename(run.drafts / "old corpus")
            draft.rename(folder)
    finally:
        for leftover in (draft, run.drafts / "old corpus"):
            shutil.rmtree(leftover, ignore_errors=True)
    return parts


def fingerprints(parts: Mapping[str, Prepared]) -> dict[str, str | None]:
    return {kind: parts[kind].fingerprint if kind in parts else None for kind in ("data", "valid")}


def open_corpora(folder: Path, parts: dict[str, Prepared], settings: Settings) -> tuple[Corpus, Corpus | None]:
    corpus = Corpus(folder / "data")
    return (corpus, Corpus(folder / "valid").scrambled()) if "valid" in parts else corpus.split(settings.hold_out)


def _prepare(
    folder: Path,
    names: tuple[str, ...],
    groundwork: Groundwork,
    limit: int | None,
    deadline: float,
) -> Prepared:
    (whole, source, _), items = (getattr(groundwork.settings, name) for name in names), groundwork.read(names)
    label, tally, stopped_at = name_of(source if whole is None else whole), Tally(), None

    def in_time() -> Iterator[Any]:
        nonlocal stopped_at
        for count, item in enumerate(items):
            if count == limit or (count >= _FEWEST_READ and time.monotonic() > deadline):
                stopped_at = count
                return
            yield item

    examples, fingerprint = write_corpus(groundwork.frame(in_time(), tally, folder), folder / names[0])
    if not examples:
        lacking = "no dialogue with a reply" if tally.dialogues else "no text to learn from"
        raise InputError(f"{label} has {lacking}.{f' {_REPLY}' if tally.dialogues else ''}")
    unknown = f"The tokenizer does not know {tally.unknown / tally.tokens:.0%} of the tokens in {label}"
    if tally.unknown > _MOST_UNKNOWN * tally.tokens:
        raise InputError(f"{unknown}. Choose a model or tokenizer for that language.")
    longest = groundwork.max_length
    remarks = {
        f"{tally.skipped:,} of the {tally.dialogues:,} dialogues in {label} have no reply. {_REPLY}": tally.skipped,
        f"{unknown}.": tally.unknown > 0.01 * tally.tokens,
        f"{tally.cut:,} of the {examples:,} examples in {label} are cut to max_length={longest}.": tally.cut,
        f"{tally.uncaptioned:,} pictures of {label} have no caption, and are left out.": tally.uncaptioned,
        f"Time allows for only the first {stopped_at or 0:,} rows of {label}. Shuffle it if sorted.": stopped_at,
    }
    return Prepared(fingerprint + tally.digest, stopped_at, tally, list(itertools.compress(remarks, remarks.values())))


def _key(settings: Settings) -> list[Any] | None:
    """None where the data cannot be known without reading it."""
    key: list[Any] = [settings.stated()[name] for name in (*READING, "model", "revision")]
    for rows in (getattr(settings, name) for name in DATA + VALID + PICTURES):
        if rows is not None and not (isinstance(rows, str) and rows != "-" and _is_stored(Path(rows))):
            return None
        key.append(rows and _status(Path(rows).resolve()))
    return key


def _is_stored(path: Path) -> bool:
    """As a pipe is not."""
    return path.is_file() or path.is_dir()


def _status(path: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file():
            digest.update(repr((str(file), (status := file.stat()).st_size, status.st_ctime_ns)).encode())
    return digest.hexdigest()
