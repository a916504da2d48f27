"""The report of `inspect`."""

from typing import TYPE_CHECKING

from markupsafe import Markup

from penwright.report.charts import Point, Series, chart
from penwright.report.heat_maps import HEAT, heat_map
from penwright.report.pages import page
from penwright.report.repeats import split_repeats

if TYPE_CHECKING:
    from penwright.inspection import Inspection
    from penwright.objectives.candidate_map import CandidateMap


def inspection_page(inspection: Inspection) -> str:
    layers = [Point(number, value) for number, value in enumerate(inspection.self_similarity, 1)]
    series = [
        Series("raw", layers),
        Series("last layer, calibrated", [Point(len(layers), inspection.calibrated_self_similarity)]),
    ]
    return page(
        "inspection.html",
        inspection=inspection,
        chart=chart(series, "decoder layer" if inspection.encoder_decoder else "layer", "self-similarity"),
        candidate_chart=inspection.candidates and _candidate_chart(inspection.candidates),
        heat_map=heat_map,
        heat=HEAT,
        split_repeats=split_repeats,
    )


def _candidate_chart(found: CandidateMap) -> Markup:
    points: dict[str, list[Point]] = {}
    for number, one in enumerate(found.texts, 1):
        points.setdefault(one.kind, []).append(Point(one.x, one.y, str(number), one.score))
    series = [Series(kind, some, joined=False) for kind, some in points.items()]
    return chart([*series, Series("source", [Point(*found.place)], target=True)], "first component", "second component")
