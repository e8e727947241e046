"""A stereo camera that suits a workcell."""

import numpy as np

from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration, CameraPose
from arepo_core.perception.grid.patches import usual_heights
from arepo_core.perception.placement import workcell_pose
from arepo_core.workcell import Workcell

WIDTH, HEIGHT = 1280, 720  # px
BORDER = 8  # px left around the surface
BASELINE_PER_DISTANCE = 0.125  # wide enough for millimetres, while both views stay alike


def camera_pose(cell: Workcell) -> CameraPose:
    """The workcell's pose, or else one that looks straight down from beyond the nozzle."""
    if cell.camera.position:
        return workcell_pose(cell)
    width, height = cell.surface.width, cell.surface.height
    span = max(min(width, height), max(width, height) / 1.5)
    distance = max(1.25 * span, 2 * cell.nozzle.standoff, 3 * usual_heights(cell)[1])
    # The image's long side lies along the surface's.
    orientation = [1, 0, 0, 0] if width >= height else [0.5**0.5, 0.5**0.5, 0, 0]
    return CameraPose.from_quaternion([width / 2, height / 2, distance], orientation)


def fit_cameras(
    cell: Workcell, pose: CameraPose, margin: float = 0.0
) -> tuple[Calibration, Calibration]:
    """The longest lens with which both cameras see the surface, and `margin` m around it."""
    surface = cell.surface
    x, y = ([-margin, side + margin] for side in (surface.width, surface.height))
    corners = np.meshgrid(x, y, usual_heights(cell))
    points = (np.reshape(corners, (3, -1)).T - pose.position) @ pose.rotation
    if (points[:, 2] < 0.05 * np.linalg.norm(points, axis=1)).any():
        raise InputError(
            "the camera does not face the whole surface; check camera.position and "
            "camera.orientation (the optical frame has x right, y down and z forward)"
        )
    centre = np.array([surface.width / 2, surface.height / 2, 0])
    baseline = min(BASELINE_PER_DISTANCE * float(np.linalg.norm(centre - pose.position)), 2.0)
    both = np.vstack([points, points - [baseline, 0, 0]])
    tangents = both[:, :2] / both[:, 2:]
    size = np.array([WIDTH, HEIGHT])
    focal = ((size - 2 * BORDER) / np.ptp(tangents, axis=0)).min()
    # A longer lens would need its principal point far outside the image.
    middle = (tangents.min(0) + tangents.max(0)) / 2
    focal = min(focal, (size / (np.abs(middle) + 1e-9)).min())
    cx, cy = (size - 1) / 2 - focal * middle
    left = np.array([[focal, 0, cx, 0], [0, focal, cy, 0], [0, 0, 1, 0]])
    right = left.copy()
    right[0, 3] = -focal * baseline
    return Calibration(WIDTH, HEIGHT, left), Calibration(WIDTH, HEIGHT, right)
