"""Random patterns for sand and dust."""

import numpy as np
from scipy.ndimage import gaussian_filter

from arepo_core.perception.camera import Floats


def grain(rng: np.random.Generator, side: int, scales: tuple[float, ...]) -> Floats:
    """[side, side] noise of unit variance that tiles, with equal power at each scale in texels."""
    total = np.zeros((side, side), np.float32)
    for scale in scales:
        layer = gaussian_filter(rng.standard_normal((side, side), np.float32), scale, mode="wrap")
        total += layer / layer.std()
    return total / total.std()
