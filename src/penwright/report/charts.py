"""Charts as SVG, for a page or for a file of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from penwright.records import Score
from penwright.report.rendering import render

COLOURS = ("#2a6fdb", "#e4671c", "#17936b", "#a445c4", "#d6336c", "#0f9bb5", "#9a7b00", "#77553b")
INK = "#1c2330"
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 480, 330, 56, 466, 12, 282
_LEGEND_ROW, _CHARACTER = 19, 6.6


class Point(NamedTuple):
    """A coordinate that is a `Score` is drawn with its interval."""

    x: float | Score
    y: float | Score
    label: str = ""
    shade: float = 1.0
    """From hollow at 0 to full at 1."""


class Series(NamedTuple):
    """Points that are joined in order, unless told otherwise."""

    name: str
    points: Sequence[Point]
    colour: str = ""
    target: bool = False
    """Marked with a star and with guides across the chart, as what the others aim for."""
    joined: bool = True


def chart(series: Sequence[Series], x_label: str, y_label: str, *, log_x: bool = False, log_y: bool = False) -> Markup:
    """A whole SVG document with axes and a legend."""
    points = [point for one in series for point in one.points]
    x = _Axis.spanning([end for point in points for end in _extent(point.x)], _LEFT, _RIGHT, log=log_x)
    y = _Axis.spanning([end for point in points for end in _extent(point.y)], _BOTTOM, _TOP, log=log_y)
    drawn, labels = [], _Labels()
    column, row = _LEFT, 0
    for index, one in enumerate(series):
        marks = [(*map(x.place, _extent(point.x)), *map(y.place, _extent(point.y))) for point in one.points]
        width = 30 + _CHARACTER * len(one.name)
        if column > _LEFT and column + width > _WIDTH:
            column, row = _LEFT, row + 1
        colour = one.colour or (INK if one.target else COLOURS[index % len(COLOURS)])
        drawn.append((one, colour, marks, (column, _HEIGHT + 8 + row * _LEGEND_ROW)))
        column += round(width)
        for _, left, _, _, top, _ in marks:
            labels.avoid(left - 6, top - 6, 12)
    texts = [
        (point.label, colour, *labels.place(point.label, mark[1], mark[4]))
        for one, colour, marks, _ in drawn
        for point, mark in zip(one.points, marks, strict=True)
        if point.label
    ]
    size = (_WIDTH, _HEIGHT + (row + 1) * _LEGEND_ROW)
    return render("chart.svg", size=size, x=x, y=y, x_label=x_label, y_label=y_label, series=drawn, labels=texts)


def _extent(coordinate: float | Score) -> tuple[float, float, float]:
    if not isinstance(coordinate, Score):
        return coordinate, coordinate, coordinate
    if coordinate.low is None or coordinate.high is None:
        return _extent(coordinate.value)
    return coordinate.low, coordinate.value, coordinate.high


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    """The ends, as logarithms if `log`."""
    start: int
    end: int
    log: bool

    @classmethod
    def spanning(cls, values: Sequence[float], start: int, end: int, *, log: bool) -> _Axis:
        low, high = (math.log10(value) if log else value for value in (min(values), max(values)))
        margin = 0.07 * (high - low) or 0.5
        return cls(low - margin, high + margin, start, end, log)

    def place(self, value: float) -> float:
        share = ((math.log10(value) if self.log else value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        low, high = (10**self.low, 10**self.high) if self.log else (self.low, self.high)
        if self.log and high > 5 * low:
            leading = (1, 2, 5) if high < 1000 * low else (1,)
            ticks = [
                digit * 10.0**power for power in range(math.floor(self.low), math.ceil(self.high)) for digit in leading
            ]
        else:
            unit = 10.0 ** math.floor(math.log10((high - low) / 7))
            step = next(digit * unit for digit in (1, 2, 5, 10) if 7 * digit * unit >= high - low)
            ticks = [multiple * step for multiple in range(math.floor(low / step), math.ceil(high / step) + 1)]
        return [tick for tick in ticks if low <= tick <= high]


class _Labels:
    """Puts each label at the corner of its point where it covers the least."""

    _HEIGHT = 12

    def __init__(self) -> None:
        self._taken: list[tuple[float, float, float]] = []

    def avoid(self, left: float, top: float, width: float) -> None:
        self._taken.append((left, top, width))

    def place(self, text: str, x: float, y: float) -> tuple[float, float]:
        width = 0.9 * _CHARACTER * len(text)

        def covered(corner: tuple[float, float]) -> float:
            left, top = corner
            outside = left < _LEFT or left + width > _WIDTH or top < 0 or top + self._HEIGHT > _BOTTOM
            return 1e6 * outside + sum(
                max(0, min(left + width, other + size) - max(left, other)) * max(0, self._HEIGHT - abs(top - above))
                for other, above, size in self._taken
            )

        left, top = min(((left, top) for top in (y - 17, y + 5) for left in (x + 6, x - 6 - width)), key=covered)
        self.avoid(left, top, width)
        return round(left, 1), round(top + self._HEIGHT - 2, 1)
