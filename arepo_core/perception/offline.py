"""Perception on saved images, with the checks for files that were mixed up."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arepo_core.errors import InputError
from arepo_core.geometry.height_range import outside
from arepo_core.perception.border import Mapper
from arepo_core.perception.camera import Calibration, CameraPose
from arepo_core.perception.depth import DepthMapper
from arepo_core.perception.image_files import read_depth, read_grey
from arepo_core.perception.patches import Heightmap, Search
from arepo_core.perception.rows import RowShift
from arepo_core.perception.stereo import StereoMapper
from arepo_core.workcell import Workcell


@dataclass(frozen=True)
class Notes:
    seconds: float  # that a frame takes
    outside: int  # cells that are unseen because they lie outside `cell.height_range`
    row_shift: RowShift | None = None


def map_stereo_files(
    cell: Workcell, left: Path, right: Path, left_info: Path, right_info: Path
) -> tuple[Heightmap, Notes]:
    cameras = [Calibration.load(path, cell.camera.rectified) for path in (left_info, right_info)]
    mapper = StereoMapper(cell, cameras[0], cameras[1], workcell_pose(cell))
    images = read_grey(left, "left image"), read_grey(right, "right image")
    heights, seconds = _timed(mapper, *images)
    notes = Notes(seconds, _outside(mapper, heights, *images), mapper.row_shift)
    seen = np.isfinite(heights).mean()
    if seen < 0.1:
        mapper.doubt_rows()
        if np.array_equal(*images) and np.ptp(images[0]):
            raise InputError(f"{left} and {right} are the same image")
        if np.isfinite(mapper(*images[::-1])).mean() > 5 * seen + 0.02:
            raise InputError(f"{left} and {right} match only when swapped: exchange left and right")
    return heights, notes


def map_depth_file(cell: Workcell, depth: Path, info: Path) -> tuple[Heightmap, Notes]:
    mapper = DepthMapper(cell, Calibration.load(info, cell.camera.rectified), workcell_pose(cell))
    image = read_depth(depth)
    heights, seconds = _timed(mapper, image)
    if np.isnan(heights).all() and np.isfinite(mapper(image / 1000)).any():
        raise InputError(f"depth image {depth} is in millimetres; floating point must be metres")
    return heights, Notes(seconds, _outside(mapper, heights, image))


def _outside(mapper: Mapper, heights: Heightmap, *images: np.ndarray) -> int:
    grid = mapper.grid
    planes = mapper.planes(Search(wide=grid.reach), *mapper.prepare(*images))
    everything = grid.heightmap(planes, grid.reach)
    return int((np.isnan(heights) & outside(everything, grid.height_range)).sum())


def _timed(mapper: Mapper, *images: np.ndarray) -> tuple[Heightmap, float]:
    """Times a second call: the first also pays for starting the libraries, as no later one does."""
    mapper(*images)
    start = time.perf_counter()
    return mapper(*images), time.perf_counter() - start


def workcell_pose(cell: Workcell) -> CameraPose:
    if not (cell.camera.position and cell.camera.orientation):
        raise InputError(
            "the workcell needs camera.position and camera.orientation: files have no TF"
        )
    return CameraPose.from_quaternion(cell.camera.position, cell.camera.orientation)
