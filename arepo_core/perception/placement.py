"""Where the camera is: as the workcell says, or else as TF does."""

import numpy as np

from arepo_core.errors import InputError
from arepo_core.geometry.frames import SURFACE_FRAME, FrameTree
from arepo_core.perception.camera import CameraPose
from arepo_core.workcell import Workcell

MAX_AGE = 1.0  # s by which a transform that is not static may trail an image
SLACK = 0.1  # share of the surface's tolerance that is too small to matter


def workcell_pose(cell: Workcell) -> CameraPose:
    if not (cell.camera.position and cell.camera.orientation):
        raise InputError(
            "the workcell needs camera.position and camera.orientation: files have no TF"
        )
    return CameraPose.from_quaternion(cell.camera.position, cell.camera.orientation)


def locate_camera(cell: Workcell, frames: FrameTree, frame: str, time: float) -> CameraPose:
    """The pose of the optical `frame` at `time` in s."""
    if cell.camera.position:
        return workcell_pose(cell)
    remedy = "or give camera.position and camera.orientation in the workcell"
    if frame.lstrip("/") in ("", SURFACE_FRAME):
        raise InputError(f"the images' frame_id is {frame!r}; name the optical frame, {remedy}")
    try:
        matrix = frames.lookup(SURFACE_FRAME, frame, time)
    except InputError as error:
        raise InputError(f"{error}; publish the camera's transform, {remedy}") from None
    updated = frames.updated(SURFACE_FRAME, frame)
    if updated is not None and abs(time - updated) > MAX_AGE:
        raise InputError(
            f"TF last placed {frame!r} {abs(time - updated):.1f} s from the image's stamp; "
            "publish a fixed camera on /tf_static"
        )
    return CameraPose(matrix[:3, 3], matrix[:3, :3])


def has_moved(cell: Workcell, before: CameraPose, after: CameraPose) -> bool:
    """Whether the two poses put any corner of the surface noticeably apart."""
    width, height = cell.surface.width, cell.surface.height
    corners = np.array([[0, 0, 0], [width, 0, 0], [0, height, 0], [width, height, 0]])
    first, second = ((corners - pose.position) @ pose.rotation for pose in (before, after))
    return bool(np.linalg.norm(first - second, axis=1).max() > SLACK * cell.surface.tolerance)
