"""The HTML reports of `compare` and `inspect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from markupsafe import Markup

from penwright.comparison.results import Comparison, System, prompt_text
from penwright.data import check_writable, write_text
from penwright.defaults import VERSION
from penwright.records import Score
from penwright.report.charts import COLOURS, HEAT, INK, Point, Series, chart, heat_map
from penwright.report.numbers import decimals, interval, joint_signature
from penwright.report.rendering import render
from penwright.report.repeats import split_repeats

if TYPE_CHECKING:
    from penwright.inspection import Inspection
    from penwright.objectives.candidate_map import CandidateMap

MAX_PROMPTS_SHOWN = 100
_OPENING = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="penwright'


class _Axes(NamedTuple):
    x: str
    y: str
    title: str
    note: str
    is_log: bool = False


_TRADE_OFF = ("Style against content", "The best rewriting lies to the upper right.")
_AXES = (
    _Axes("bleu", "style-accuracy", *_TRADE_OFF),
    _Axes("self-bleu", "style-accuracy", *_TRADE_OFF),
    _Axes(
        "gen-ppl",
        "diversity",
        "Diversity against gen-ppl",
        "Loops lie to the lower left, and noise to the right.",
        True,
    ),
)


def check_report(path: str | Path) -> None:
    """Fail now if `write_report` would."""
    check_writable(path, replaces=_OPENING)


def write_report(path: str | Path, page: str) -> None:
    """An earlier report is replaced, and no other file."""
    write_text(path, page, replaces=_OPENING)


def comparison_page(comparison: Comparison) -> str:
    systems = comparison.systems
    return _page(
        "comparison.html",
        comparison=comparison,
        models=list(dict.fromkeys(system.model for system in systems if system.model)),
        columns={name: _Column(comparison.scores(name)) for name in comparison.metrics},
        colours=_colours(systems),
        chart=comparison_chart(comparison),
        axes=_axes(comparison),
        prompts=[prompt_text(prompt) for prompt in comparison.prompts[:MAX_PROMPTS_SHOWN]],
        split_repeats=split_repeats,
    )


def comparison_chart(comparison: Comparison) -> Markup | None:
    """Two metrics against each other as SVG, with the members of a sweep joined. None unless a pair was measured."""
    if (axes := _axes(comparison)) is None:
        return None
    x, y = axes.x, axes.y
    colours, series = _colours(comparison.systems), []
    for sweep, colour in colours.items():
        members = [system for system in comparison.systems if system.sweep == sweep and {x, y} <= system.scores.keys()]
        if members:
            points = [Point(system.scores[x], system.scores[y], system.varied) for system in members]
            series.append(Series(sweep, points, colour, target=members[0].is_human))
    across, up = (spec.partition(":")[0] for spec in (x, y))
    return chart(series, across + " (log scale)" * axes.is_log, up, log_x=axes.is_log) if series else None


def _axes(comparison: Comparison) -> _Axes | None:
    specs = {spec.partition(":")[0]: spec for spec in reversed(comparison.metrics)}
    return next((one._replace(x=specs[one.x], y=specs[one.y]) for one in _AXES if {one.x, one.y} <= specs.keys()), None)


def inspection_page(inspection: "Inspection") -> str:
    layers = [Point(number, value) for number, value in enumerate(inspection.self_similarity, 1)]
    series = [
        Series("raw", layers),
        Series("last layer, calibrated", [Point(len(layers), inspection.calibrated_self_similarity)]),
    ]
    return _page(
        "inspection.html",
        inspection=inspection,
        chart=chart(series, "decoder layer" if inspection.encoder_decoder else "layer", "self-similarity"),
        candidate_chart=inspection.candidates and _candidate_chart(inspection.candidates),
        heat_map=heat_map,
        heat=HEAT,
        split_repeats=split_repeats,
    )


def _candidate_chart(found: "CandidateMap") -> Markup:
    points: dict[str, list[Point]] = {}
    for number, one in enumerate(found.texts, 1):
        points.setdefault(one.kind, []).append(Point(one.x, one.y, str(number), one.score))
    series = [Series(kind, some, joined=False) for kind, some in points.items()]
    return chart([*series, Series("source", [Point(*found.place)], target=True)], "first component", "second component")


def _page(template: str, **values: object) -> str:
    return str(render(template, opening=Markup(_OPENING), version=VERSION, **values))


def _colours(systems: Sequence[System]) -> dict[str, str]:
    sweeps = dict.fromkeys(system.sweep for system in systems if not system.is_human)
    human = {system.sweep: INK for system in systems if system.is_human}
    return human | {sweep: COLOURS[index % len(COLOURS)] for index, sweep in enumerate(sweeps)}


class _Column:
    """One metric's scores, on a common scale."""

    def __init__(self, scores: Sequence[Score]) -> None:
        ends = [end for score in scores for end in (score.low, score.value, score.high) if end is not None]
        self._low, self._span = min(ends), max(ends) - min(ends)
        self._places = decimals(*(score.value for score in scores))
        self.signature = joint_signature(scores)

    def value(self, score: Score) -> str:
        return f"{score.value:.{self._places}f}"

    def interval(self, score: Score) -> str:
        return interval(score, self._places)

    def percent(self, value: float) -> float:
        return round(100 * (value - self._low) / self._span, 1) if self._span else 50
