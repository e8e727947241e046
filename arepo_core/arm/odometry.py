"""The nozzle's path within a period: as an ideal arm takes it, and between two measured poses."""

from arepo_core.arrays import Array, ramp, shorten
from arepo_core.geometry.panel import Panel, midpoints
from arepo_core.spray.deposit import Strokes

SUBSTEPS = 4  # points per period at which the deposit is integrated


def travel(
    panel: Panel[Array],
    position: Array,
    velocity: Array,
    commands: list[Array],
    duration: float,
    response: Array | float = 1,
) -> tuple[Array, Array]:
    """Follow a velocity command [jobs, 2] for each substep, within the nozzle's limits.

    `response` is the share of the velocity error that the arm tries to close in a substep.
    Returns the path [jobs, SUBSTEPS + 1, 2], both ends included, and the final velocity.
    """
    xp, nozzle, step = panel.xp, panel.cell.nozzle, duration / SUBSTEPS
    # A nozzle that begins beyond the fence does not leap onto it.
    lowest, highest = xp.minimum(panel.lowest, position), xp.maximum(panel.highest, position)
    path = [position]
    for command in commands:
        change = shorten((command - velocity) * response, nozzle.max_acceleration * step)
        velocity = velocity + change
        path.append(xp.minimum(xp.maximum(path[-1] + velocity * step, lowest), highest))
    return xp.stack(path, 1), velocity


def reckon_path(
    panel: Panel[Array], start: Array, velocity: Array, command: Array, end: Array
) -> tuple[Array, Array]:
    """A period's path [jobs, SUBSTEPS + 1, 2], and the velocity at its end.

    The path is the one that an ideal arm would take, bent to finish where the real one did.
    """
    period = panel.cell.control.period
    path, velocity = travel(panel, start, velocity, [command] * SUBSTEPS, period)
    miss = end - path[:, -1]
    bend = miss[:, None] * ramp(end, SUBSTEPS + 1)[:, None] / SUBSTEPS
    return path + bend, shorten(velocity + miss / period, 2 * panel.cell.nozzle.max_speed)


def strokes_along(panel: Panel[Array], path: Array) -> Strokes[Array]:
    """Of a period in which the valve was open throughout."""
    points, volume = midpoints(path), panel.cell.spray.placed_flow * panel.cell.control.period
    return Strokes(points, panel.xp.full_like(points[..., 0], volume / SUBSTEPS))
