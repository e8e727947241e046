"""The pinhole camera: its calibration, where it hangs, and what it sees from there."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from arepo_core.errors import InputError, describe
from arepo_core.geometry import rotations
from arepo_core.perception.camera_files.camera_info import CameraInfo, read_camera_info
from arepo_core.perception.lens import Lens, raw_rays
from arepo_core.workcell import MAX_BASELINE, MIN_BASELINE

Floats = NDArray[np.floating]

MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 16, 16384  # px


@dataclass(frozen=True, eq=False)
class Calibration:
    """How a camera forms its images. `projection` [3, 4] is a CameraInfo's P, in px and px m.

    Without a `lens`, its images are rectified. With one they are raw, and `projection` describes
    them once rectified.
    """

    width: int
    height: int
    projection: Floats
    lens: Lens | None = None

    def __post_init__(self) -> None:
        projection = np.array(self.projection, float)
        if projection.size != 12 or not np.isfinite(projection).all():
            raise InputError("the projection matrix must be 12 finite numbers")
        projection = projection.reshape(3, 4)
        projection.flags.writeable = False
        object.__setattr__(self, "projection", projection)
        if not all(MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE for side in (self.width, self.height)):
            raise InputError(
                f"the image size is {self.width} x {self.height}; "
                f"each side must be {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE} px"
            )
        if not projection.any():
            raise InputError("the projection matrix is all zero: the camera is not calibrated")
        self._check_pinhole(projection[:, :3], projection[2, 3], "projection matrix")
        if self.lens:
            self._check_pinhole(self.lens.intrinsics, 0, "camera matrix")

    def _check_pinhole(self, intrinsics: Floats, last_entry: float, name: str) -> None:
        (fx, skew, cx), (shear, fy, cy), last_row = intrinsics
        if skew or shear or not np.allclose([*last_row, last_entry], [0, 0, 1, 0]):
            raise InputError(f"the {name} must read [fx 0 cx, 0 fy cy, 0 0 1], with Tx Ty 0 in P")
        if not (min(fx, fy) >= self.width / 20 and 0.25 < fx / fy < 4):
            raise InputError(f"the focal length ({fx:g}, {fy:g}) is impossible; give it in pixels")
        if not (-self.width < cx < 2 * self.width and -self.height < cy < 2 * self.height):
            raise InputError(
                f"the principal point ({cx:g}, {cy:g}) is far outside "
                f"the {self.width} x {self.height} image"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and self._values == other._values

    def __hash__(self) -> int:
        return hash(self._values)

    @property
    def _values(self) -> tuple[object, ...]:
        return (self.width, self.height, self.lens, *self.projection.flat)

    @classmethod
    def from_camera_info(cls, fields: object, rectified: bool = True) -> Self:
        """From a CameraInfo message, or a mapping or any other object with its fields.

        `rectified` says whether the images already are: it is the workcell's `camera.rectified`.
        """
        try:
            info = CameraInfo.model_validate(fields, from_attributes=hasattr(fields, "width"))
        except ValidationError as error:
            raise InputError(describe(error)) from None
        if not info.projection_matrix and not info.camera_matrix:
            raise InputError("it has neither projection_matrix nor camera_matrix")
        projection = np.zeros((3, 4))
        if any(info.projection_matrix):
            projection[:] = info.delivered(info.projection_matrix)
        elif any(info.camera_matrix):
            projection[:, :3] = info.delivered(info.camera_matrix)
        distorted = any(info.distortion_coefficients or ())
        if rectified and distorted and info.cropped and info.roi.do_rectify:
            raise InputError(
                "its roi is that of the raw image (do_rectify), which does not place the "
                "rectified one; use the raw images, with camera.rectified: false"
            )
        return cls(*info.size, projection, None if rectified else Lens.from_camera_info(info))

    @classmethod
    def load(cls, path: str | Path, rectified: bool = True) -> Self:
        """Read a camera_info YAML file, or a CameraInfo as `ros2 topic echo` prints it."""
        fields = read_camera_info(path)
        try:
            return cls.from_camera_info(fields, rectified)
        except InputError as error:
            raise InputError(f"calibration {path}: {error}") from None

    @property
    def intrinsics(self) -> Floats:
        """[3, 3], from the rectified optical frame to homogeneous rectified pixels."""
        return self.projection[:, :3]

    def pixel_rays(self, rectified: bool = False) -> Floats:
        """[height, width, 3] at unit depth, through each pixel as delivered or once `rectified`."""
        if self.lens and not rectified:
            return raw_rays(self.lens, (self.width, self.height))
        v, u = np.mgrid[: self.height, : self.width]
        return CameraView(self, CameraPose(np.zeros(3), np.eye(3))).rays(np.dstack([u, v]))

    def check_lens(self, rectified: bool) -> None:
        """Raise InputError if the images are raw, but this was read as if they were not."""
        if not rectified and not self.lens:
            raise InputError("camera.rectified is false, but the calibration has no K, D and R")

    def check_image(self, image: NDArray[np.generic], name: str) -> None:
        """Raise InputError unless `image` is one channel of this camera's size."""
        if image.ndim != 2:
            raise InputError(f"the {name} image must have one channel; its shape is {image.shape}")
        if image.shape != (self.height, self.width):
            raise InputError(
                f"the {name} image's size is {image.shape[1]} x {image.shape[0]}, "
                f"but its calibration is for {self.width} x {self.height}"
            )


def stereo_baseline(left: Calibration, right: Calibration, given: float | None = None) -> float:
    """How far the right camera is from the left, in m. Refuses what is not a rectified pair.

    `given` is the workcell's `camera.baseline`, which is believed over Tx.
    """
    tx_left, tx_right = left.projection[0, 3], right.projection[0, 3]
    baseline = given or float((tx_left - tx_right) / right.projection[0, 0])
    if baseline == 0:
        raise InputError(
            "the calibrations give a baseline of 0; the right camera's Tx (P[3]) must be "
            "-fx * baseline"
        )
    if baseline < 0:
        # Nothing in the two calibrations tells depthai's convention from swapped files.
        cause = (
            f"the driver writes Tx on the left camera, as depthai does: then set camera.baseline "
            f"to {-baseline:.6g}"
            if tx_right == 0
            else "Tx (P[3]) has the wrong sign"
        )
        raise InputError(
            f"the calibrations give a negative baseline ({baseline:.4g} m): left and right are "
            f"swapped, or {cause}"
        )
    if not MIN_BASELINE <= baseline <= MAX_BASELINE:
        raise InputError(
            f"the calibrations give a baseline of {baseline:.4g} m; the right camera's Tx (P[3]) "
            "must be -fx * baseline, with the baseline in metres, or set camera.baseline"
        )
    if (left.width, left.height) != (right.width, right.height):
        raise InputError("the left and right calibrations are for images of different sizes")
    difference = np.abs(left.projection - right.projection)
    if max(difference[0, 0], *difference[1]) > 0.05:
        raise InputError(
            "the calibrations are not of a rectified side-by-side pair: "
            "fx, fy, cy and Ty must be the same in both projection matrices"
        )
    return baseline


class Parallax(NamedTuple):
    """How the disparity of a rectified pair, in px, and the depth, in m, give each other."""

    scale: float  # px m, the focal length times the baseline
    offset: float  # px, between the principal points

    @classmethod
    def of(cls, left: Calibration, right: Calibration, baseline: float | None) -> Self:
        (fx, _, cx, _), right_cx = left.projection[0], right.projection[0, 2]
        return cls(fx * stereo_baseline(left, right, baseline), cx - right_cx)

    def disparity(self, depth: Floats) -> Floats:
        return self.scale / depth + self.offset

    def depth(self, disparity: Floats) -> Floats:
        return self.scale / (disparity - self.offset)


@dataclass(frozen=True, eq=False)
class CameraPose:
    """Where a camera is: its left optical frame (x right, y down, z forward) in `work_surface`."""

    position: Floats  # [3], m
    rotation: Floats  # [3, 3]; its columns are the optical axes

    @classmethod
    def from_quaternion(cls, position: ArrayLike, xyzw: ArrayLike) -> Self:
        position, xyzw = np.array(position, float), np.array(xyzw, float)
        if position.shape != (3,) or not np.isfinite(position).all():
            raise InputError("the camera's position must be three finite numbers")
        if xyzw.shape != (4,) or not abs(np.linalg.norm(xyzw) - 1) <= 0.02:
            raise InputError("the camera's orientation must be a unit quaternion [x, y, z, w]")
        return cls(position, rotations.from_quaternion(xyzw))


class CameraView:
    """Maps between `work_surface` and a rectified image. Whole (u, v) are pixel centres."""

    def __init__(self, calibration: Calibration, pose: CameraPose) -> None:
        self.size = calibration.width, calibration.height
        self.position = pose.position
        rectification = calibration.lens.rotation if calibration.lens else np.eye(3)
        self.to_pixels = calibration.intrinsics @ rectification @ pose.rotation.T
        self.to_rays = np.linalg.inv(self.to_pixels)

    def project(self, points: Floats) -> tuple[Floats, Floats]:
        """Pixels [..., 2] and depths [...] of points [..., 3]; both NaN behind the camera."""
        homogeneous = (points - self.position) @ self.to_pixels.T
        depth = np.where(homogeneous[..., 2] > 1e-3, homogeneous[..., 2], np.nan)
        return homogeneous[..., :2] / depth[..., None], depth

    def rays(self, pixels: Floats) -> Floats:
        """[..., 3], the step in `work_surface` per metre of depth through pixels [..., 2]."""
        return pixels @ self.to_rays[:, :2].T + self.to_rays[:, 2]

    def pixel_steps(self, pixels: Floats, depth: Floats) -> Floats:
        """[n, 2, 3], d(u, v) / d(x, y, z) in px/m at pixels [n, 2] and depths [n]."""
        return (self.to_pixels[:2] - pixels[..., None] * self.to_pixels[2]) / depth[:, None, None]

    def contains(self, pixels: Floats) -> NDArray[np.bool_]:
        u, v = pixels[..., 0], pixels[..., 1]
        return (u >= 0) & (u <= self.size[0] - 1) & (v >= 0) & (v <= self.size[1] - 1)
