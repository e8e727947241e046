"""The quality of a finished layer."""

import numpy as np
from numpy.typing import NDArray

from arepo_core.arrays import Array, namespace
from arepo_core.workcell import Workcell


def goal_surface(cell: Workcell, substrate: Array) -> Array:
    """The heights that the job is to reach, in m: a level, or the substrate plus a layer."""
    follows_substrate = float(cell.surface.mode == "layer")
    goal = substrate * follows_substrate + cell.surface.target_thickness
    least = cell.surface.min_thickness
    return namespace(goal).maximum(goal, substrate + least) if least else goal


def limits(cell: Workcell, substrate: NDArray) -> tuple[NDArray, NDArray]:
    """The lowest and the highest heights that pass inspection, in m."""
    goal, tolerance = goal_surface(cell, substrate), cell.surface.tolerance
    least = cell.surface.min_thickness
    lowest = np.maximum(goal - tolerance, substrate + least) if least else goal - tolerance
    return lowest, goal + tolerance


def fineness(cell: Workcell) -> float:
    """The error that matters, in m. A least thickness is met cheaply only by an even layer."""
    surface = cell.surface
    return min(surface.tolerance, 0.1 * (surface.min_thickness or np.inf))


def waste(cell: Workcell, surface: Array, substrate: Array, sprayed: Array) -> Array:
    """What was `sprayed` [...], in m^3, and lies nowhere between substrate and goal, in percent.

    The heights are [..., cells] m, and the percentage is of the whole surface's target volume.
    """
    below_goal = namespace(surface).minimum(surface, goal_surface(cell, substrate))
    area, target = cell.surface.cell_area, cell.surface.target_thickness
    useful = (below_goal - substrate).clip(min=0).sum(-1) * area
    return 100 * (sprayed - useful) / (target * int(cell.surface.mask.sum()) * area)


def job_metrics(
    cell: Workcell,
    surface: NDArray,
    sprayed: float,
    substrate: NDArray,
    known: NDArray | bool = True,
) -> dict[str, float]:
    """The paper's metrics and the acceptance figures, over the cells to be sprayed.

    `surface` and `substrate` are heightmaps after and before the job, and `sprayed` is the volume
    that left the nozzle, in m^3. Heights count from z = 0, and thickness from the substrate.
    Only the `known` cells enter the figures, and no other counts as within the tolerance.
    """
    mask = cell.surface.mask
    after, before = (np.asarray(heights, float)[mask & known] for heights in (surface, substrate))
    error, (lowest, highest) = after - goal_surface(cell, before), limits(cell, before)
    return {
        "rrms_mm": float(1e3 * error.std()),
        "rt_mm": float(1e3 * np.ptp(error)),
        "waste_percent": float(waste(cell, after, before, np.asarray(sprayed, float))),
        "in_tolerance_percent": float(
            100 * (((lowest <= after) & (after <= highest)).sum() / mask.sum())
        ),
        "mean_thickness_mm": float(1e3 * (after - before).mean()),
        "min_thickness_mm": float(1e3 * (after - before).min()),
        "mean_height_mm": float(1e3 * after.mean()),
        "min_height_mm": float(1e3 * after.min()),
    }
