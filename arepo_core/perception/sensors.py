"""The kinds of sensor, and which one a set of calibrations describes."""

from collections.abc import Sequence

from arepo_core.perception.camera import Calibration, CameraPose
from arepo_core.perception.depth import DepthMapper
from arepo_core.perception.grid.mapper import Mapper
from arepo_core.perception.stereo import StereoMapper
from arepo_core.workcell import Workcell


def make_mapper(cell: Workcell, cameras: Sequence[Calibration], pose: CameraPose) -> Mapper:
    """For one depth camera, or for the left and right cameras of a pair."""
    if len(cameras) == 1:
        return DepthMapper(cell, cameras[0], pose)
    return StereoMapper(cell, cameras[0], cameras[1], pose)
