"""Telling that a job went on with a layer which was already there, as a mend does."""

from dataclasses import dataclass

from numpy.typing import NDArray

from arepo_core.workcell import Workcell
from arepo_report.volume import VolumeTally

COATED = 1 / 3  # of the target; a cell with less could be that of any bare panel
UNCHANGED = 0.5  # share of the coated cells; a slab may have fallen off the rest


@dataclass(frozen=True)
class EarlierLayer:
    """What the job before left. Maps are [rows, columns] in m, NaN where unseen."""

    heights: NDArray
    substrate: NDArray
    tally: VolumeTally | None  # None unless the recording holds all that was sprayed

    def is_in(self, cell: Workcell, scan: NDArray) -> bool:
        surface = cell.surface
        coated = self.heights - self.substrate > COATED * surface.target_thickness
        same = abs(scan - self.heights) < surface.tolerance
        return bool(coated.any() and same[coated].mean() > UNCHANGED)


def fills_to_level(cell: Workcell) -> bool:
    """Whether the goal is the same over any substrate, so that no job lays a second layer."""
    return cell.surface.mode == "level" and not cell.surface.min_thickness


def is_filled(cell: Workcell, scan: NDArray) -> bool:
    """Whether most of `scan` [rows, columns] is at the level before anything is sprayed."""
    surface = cell.surface
    filled = abs(scan - surface.target_thickness) <= surface.tolerance
    return fills_to_level(cell) and bool(filled[surface.mask].mean() > UNCHANGED)
