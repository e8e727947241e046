"""Patches of cells, and where on the surface they lie."""

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.workcell import Workcell

Cells = NDArray[np.bool_]  # [rows, columns]

PATCH_AREA = 2.0  # sigmas squared
PATCH_CELLS = 4


def place(cell: Workcell, scores: NDArray) -> str:
    """Where the highest of `scores` [rows, columns] lies, in words."""
    row, column = np.unravel_index(np.nanargmax(scores), scores.shape)
    return f"x = {cell.surface.x[column]:.2f} m, y = {cell.surface.y[row]:.2f} m"


def centre(cells: Cells) -> NDArray:
    """Scores for `place` that are highest at the marked cell nearest to the middle of them all."""
    rows, columns = np.mgrid[: cells.shape[0], : cells.shape[1]]
    distance = np.hypot(rows - rows[cells].mean(), columns - columns[cells].mean())
    return np.where(cells, -distance, -np.inf)


def distances(cell: Workcell, xy: NDArray) -> NDArray:
    """[rows, columns] m from the point `xy`."""
    return np.hypot(cell.surface.x - xy[0], cell.surface.y[:, None] - xy[1])


def vantage(cell: Workcell, xy: NDArray, away: bool) -> tuple[float, float]:
    """The corner of the surface that is nearest to `xy`, or with `away` the next nearest."""
    corners = [(x, y) for x in (0.0, cell.surface.width) for y in (0.0, cell.surface.height)]
    return sorted(corners, key=lambda corner: np.hypot(*(xy - corner)))[away]


def blurred(cell: Workcell, heights: NDArray) -> NDArray:
    """`heights` [rows, columns] smoothed by the footprint, as if all beyond the edges were 0."""
    blur = cell.spray.sigma / cell.surface.resolution
    return cv2.GaussianBlur(heights, (0, 0), blur, borderType=cv2.BORDER_CONSTANT)


def widened(cells: Cells, by: int = 1) -> Cells:
    return cv2.dilate(cells.astype(np.uint8), np.ones((2 * by + 1,) * 2, np.uint8)) > 0


def groups(cells: Cells) -> NDArray:
    """[rows, columns] a number for each group of marked cells, and 0 elsewhere.

    Dust leaves gaps, so cells that nearly touch belong together.
    """
    return cv2.connectedComponents(widened(cells).astype(np.uint8))[1] * cells


def patches(cell: Workcell, cells: Cells, least: float | None = None) -> Cells:
    """The marked cells in groups of `least` or more; by default, too large to be noise."""
    if least is None:
        least = max(PATCH_CELLS, PATCH_AREA * cell.spray.sigma**2 / cell.surface.cell_area)
    if np.count_nonzero(cells) < least:
        return np.zeros_like(cells)
    numbers = groups(cells)
    return cells & (np.bincount(numbers.ravel()) >= least)[numbers]
