"""A rectified pair of images, in the forms that the steps of matching read."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.perception.camera import Floats

SMOOTHING = 0.9  # px; a sharper image has aliasing, and interpolates with a bias
LEAST_VARIANCE = 0.25  # squared grey levels; keeps a blank image's noise from becoming texture


class ImagePair(NamedTuple):
    """The left and right images, filtered once for all mappers. Each is [height, width]."""

    left: NDArray[np.uint8]
    right: NDArray[np.uint8]
    smooth_left: Floats
    smooth_right: Floats
    gradient: Floats  # of `smooth_left`
    coarse_left: Floats  # half-size, at zero mean and unit contrast everywhere
    coarse_right: Floats

    @classmethod
    def filtered(cls, left: NDArray[np.uint8], right: NDArray[np.uint8]) -> Self:
        first, second = smooth(left), smooth(right)
        return cls(left, right, first, second, along_rows(first), _coarse(left), _coarse(right))


def smooth(image: NDArray[np.uint8]) -> Floats:
    kernel = cv2.getGaussianKernel(5, SMOOTHING)
    return np.asarray(cv2.sepFilter2D(image, cv2.CV_32F, kernel, kernel))


def along_rows(image: Floats) -> Floats:
    """The gradient along the rows, in grey levels per px."""
    return np.asarray(cv2.Sobel(image, cv2.CV_32F, 1, 0, ksize=1, scale=0.5))


def sample(image: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The image between its pixels, at float32 coordinates [rows, columns]."""
    return cv2.remap(image, u, v, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _coarse(image: NDArray[np.uint8]) -> Floats:
    half = cv2.pyrDown(image).astype(np.float32)
    half -= cv2.blur(half, (5, 5))
    return half / np.sqrt(cv2.blur(half * half, (5, 5)) + LEAST_VARIANCE)
