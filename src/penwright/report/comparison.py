"""The report of `compare`."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from penwright.comparison.results import Comparison, System, prompt_text
from penwright.metrics.spelling import decimals, interval, joint_signature
from penwright.records import Score
from penwright.report.charts import COLOURS, INK, Point, Series, chart
from penwright.report.pages import page
from penwright.report.repeats import split_repeats

MAX_PROMPTS_SHOWN = 100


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


def comparison_page(comparison: Comparison) -> str:
    systems = comparison.systems
    return page(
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
