"""Two nozzle-centred windows on the surface, turned and mirrored to the nozzle's heading."""

from typing import Generic

import numpy as np
from numpy.typing import NDArray

from arepo_core.arrays import Array, like
from arepo_core.geometry.panel import Panel
from arepo_core.spray.deposit import bell

WINDOWS = ((12, 1.0), (8, 3.0))  # pixels a side, and sigmas a pixel
PIXELS = sum(side * side for side, _ in WINDOWS)
BLUR = 0.5  # pixels, so that a coarse pixel averages what it covers

_OFFSETS = [(np.arange(side) - (side - 1) / 2) * pitch for side, pitch in WINDOWS]


def _pixel_order() -> NDArray:
    """[2, PIXELS]: each pixel's line along and across, the lines of both windows counted on.

    Pixels run in 2 x 2 patches within 4 x 4 blocks, so that a strided convolution is a reshape.
    """
    pixels, first = [], 0
    for side, _ in WINDOWS:
        grid = first + np.indices((side, side)).reshape(2, side // 4, 2, 2, side // 4, 2, 2)
        pixels.append(grid.transpose(0, 1, 4, 2, 5, 3, 6).reshape(2, -1))
        first += side
    return np.concatenate(pixels, 1)


_ALONG, _ACROSS = _pixel_order()
_LINES = sum(side for side, _ in WINDOWS)
PLACES = np.concatenate(_OFFSETS)[np.stack([_ALONG, _ACROSS], 1)]  # [PIXELS, 2] sigmas


class Windows(Generic[Array]):
    """Samples maps of the surface into the pixels that an agent sees."""

    def __init__(self, panel: Panel[Array]) -> None:
        self.panel: Panel[Array] = panel
        sigma, resolution = panel.cell.spray.sigma, max(panel.cell.surface.pitch)
        pitches = np.concatenate([np.full(side, pitch * sigma) for side, pitch in WINDOWS])
        self._offsets: Array = like(panel.x, np.concatenate(_OFFSETS) * sigma)
        self._blur: Array = like(panel.x, BLUR * pitches.clip(min=resolution))[:, None]
        self._along_x: Array = like(panel.x, _ACROSS * _LINES + _ALONG, "int64")
        self._along_y: Array = like(panel.x, _ALONG * _LINES + _ACROSS, "int64")

    def sample(self, maps: Array, position: Array, heading: Array) -> Array:
        """[jobs, channels, rows, columns] -> [jobs, channels, PIXELS], zero beyond the edges."""
        panel = self.panel
        jobs, channels, rows, columns = maps.shape
        lines = position[..., None] + heading.sum(1)[..., None] * self._offsets
        along_x = bell(panel.x - lines[:, 0, :, None], self._blur)
        along_y = bell(panel.y - lines[:, 1, :, None], self._blur) * panel.cell_area
        narrowed = maps.reshape(jobs, channels * rows, columns) @ along_x.mT
        grid = along_y[:, None] @ narrowed.reshape(jobs, channels, rows, _LINES)
        grid = grid.reshape(jobs, channels, -1)
        runs_along_x = heading[:, :1, :1] != 0
        return panel.xp.where(runs_along_x, grid[..., self._along_x], grid[..., self._along_y])

    def paint(self, pixels: NDArray, position: NDArray, heading: NDArray) -> NDArray[np.float32]:
        """One job's `pixels` [PIXELS] back on the surface's grid, NaN beyond the windows."""
        panel, sigma = self.panel, self.panel.cell.spray.sigma
        grid = np.zeros((_LINES, _LINES))
        grid[(_ACROSS, _ALONG) if heading[0, 0] else (_ALONG, _ACROSS)] = pixels
        signs = heading.sum(0)
        x, y = (
            (panel.x - position[0]) * signs[0] / sigma,
            (panel.y - position[1]) * signs[1] / sigma,
        )
        painted, last = np.full((len(y), len(x)), np.nan, np.float32), _LINES
        for (side, pitch), offsets in zip(WINDOWS[::-1], _OFFSETS[::-1], strict=True):
            near_y, near_x = (abs(axis) <= side * pitch / 2 for axis in (y, x))
            along_y, along_x = (
                (1 - abs(axis.clip(offsets[0], offsets[-1])[:, None] - offsets) / pitch).clip(min=0)
                for axis in (y[near_y], x[near_x])
            )
            window = grid[last - side : last, last - side : last]
            painted[np.ix_(near_y, near_x)] = along_y @ window @ along_x.T
            last -= side
        return painted
