"""Estimates of noise that stray values do not sway."""

import numpy as np

from arepo_core.perception.camera import Floats

DEVIATIONS_PER_MEDIAN = 1.48  # normal noise's standard deviation, over its median size


def robust_deviation(errors: Floats) -> float:
    """The standard deviation about zero of the finite `errors`; 0 if there are none."""
    sizes = np.abs(errors[np.isfinite(errors)])
    return DEVIATIONS_PER_MEDIAN * float(np.median(sizes)) if sizes.size else 0.0


def bends(heights: Floats) -> Floats:
    """[n], the second differences of [rows, columns] along both axes."""
    return np.concatenate([np.diff(heights, 2, axis).ravel() for axis in (0, 1)])


def cell_noise(heights: Floats) -> float:
    """The standard deviation of one cell of [rows, columns], where the ground is mostly smooth."""
    return robust_deviation(bends(heights)) / 6**0.5
