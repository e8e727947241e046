"""What a long path lays, in a time that grows with its length plus the area, not their product.

Each point's volume is shared among the nine nearest nodes of a lattice by a quadratic B-spline, and
the lattice is blurred by what remains of the footprint's variance. That is exact to about 0.1%.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Generic

import numpy as np

from arepo_core.arrays import Array, like, scatter_sum
from arepo_core.geometry.panel import Panel
from arepo_core.spray.deposit import bell

PITCH = 0.5  # sigmas; fine enough for that accuracy

# The spline's three weights: their terms in 1, d and d^2, for an offset d from the middle node.
_SPLINE = [[1 / 8, 3 / 4, 1 / 8], [-1 / 2, 0, 1 / 2], [1 / 2, -1, 1 / 2]]


class Lattice(Generic[Array]):
    """Lays a whole path at once, and gives the gradient by which to improve it."""

    def __init__(self, panel: Panel[Array]) -> None:
        self.panel: Panel[Array] = panel
        sigma = panel.cell.spray.sigma
        self._pitch = pitch = PITCH * sigma
        x, y = (
            like(panel.x, np.arange(low - pitch, high + 2 * pitch, pitch))
            for low, high in zip(*panel.cell.fence, strict=True)
        )
        blur = math.sqrt(sigma**2 - pitch**2 / 4)
        self._to_x: Array = bell(panel.x - x[:, None], blur)
        self._to_y: Array = bell(panel.y - y[:, None], blur)
        self._shape = len(y), len(x)
        self._patch: Array = like(x, np.add.outer(np.arange(3) * len(x), np.arange(3)), "int64")
        self._spline: Array = like(x, _SPLINE)[..., None, None, None]

    def lay(self, points: Array, volumes: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Heights [jobs, rows, columns] from `volumes` [jobs, n], in m^3, at `points` [jobs, n, 2].

        With them comes a function that turns a gradient by those heights into one by the points.
        """
        nodes, weights, slopes = self._shares(points)
        along_x, along_y = weights[:, 0], weights[:, 1] * volumes

        def pull_back(by_height: Array) -> Array:
            by_node = self._at_nodes(by_height, nodes)
            by_x = ((by_node * slopes[:, 0]).sum(1) * along_y).sum(0)
            by_y = ((by_node * along_x).sum(1) * slopes[:, 1]).sum(0) * volumes
            return self.panel.xp.stack([by_x, by_y], -1) / self._pitch

        return self._heights(nodes, along_y[:, None] * along_x), pull_back

    def fixed(self, points: Array) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """The linear map from volumes at `points` [jobs, n, 2] to heights, and its transpose."""
        nodes, weights, _ = self._shares(points)
        shares = weights[:, 1, None] * weights[:, 0]
        return (
            lambda volumes: self._heights(nodes, shares * volumes),
            lambda heights: (self._at_nodes(heights, nodes) * shares).sum((0, 1)),
        )

    def _shares(self, points: Array) -> tuple[Array, Array, Array]:
        """Each point's nodes [3, 3, jobs, n], and their weights and slopes [3, 2, jobs, n]."""
        panel: Panel[Array] = self.panel
        xp: ModuleType = panel.xp
        rows, columns = self._shape
        from_corner: Array = xp.subtract(panel.fenced(points), panel.lowest)
        place = xp.stack([*xp.moveaxis(from_corner, -1, 0)]) / self._pitch
        first = place.round()  # [2, jobs, n]: of the three nodes along x, and along y
        constant, linear, square = self._spline
        slopes = linear + 2 * square * (place - first)
        weights = constant + (linear + slopes) / 2 * (place - first)
        column, row = like(points, first, "int64")
        jobs = like(points, np.arange(len(points))[:, None], "int64")
        nodes = self._patch[..., None, None] + ((jobs * rows + row) * columns + column)
        return nodes, weights, slopes

    def _heights(self, nodes: Array, volumes: Array) -> Array:
        shared = scatter_sum(nodes, volumes, nodes.shape[2] * math.prod(self._shape))
        return self._to_y.mT @ shared.reshape(-1, *self._shape) @ self._to_x

    def _at_nodes(self, heights: Array, nodes: Array) -> Array:
        return (self._to_y @ heights @ self._to_x.mT).reshape(-1)[nodes]
