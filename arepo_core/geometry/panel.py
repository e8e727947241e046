"""The surface's grid and the nozzle's fence. All that takes the surface to be flat is here."""

from typing import Generic

import numpy as np

from arepo_core.arrays import Array, like, namespace
from arepo_core.workcell import Workcell


class Panel(Generic[Array]):
    """A workcell's grid and limits, as arrays of the library and device of `reference`."""

    def __init__(self, cell: Workcell, reference: Array) -> None:
        self.cell = cell
        self.xp = namespace(reference)
        self.x: Array = like(reference, cell.surface.x)
        self.y: Array = like(reference, cell.surface.y)
        # The rows' centres and then the columns', so that one pass serves both axes.
        self.lines: Array = self.xp.concatenate([self.y, self.x])
        self.line_axes: Array = like(reference, np.repeat(np.eye(2)[::-1], cell.surface.shape, 1))
        self.mask: Array = like(reference, cell.surface.mask)
        self.lowest: Array = like(reference, cell.fence[0])
        self.highest: Array = like(reference, cell.fence[1])
        self.share: Array = self.mask / self.mask.sum()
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


def midpoints(path: Array) -> Array:
    """[..., n + 1, 2] -> [..., n, 2]."""
    return 0.5 * (path[..., 1:, :] + path[..., :-1, :])
