"""How the nozzle moves and what it lays: the model that planning, estimation and the sim share."""

import math
from typing import NamedTuple

import numpy as np

from arepo_core.arrays import Array, like, namespace, shorten
from arepo_core.workcell import Workcell

SUBSTEPS = 4  # points per period at which the deposit is integrated
REACH = 5.3  # sigmas beyond which `bell` is zero


def bell(distance: Array, sigma: Array) -> Array:
    """The normal density, cut to zero in its far tails so that products never turn subnormal."""
    curve = namespace(distance).exp((distance * distance * (-0.5 / sigma**2)).clip(min=-14.0))
    return (curve - 1e-6).clip(min=0.0) / (math.sqrt(2 * math.pi) * sigma)


class Strokes(NamedTuple):
    """A stretch of the nozzle's path."""

    points: Array  # [jobs, n, 2] m
    volumes: Array  # [jobs, n] m^3 that land at each, at nominal flow


class Panel:
    """A workcell's grid and limits, as arrays of the library and device of `reference`."""

    def __init__(self, cell: Workcell, reference: Array) -> None:
        self.cell = cell
        self.xp = namespace(reference)
        self.x = like(reference, cell.surface.x)
        self.y = like(reference, cell.surface.y)
        # The rows' centres and then the columns', so that one pass serves both axes.
        self.lines = self.xp.concatenate([self.y, self.x])
        self.line_axes = like(reference, np.repeat(np.eye(2)[::-1], cell.surface.shape, 1))
        self.mask = like(reference, cell.surface.mask)
        self.lowest, self.highest = (like(reference, corner) for corner in cell.fence)
        self.share = self.mask / self.mask.sum()
        self.cell_area = cell.surface.cell_area
        self.area = float(cell.surface.mask.sum()) * self.cell_area  # m^2 to be sprayed

    def mean(self, maps: Array) -> Array:
        """[jobs, rows, columns] -> [jobs], over the cells to be sprayed."""
        return maps.reshape(*maps.shape[:-2], -1) @ self.share.reshape(-1)

    def centred(self, maps: Array) -> Array:
        """Each map less its mean, and zero in the openings."""
        return (maps - self.mean(maps)[:, None, None]) * self.mask

    def roughness(self, maps: Array) -> Array:
        """[jobs] each map's standard deviation, over the cells to be sprayed."""
        return self.mean(self.centred(maps) ** 2) ** 0.5

    def fenced(self, points: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(points, self.lowest), self.highest)

    def profiles(self, points: Array, sigma: Array) -> tuple[Array, Array]:
        """A Gaussian at each of `points` [jobs, n, 2], as its factors along y and x, in 1/m."""
        both = bell(self.lines - points @ self.line_axes, sigma)
        return both[..., : len(self.y)], both[..., len(self.y) :]

    def deposit(self, points: Array, volumes: Array) -> Array:
        """Heights [jobs, rows, columns] from `volumes` [jobs, n], in m^3, laid at `points`."""
        along_y, along_x = self.profiles(points, self.cell.spray.sigma)
        return (along_y * volumes[..., None]).mT @ along_x

    def travel(
        self,
        position: Array,
        velocity: Array,
        commands: list[Array],
        duration: float,
        response: Array = 1,
    ) -> tuple[Array, Array]:
        """Follow a velocity command [jobs, 2] for each substep, within the nozzle's limits.

        `response` is the share of the velocity error that the arm tries to close in a substep.
        Returns the path [jobs, SUBSTEPS + 1, 2], both ends included, and the final velocity.
        """
        nozzle, step = self.cell.nozzle, duration / SUBSTEPS
        path = [position]
        for command in commands:
            change = shorten((command - velocity) * response, nozzle.max_acceleration * step)
            velocity = velocity + change
            path.append(self.fenced(path[-1] + velocity * step))
        return self.xp.stack(path, 1), velocity


def midpoints(path: Array) -> Array:
    """[..., n + 1, 2] -> [..., n, 2]."""
    return 0.5 * (path[..., 1:, :] + path[..., :-1, :])
