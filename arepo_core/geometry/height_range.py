"""Which heights lie in a range, such as the workcell's range of what can be surface."""

import numpy as np
from numpy.typing import NDArray

from arepo_core.arrays import Array

HeightRange = tuple[float, float]  # m, the lowest and the highest z


def outside(heights: Array, limits: HeightRange) -> Array:
    """True where `heights` are below or above `limits`. An unseen height, NaN, is not outside."""
    return (heights < limits[0]) | (heights > limits[1])


def within(heights: NDArray[np.floating], limits: HeightRange) -> NDArray[np.float32]:
    """`heights` with NaN, for unseen, in place of those outside `limits`."""
    return np.where(outside(heights, limits), np.nan, heights).astype(np.float32)
