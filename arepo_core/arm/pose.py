"""A nozzle pose in any frame, as a pose in work_surface."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arepo_core.arrays import Vector
from arepo_core.errors import InputError
from arepo_core.geometry.frames import SURFACE_FRAME, FrameTree
from arepo_core.geometry.rotations import Matrix, from_quaternion

MAX_TRANSFORM_AGE = 1.5  # s; some publish even a fixed frame on /tf, once a second


@dataclass(frozen=True)
class NozzlePose:
    """Where the nozzle is in work_surface, and how it is turned."""

    position: Vector  # [3] m
    attitude: Matrix | None  # None if the arm reports none


def to_surface(frames: FrameTree, frame: str, time: float) -> NDArray[np.float64]:
    """[4, 4] that maps points in `frame` to work_surface. Raises InputError if TF cannot say."""
    updated = frames.updated(SURFACE_FRAME, frame)
    if updated is not None and abs(time - updated) > MAX_TRANSFORM_AGE:
        raise InputError(
            f"the transform from {frame!r} to {SURFACE_FRAME} is {time - updated:.1f} s old"
        )
    return frames.lookup(SURFACE_FRAME, frame, time)


def locate(
    frames: FrameTree, frame: str, time: float, position: ArrayLike, xyzw: ArrayLike
) -> NozzlePose:
    """`position` [3] m and `xyzw` [4] are in `frame`.

    A quaternion of zeros is no attitude, and nor is the message's default, which no arm measures.
    """
    point, length = np.array(position, float), math.hypot(*np.asarray(xyzw))
    if not np.isfinite(point).all():
        raise InputError("its position is not finite")
    if not math.isfinite(length):
        raise InputError("its orientation is not finite")
    attitude = (
        from_quaternion(xyzw) if length > 0.5 and not np.array_equal(xyzw, [0, 0, 0, 1]) else None
    )
    if frame == SURFACE_FRAME:
        return NozzlePose(point, attitude)
    matrix = to_surface(frames, frame, time)
    if attitude is not None:
        attitude = matrix[:3, :3] @ attitude
    return NozzlePose(matrix[:3, :3] @ point + matrix[:3, 3], attitude)
