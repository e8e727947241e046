"""A real lens: where rays land in its raw image, by OpenCV's distortion models."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.perception.camera_files.camera_info import CameraInfo

# Drivers label OpenCV's polynomial with either name, whatever its length.
TERMS = {
    "plumb_bob": (4, 5, 8, 12, 14),
    "rational_polynomial": (4, 5, 8, 12, 14),
    "equidistant": (4,),
}
STRIDE = 4  # px between the rays that are solved for; the rest are interpolated
MAX_MISS = 0.02  # px; a ray that lands farther from its pixel is not a solution
MAX_TANGENT = 3.0  # of a ray's angle to the axis; interpolation fails towards 90 degrees


@dataclass(frozen=True)
class Lens:
    """The distortion of a raw image: a CameraInfo's K, D and R, as tuples that can be hashed."""

    k: tuple[float, ...]
    d: tuple[float, ...]
    r: tuple[float, ...]
    fisheye: bool

    @classmethod
    def from_camera_info(cls, info: CameraInfo) -> Self:
        terms, model = info.distortion_coefficients, info.distortion_model or "plumb_bob"
        if not any(info.camera_matrix) or terms is None:
            raise InputError("raw images need camera_matrix (K) and distortion_coefficients (D)")
        if model not in TERMS:
            raise InputError(f"distortion_model {model!r} is not one of {', '.join(TERMS)}")
        if model == "equidistant" and not any(terms[4:]):
            terms = terms[:4]  # RealSense pads every model to five terms
        terms = terms or [0.0] * 4
        if len(terms) not in TERMS[model] or not np.isfinite(terms).all():
            counts = " or ".join(map(str, TERMS[model]))
            raise InputError(f"{model} takes {counts} finite terms, not these {len(terms)}")
        rotation = np.eye(3)
        if any(info.rectification_matrix):
            rotation = np.reshape(info.rectification_matrix, (3, 3))
        if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3) or np.trace(rotation) < 1:
            raise InputError("rectification_matrix (R) is not a rotation of under 90 degrees")
        k = info.delivered(info.camera_matrix)
        return cls(tuple(k.flat), tuple(terms), tuple(rotation.flat), model == "equidistant")

    @property
    def intrinsics(self) -> NDArray[np.float64]:
        return np.reshape(self.k, (3, 3))

    @property
    def rotation(self) -> NDArray[np.float64]:
        """[3, 3], from the camera's optical frame to the rectified one."""
        return np.reshape(self.r, (3, 3))

    def raw_pixels(self, rectified: NDArray[np.floating], size: tuple[int, int]) -> np.ndarray:
        """[2, height, width], the raw u and v of each pixel of a camera with those intrinsics."""
        build = cv2.fisheye.initUndistortRectifyMap if self.fisheye else cv2.initUndistortRectifyMap
        return np.array(
            build(self.intrinsics, np.array(self.d), self.rotation, rectified, size, cv2.CV_32FC1)
        )


@lru_cache(maxsize=2)
def raw_rays(lens: Lens, size: tuple[int, int]) -> NDArray[np.float32]:
    """[height, width, 3], (x / z, y / z, 1) through each raw pixel; NaN beyond the model."""
    v, u = np.mgrid[-1 : size[1] // STRIDE + 2, -1 : size[0] // STRIDE + 2]
    pixels = (np.stack([u, v], -1).reshape(-1, 1, 2) + 0.5) * STRIDE - 0.5
    k, d, still = lens.intrinsics, np.array(lens.d), np.zeros(3)
    undistort = cv2.fisheye.undistortPoints if lens.fisheye else cv2.undistortPoints
    # OpenCV stops iterating well short in a wide lens's corners, so aim off by what it misses.
    aim = pixels.copy()
    for _ in range(4):
        tangents = undistort(aim, k, d)
        if lens.fisheye:
            landed = cv2.fisheye.distortPoints(tangents, k, d)
        else:
            landed = cv2.projectPoints(np.insert(tangents, 2, 1, axis=-1), still, still, k, d)[0]
        miss = pixels - landed.reshape(pixels.shape)
        aim += miss
    tangents = tangents.reshape(*u.shape, 2).clip(-1e3, 1e3).astype(np.float32)
    tangents[~(np.abs(miss).max(-1).reshape(u.shape) < MAX_MISS)] = np.nan
    tangents[np.linalg.norm(tangents, axis=-1) > MAX_TANGENT] = np.nan
    fine = cv2.resize(tangents, None, fx=STRIDE, fy=STRIDE)[STRIDE:, STRIDE:][: size[1], : size[0]]
    return np.insert(np.asarray(fine, np.float32), 2, 1, axis=-1)
