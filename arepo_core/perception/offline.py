"""Perception on saved images, with the checks for files that were mixed up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arepo_core.errors import InputError
from arepo_core.geometry.height_range import outside
from arepo_core.perception.camera import Calibration
from arepo_core.perception.camera_files.images import read_heightmap, read_scan
from arepo_core.perception.grid.patches import Heightmap, Search
from arepo_core.perception.placement import workcell_pose
from arepo_core.perception.sensors import make_mapper
from arepo_core.perception.stereo import StereoMapper
from arepo_core.perception.stereo.rows import RowShift
from arepo_core.workcell import Workcell

SUSPECT = 0.1  # share of the cells; a pair that shows fewer is checked for a mix-up


@dataclass(frozen=True)
class MappingNotes:
    """What `arepo heightmap` reports beside the heights."""

    seconds: float  # that a frame takes
    outside: int  # cells that are unseen because they lie outside `cell.height_range`
    row_shift: RowShift | None


def map_files(
    cell: Workcell, files: Sequence[Path], infos: Sequence[Path]
) -> tuple[Heightmap, MappingNotes]:
    """From a depth image or a pair, and the calibration file of each camera."""
    cameras = [Calibration.load(path, cell.camera.rectified) for path in infos]
    mapper = make_mapper(cell, cameras, workcell_pose(cell))
    images, grid = read_scan(files, len(cameras)), mapper.grid
    planes = mapper.planes(Search(wide=grid.reach), mapper.prepare(*images))
    beyond = outside(grid.heightmap(planes, grid.reach), grid.height_range)
    start = time.perf_counter()  # only now: a first frame also pays for starting the libraries
    heights = mapper(*images)
    seconds, seen, rows = time.perf_counter() - start, np.isfinite(heights), None
    if isinstance(mapper, StereoMapper):
        rows, names = mapper.row_shift, f"{files[0]} and {files[1]}"
        if seen.mean() < SUSPECT:
            mapper.doubt_rows()
            if np.array_equal(images[0], images[1]) and np.ptp(images[0]):
                raise InputError(f"{names} are the same image")
            if np.isfinite(mapper(*images[::-1])).mean() > 5 * seen.mean() + 0.02:
                raise InputError(f"{names} match only when swapped: exchange left and right")
    return heights, MappingNotes(seconds, int((beyond & ~seen).sum()), rows)


def scan_heights(
    cell: Workcell, files: Sequence[Path], cameras: Sequence[Calibration], what: str
) -> Heightmap:
    """[rows, columns] in m, from a scan's images, or without cameras from a saved heightmap."""
    if not cameras and len(files) == 1 and files[0].suffix.lower() == ".npy":
        return read_heightmap(files[0])
    images = read_scan(files, len(cameras), what)
    return make_mapper(cell, cameras, workcell_pose(cell))(*images)
