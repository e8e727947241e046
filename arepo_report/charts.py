"""A job's timeline as the coordinates of small line charts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arepo_report.record import JobRecord

WIDTH, HEIGHT = 600, 100  # of a chart's own coordinates


@dataclass(frozen=True)
class LineChart:
    title: str
    top: float  # the value at its upper edge; the lower is zero
    lines: list[str]  # each the `points` of an SVG polyline


def time_span(job: JobRecord) -> float:
    """s from a chart's left edge to its right."""
    return max(job.snapshots[-1].time, *(time for time, _ in job.faults), 1e-3)


def charts(job: JobRecord) -> list[LineChart]:
    timeline, span = job.timeline, time_span(job)

    def chart(title: str, values: NDArray, least_top: float) -> LineChart:
        """`values` is [decisions, lines]."""
        top = float(np.nanmax(values, initial=least_top))
        return LineChart(
            title, top, [_points(timeline.time / span, line / top) for line in values.T]
        )

    found = [chart("Flow that lands, L/s", 1e3 * timeline.flow[:, None], 1e-9)]
    if timeline.weights.size:
        found.insert(0, chart("Agents' weights", timeline.weights, 1.0))
    if np.isfinite(timeline.difference).any():
        title = "Difference from the recorded decision, mm/s"
        found.append(chart(title, 1e3 * timeline.difference[:, None], 1.0))
    return found


def _points(x: NDArray, y: NDArray) -> str:
    """Both run from 0 to 1. Of the points in one column the highest is kept, so peaks survive."""
    columns = np.full(WIDTH + 1, np.nan)
    np.fmax.at(columns, (WIDTH * x).round().astype(int).clip(0, WIDTH), y)
    return " ".join(
        f"{column},{HEIGHT * (1 - value):.1f}"
        for column, value in enumerate(columns)
        if np.isfinite(value)
    )
