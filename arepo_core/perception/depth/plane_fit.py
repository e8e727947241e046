"""A plane through the points over each patch, which stray points do not pull."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arepo_core.perception.camera import Floats
from arepo_core.perception.noise import DEVIATIONS_PER_MEDIAN

OUTLIER_DEVIATIONS = 3.5  # noise alone puts one point in two thousand farther off


class PlaneFits(NamedTuple):
    """The planes of the n patches that have any points, and how well each is supported."""

    patches: NDArray[np.integer]  # [n]
    planes: Floats  # [n, 3], the height at the centre, and the rise across the patch in x and y
    points: NDArray[np.integer]  # [n], over the patch
    agreeing: Floats  # [n], of those, on the plane
    off_centre: Floats  # [n], of the agreeing points, in standard deviations of their positions
    scatter: Floats  # [n], m


def fit_planes(patch: NDArray[np.integer], points: Floats, noise: float) -> PlaneFits:
    """`points` [3, m] are sorted by `patch` [m]. `noise` is the least scatter, in m."""
    x, y, z = points
    starts = np.flatnonzero(np.diff(patch, prepend=-1))
    counts = np.diff(starts, append=len(patch))

    def median(values: Floats) -> Floats:
        """Of each patch, by one sort of integers: ndimage.median takes longer than a frame."""
        lowest = values.min()
        micrometres = ((values - lowest) * 1e6).astype(np.int64)
        ranked = np.sort(patch.astype(np.int64) << 32 | micrometres)[starts + (counts - 1) // 2]
        return ((ranked & 0xFFFFFFFF) * 1e-6 + lowest).astype(np.float32)

    planes = np.zeros((len(starts), 3))
    planes[:, 0] = median(z)
    residual = z - np.repeat(planes[:, 0].astype(np.float32), counts)
    for _ in range(2):
        scatter = np.maximum(DEVIATIONS_PER_MEDIAN * median(np.abs(residual)), noise)
        keep = np.abs(residual) < np.repeat(OUTLIER_DEVIATIONS * scatter, counts)
        terms = [keep.astype(np.float32), keep * x, keep * y]
        sums = np.array(
            [[np.add.reduceat(a * b, starts) for b in (keep, x, y, residual)] for a in terms]
        ).transpose(2, 0, 1)
        inverse = np.linalg.inv(sums[..., :3] + 1e-3 * np.eye(3))
        planes += (inverse @ sums[..., 3:])[..., 0]
        height, along_x, along_y = np.repeat(planes.T.astype(np.float32), counts, axis=1)
        residual = z - height - along_x * x - along_y * y
    agreeing = sums[:, 0, 0]
    off_centre = np.sqrt(np.abs(inverse[:, 0, 0] * agreeing - 1))
    return PlaneFits(patch[starts], planes, counts, agreeing, off_centre, scatter)
