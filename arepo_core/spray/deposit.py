"""What the nozzle lays. Planning, estimation, the checks, the report and the simulator share it."""

import math
from typing import Generic, NamedTuple

from arepo_core.arrays import Array, namespace
from arepo_core.geometry.panel import Panel

REACH = 5.3  # sigmas beyond which `bell` is zero


class Strokes(NamedTuple, Generic[Array]):
    """A stretch of the nozzle's path, and what left the nozzle along it."""

    points: Array  # [jobs, n, 2] m
    volumes: Array  # [jobs, n] m^3 that land at each, at nominal flow


def bell(distance: Array, sigma: Array | float) -> Array:
    """The normal density, cut to zero in its far tails so that products never turn subnormal."""
    curve = namespace(distance).exp((distance * distance * (-0.5 / sigma**2)).clip(min=-14.0))
    return (curve - 1e-6).clip(min=0.0) / (math.sqrt(2 * math.pi) * sigma)


def profiles(panel: Panel[Array], points: Array, sigma: Array | float) -> tuple[Array, Array]:
    """A Gaussian at each of `points` [jobs, n, 2], as its factors along y and x, in 1/m."""
    both = bell(panel.lines - points @ panel.line_axes, sigma)
    return both[..., : len(panel.y)], both[..., len(panel.y) :]


def lay(along_y: Array, along_x: Array, volumes: Array) -> Array:
    """Heights [..., rows, columns] from `volumes` [..., n], in m^3, each spread by two profiles."""
    return (along_y * volumes[..., None]).mT @ along_x


def deposit(
    panel: Panel[Array], points: Array, volumes: Array, sigma: Array | None = None
) -> Array:
    """Heights [jobs, rows, columns] from `volumes` [jobs, n], in m^3, laid at `points`.

    `sigma` replaces the described one. It may differ by job, by point and by line of the grid.
    """
    width = panel.cell.spray.sigma if sigma is None else sigma
    return lay(*profiles(panel, points, width), volumes)
