"""Calibration on saved scans."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from arepo_core.errors import InputError
from arepo_core.perception.border import make_mapper
from arepo_core.perception.camera import Calibration, Floats
from arepo_core.perception.image_files import read_depth, read_grey, read_heightmap
from arepo_core.perception.offline import workcell_pose
from arepo_core.workcell import Workcell

MAX_DISTANCE = 100.0  # m; a larger median depth is taken for millimetres


def read_scan(files: Sequence[Path], cameras: Sequence[Calibration], what: str) -> list[np.ndarray]:
    """One image for each camera: a depth image in m, or a grey pair."""
    if len(cameras) not in (1, 2) or len(files) != len(cameras):
        raise InputError(
            f"{what} has {len(files)} file(s) for {len(cameras)} calibration(s); give a depth "
            "image with one calibration, or a left and a right image with two"
        )
    if len(files) == 2:
        return [read_grey(files[0], "left image"), read_grey(files[1], "right image")]
    depth = read_depth(files[0])
    valid = depth[np.isfinite(depth) & (depth > 0)]
    if valid.size and np.median(valid) > MAX_DISTANCE:
        raise InputError(f"depth image {files[0]} is in millimetres; floating point must be metres")
    return [depth]


def scan_heights(
    cell: Workcell, files: Sequence[Path], cameras: Sequence[Calibration], what: str
) -> Floats:
    """[rows, columns] in m, from a scan's images, or without cameras from a saved heightmap."""
    if not cameras and len(files) == 1 and files[0].suffix.lower() == ".npy":
        return read_heightmap(files[0])
    images = read_scan(files, cameras, what)
    return make_mapper(cell, cameras, workcell_pose(cell))(*images)
