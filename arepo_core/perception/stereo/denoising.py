"""Averaging noise away where, and only where, the surface is measurably smooth."""

import cv2
import numpy as np

from arepo_core.perception.camera import Floats

DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
PREDICTION_NOISE = 34 / 36  # variance of the cubic's prediction, for unit noise in its points


def denoise(heights: Floats, variance: Floats) -> Floats:
    """Blend each of `heights` [rows, columns] with cubics through its neighbours.

    Each of four lines predicts the height from two patches on either side, and is weighted by how
    well it predicts nearby. Real detail makes it predict badly, and so survives. NaN stays NaN,
    and a line that has one is not used.
    """
    rows, columns = heights.shape
    padded = np.pad(heights, 2, constant_values=np.nan)
    noise = _local_mean(variance)
    weights, correction = 1 / variance, np.zeros_like(heights)
    for down, across in DIRECTIONS:
        a, b, c, d = (
            padded[2 + k * down :, 2 + k * across :][:rows, :columns] for k in (-2, -1, 1, 2)
        )
        miss = (4 * (b + c) - (a + d)) / 6 - heights
        spread = np.maximum(_local_mean(miss**2), miss**2 / 4) - noise
        weight = np.nan_to_num(1 / np.maximum(spread, PREDICTION_NOISE * noise))
        weights += weight
        correction += weight * np.nan_to_num(miss)
    return heights + correction / weights


def _local_mean(values: Floats) -> Floats:
    """The mean of the finite values in 5 x 5 patches; NaN where the middle one is."""
    known = np.isfinite(values)
    total, count = (cv2.blur(x, (5, 5)) for x in (np.where(known, values, 0), known.astype(float)))
    return total / np.where(known, count, np.nan)
