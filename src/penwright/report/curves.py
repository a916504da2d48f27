"""The losses of a training run as a chart."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from penwright.report.charts import Point, Series, chart

_MOST_POINTS = 40
_NOT_LOSSES = ("step", "rate", "gradient_norm", "tokens", "stage", "seconds")


def loss_curves(rows: Iterable[Mapping[str, Any]]) -> str:
    """A line for each part of the loss in the rows of a log. A point is the mean of a run of steps."""
    columns: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    for row in rows:
        for name in row.keys() - {*_NOT_LOSSES, "loss", "valid_loss"}:
            columns[name].append((row["step"], row[name]))
    series = [
        Series(
            name.replace("_", " "),
            [
                Point(*run.mean(axis=0).tolist())
                for run in np.array_split(np.array(points), min(len(points), _MOST_POINTS))
            ],
        )
        for name, points in sorted(columns.items())
    ]
    return chart(series or [Series("loss", [Point(0, 0)])], "step", "loss")
