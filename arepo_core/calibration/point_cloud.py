"""Everything that a camera sees, as points in its own optical frame, before its pose is known."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from arepo_core.perception.camera import Calibration, Floats, Parallax
from arepo_core.perception.stereo.rectification import Rectifier

MAX_DISPARITY = 0.25  # share of the image's width


def point_cloud(
    cameras: Sequence[Calibration], images: Sequence[np.ndarray], baseline: float | None = None
) -> Floats:
    """[height, width, 3] in m, NaN where unseen, from a depth image in m or from a grey pair."""
    for camera, image in zip(cameras, images, strict=True):
        camera.check_image(image, "scan")
    if len(cameras) == 1:
        depth = np.where((images[0] > 0) & np.isfinite(images[0]), images[0], np.nan)
        return cameras[0].pixel_rays() * depth[..., None]
    left, right = cameras
    parallax = Parallax.of(left, right, baseline)
    first, count = math.floor(parallax.offset), 16 * math.ceil(MAX_DISPARITY * left.width / 16)
    # The mappers need to know where the surface is. SGBM does not, and is good enough to find it.
    matcher = cv2.StereoSGBM.create(
        first, count, blockSize=7, P1=100, P2=800, disp12MaxDiff=1, preFilterCap=63,
        uniquenessRatio=15, speckleWindowSize=200, speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )  # fmt: skip
    # SGBM leaves out as many columns as it searches disparities.
    pad = max(first + count, 0)
    rectified = [
        np.pad(Rectifier(camera)(image), ((0, 0), (pad, 0)))
        for camera, image in zip(cameras, images, strict=True)
    ]
    disparity = matcher.compute(rectified[0], rectified[1])[:, pad:] / 16
    depth = parallax.depth(np.where(disparity > parallax.offset + 1, disparity, np.nan))
    return left.pixel_rays(rectified=True) * depth[..., None]
