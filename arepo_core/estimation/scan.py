"""Checks a user's heightmap, and completes the scan that a job starts from."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from arepo_core.errors import InputError
from arepo_core.geometry.height_range import outside
from arepo_core.workcell import Workcell

SCAN_NOISE = 1 / 3  # of one frame's: a scan is a few clear frames averaged


def as_heightmap(cell: Workcell, heightmap: ArrayLike) -> NDArray[np.float32]:
    try:
        heights = np.ma.filled(np.ma.asarray(heightmap, np.float32), np.nan)
    except (TypeError, ValueError):
        raise InputError("a heightmap must be an array of heights in metres") from None
    if heights.shape != cell.surface.shape:
        raise InputError(
            f"the heightmap's shape is {heights.shape}, but the workcell has "
            f"{cell.surface.shape} rows and columns"
        )
    return heights


def complete_scan(cell: Workcell, scan: ArrayLike) -> tuple[NDArray, NDArray]:
    """Heights and variances [rows, columns], with gaps filled from the cells around them."""
    heights, (lowest, highest) = as_heightmap(cell, scan), cell.height_range
    finite = np.isfinite(heights) & cell.surface.mask
    seen = finite & ~outside(heights, cell.height_range)
    if not finite.any():
        raise InputError("the scan shows nothing of the surface")
    if seen.sum() < 0.5 * finite.sum():
        raise InputError(
            f"most of the scan lies outside camera.height_range, {lowest:g} to {highest:g} m; "
            "heights are metres above z = 0"
        )

    def blur(values: NDArray) -> NDArray:
        return cv2.GaussianBlur(values, (0, 0), max(cell.spray.sigma / cell.surface.resolution, 1))

    mean, support = heights[seen].mean(), blur(seen.astype(np.float32))
    around = mean + blur(np.where(seen, heights - mean, 0)) / (support + 1e-4)
    variance = (SCAN_NOISE * cell.camera.noise) ** 2
    unseen_variance = cell.camera.noise**2 + heights[seen].var() * (1 - support) ** 4
    return np.where(seen, heights, around), np.where(seen, variance, unseen_variance)
