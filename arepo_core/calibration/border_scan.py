"""Keeping the ground around the surface, so that a job can tell that the camera has moved."""

from collections.abc import Sequence

import numpy as np

from arepo_core.perception.camera import Calibration
from arepo_core.perception.drift.border import (
    CELLS_ACROSS,
    border_gap,
    cell_pitch,
    ground_mapper,
    strips_in_view,
)
from arepo_core.perception.drift.reference import BorderReference
from arepo_core.perception.placement import workcell_pose
from arepo_core.storage.packed_heights import pack
from arepo_core.workcell import Reference, Workcell

GAPS = 4  # the strips move outwards if the spray turns out wider than was guessed
MAX_RING = 60  # cells, which keeps the workcell a small file


def scan_border(
    cell: Workcell, cameras: Sequence[Calibration], images: Sequence[np.ndarray]
) -> Reference | None:
    """The ground near z = 0 as seen from the workcell's pose; None if no border is among it."""
    pose, size = workcell_pose(cell), np.array([cell.surface.width, cell.surface.height])
    pitch = float(f"{cell_pitch(cameras[0], pose):.4g}")
    ring = min(int(GAPS * border_gap(cell) / pitch) + CELLS_ACROSS + 2, MAX_RING)
    inside = np.ceil(size / pitch).astype(int)
    mapper = ground_mapper(cell, cameras, pose, pitch, np.full(2, -ring * pitch), inside + 2 * ring)
    heights = mapper(*images)
    heights[ring:-ring, ring:-ring] = np.nan
    rows, columns = np.nonzero(np.isfinite(heights))
    if not len(rows):
        return None
    heights = heights[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    reference = Reference.model_validate(
        {
            "position": cell.camera.position,
            "orientation": cell.camera.orientation,
            "pitch": pitch,
            "first": (int(columns.min()) - ring, int(rows.min()) - ring),
            "shape": heights.shape,
            "heights": pack(heights),
        }
    )
    placed = cell.unchecked(camera={"reference": reference})
    strips = [strip.points for strip, _ in strips_in_view(placed, cameras, pose)]
    return reference if BorderReference(placed, reference, strips).usable else None
