"""Resampling a raw image as the ideal camera of its calibration would have seen it."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration, Floats
from arepo_core.perception.stereo.pair import sample


class Rectifier:
    """Rectifies a camera's raw images, and passes rectified ones through unchanged."""

    def __init__(self, camera: Calibration) -> None:
        self.size = camera.width, camera.height
        self.maps = _maps(camera) if camera.lens else None

    def __call__(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return sample(image, *self.maps[:2]) if self.maps else image

    def shows(self, u: Floats, v: Floats) -> NDArray[np.bool_]:
        """[n], whether the camera saw all of each window, whose u and v are affine [n, 3]."""
        corners = np.array([[1, 1, 1, 1], [-0.45, 0.45, -0.45, 0.45], [-0.45, -0.45, 0.45, 0.45]])
        u, v = u @ corners, v @ corners
        inside = (u >= 0) & (u <= self.size[0] - 1) & (v >= 0) & (v <= self.size[1] - 1)
        if self.maps:
            inside[inside] = self.maps[2][v[inside].astype(int), u[inside].astype(int)]
        return inside.all(1)


@lru_cache(maxsize=2)
def _maps(camera: Calibration) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """The raw u and v of each rectified pixel, and where those are real."""
    assert camera.lens
    u, v = camera.lens.raw_pixels(camera.intrinsics, (camera.width, camera.height))
    (u_down, u_across), (v_down, v_across) = np.gradient(u), np.gradient(v)
    # Beyond the field that it was fitted to, a polynomial folds back into the image.
    unfolded = (u_across > 0) & (u_across * v_down > u_down * v_across)
    filled = unfolded & (u >= 0) & (u <= camera.width - 1) & (v >= 0) & (v <= camera.height - 1)
    if filled.mean() < 0.1:
        raise InputError("the calibration's K, D, R and P leave the rectified image nearly empty")
    return u, v, filled
