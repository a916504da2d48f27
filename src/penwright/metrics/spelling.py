"""Scores as people read them, in a terminal or on a page."""

from collections.abc import Iterable

from penwright.records import Score


def decimals(*values: float) -> int:
    """Enough for three figures of the largest value. Numbers that are read together should share them."""
    largest = max(map(abs, values), default=0)
    return 3 if largest <= 1 else 2 if largest < 10 else 1 if largest < 1000 else 0


def interval(score: Score, places: int, joint: str = " to ") -> str:
    """A dash would be misread between negative numbers, so they are always joined by a word."""
    if score.low is None:
        return ""
    return f"{score.low:.{places}f}{' to ' if score.low < 0 else joint}{score.high:.{places}f}"


def joint_signature(scores: Iterable[Score]) -> str:
    """One line for a metric's scores. Where the systems differ, each has its turn: `tokens=576/515`."""
    specs, systems = zip(*(score.signature.partition("|")[::2] for score in scores), strict=True)
    fields = [dict(field.partition("=")[::2] for field in system.split("|") if field) for system in systems]
    columns = {key: [own.get(key, "0") for own in fields] for own in fields for key in own}
    joined = (f"{key}={'/'.join(values if len(set(values)) > 1 else values[:1])}" for key, values in columns.items())
    return "|".join([specs[0], *joined])
