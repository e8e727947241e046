"""The nozzle's path between two measured positions."""

from arepo_core.arrays import Array, ramp
from arepo_core.geometry.panel import SUBSTEPS, Panel, Strokes, midpoints


def reckon_path(
    panel: Panel, start: Array, velocity: Array, command: Array, end: Array
) -> tuple[Array, Array]:
    """A period's path [jobs, SUBSTEPS + 1, 2], and the velocity at its end.

    The path is the one that an ideal arm would take, bent to finish where the real one did.
    """
    period = panel.cell.control.period
    path, velocity = panel.travel(start, velocity, [command] * SUBSTEPS, period)
    miss = end - path[:, -1]
    bend = miss[:, None] * ramp(end, SUBSTEPS + 1)[:, None] / SUBSTEPS
    return path + bend, velocity + miss / period


def strokes_along(panel: Panel, path: Array) -> Strokes:
    """Of a period in which the valve was open throughout."""
    points, volume = midpoints(path), panel.cell.spray.placed_flow * panel.cell.control.period
    return Strokes(points, panel.xp.full_like(points[..., 0], volume / SUBSTEPS))
