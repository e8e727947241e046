"""Strips of unsprayed ground beside the surface, against which the camera's drift shows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration, CameraPose, Floats
from arepo_core.perception.grid.mapper import Mapper
from arepo_core.perception.sensors import make_mapper
from arepo_core.workcell import Workcell

OVERSPRAY = 4.0  # sigmas beyond the nozzle's overtravel
CELL_SIDE = 16.0  # px; one patch of either sensor
CELLS_ACROSS, MAX_CELLS_ALONG = 6, 48
# A camera's error changes with distance, so ground far from the surface's plane says little of it.
DEPTH_BAND = 0.1  # share of the camera's height, either side of z = 0


@dataclass(frozen=True)
class Strip:
    """The cells beside one edge. Row 0 is nearest to the surface."""

    points: Floats  # [across, along, 2], the cells' centres in m
    side: int  # beside x = 0, x = width, y = 0 or y = height

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """[across, along, ...] from a map's [rows, columns, ...]."""
        return _arrange(values, self.side)


def border_gap(cell: Workcell) -> float:
    """From the surface's edges to where no spray lands, in m."""
    return cell.camera.border or cell.nozzle.overtravel + OVERSPRAY * cell.spray.sigma


def cell_pitch(camera: Calibration, pose: CameraPose) -> float:
    """The side of the border's cells in m."""
    return float(CELL_SIDE * pose.position[2] / camera.projection[0, 0])


def ground_mapper(
    cell: Workcell,
    cameras: Sequence[Calibration],
    pose: CameraPose,
    pitch: float,
    corner: Floats,
    counts: np.ndarray,
) -> Mapper:
    """For `counts` [2] cells along x and y from `corner` [2] in m. Raises InputError if unseen."""
    band, (width, height) = DEPTH_BAND * float(pose.position[2]), pitch * counts
    whole = {"outline": None, "openings": ()}
    ground = cell.unchecked(
        surface={"width": width, "height": height, "resolution": pitch, **whole},
        camera={"height_range": (-band, band)},
    )
    shifted = CameraPose(pose.position - np.append(corner, 0), pose.rotation)
    return make_mapper(ground, cameras, shifted)


def strips_in_view(
    cell: Workcell, cameras: Sequence[Calibration], pose: CameraPose
) -> list[tuple[Strip, Mapper]]:
    """Each strip of the border that the camera can see, and a mapper for it."""
    gap, reference = border_gap(cell), cell.camera.reference
    pitch = reference.pitch if reference else cell_pitch(cameras[0], pose)
    found = []
    for side in range(4):
        across, extent = side // 2, np.array([cell.surface.width, cell.surface.height])
        counts = np.full(2, CELLS_ACROSS)
        counts[1 - across] = np.clip(extent[1 - across] // pitch, 6, MAX_CELLS_ALONG)
        corner = (extent - pitch * counts) / 2
        corner[across] = extent[across] + gap if side % 2 else -gap - pitch * CELLS_ACROSS
        if reference:  # the very same cells measure alike, even across a step
            corner = pitch * (np.ceil if side % 2 else np.floor)(corner / pitch)
        with suppress(InputError):  # out of view
            mapper = ground_mapper(cell, cameras, pose, pitch, corner, counts)
            points = pitch * (np.stack(np.meshgrid(*map(np.arange, counts)), -1) + 0.5)
            found.append((Strip(_arrange(points + corner, side), side), mapper))
    return found


def _arrange(values: np.ndarray, side: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if side < 2 else values
    return values if side % 2 else values[::-1]
