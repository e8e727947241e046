"""Whether a scanned surface is fit to be sprayed. Maps are [rows, columns] in m, NaN if unseen."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.arrays import Vector
from arepo_core.geometry.height_range import outside
from arepo_core.geometry.places import PATCH_CELLS, centre, distances, groups, patches, place
from arepo_core.safety.limits import STANDOFF_LIMIT
from arepo_core.spray.metrics import goal_surface
from arepo_core.workcell import Workcell

ARM_MARGIN = 0.1  # share of the gap from the target up to the nozzle
ARM_REACH = 0.12  # m from the nozzle, within which the arm's lowest piece lies
ARM_WIDTH = 0.32  # m at most; a wider thing at the nozzle is an obstacle
TOOL_LENGTH = 0.15  # m by which the arm's other pieces are behind the nozzle's tip
PROUD = 2.0  # targets above the goal, or above the ground beside it
SHEER = 1.0  # rise over run, which no sprayable rock keeps up over such a height


def without_arm(cell: Workcell, frame: NDArray, nozzle_z: float) -> NDArray[np.float32]:
    """`frame`, less what is as high as the nozzle and what is no height at all."""
    z, target = min(nozzle_z, cell.nozzle.standoff), cell.surface.target_thickness
    ceiling = max(z - ARM_MARGIN * (z - target), min(2 * target, cell.nozzle.standoff))
    return np.where((frame < ceiling) & (frame > -100), frame, np.float32(np.nan))


def objection(cell: Workcell, scan: NDArray, nozzle_position: Vector) -> str:
    """Why no job may begin on `scan`; empty if one may."""
    scan = np.where(np.isfinite(scan), scan, np.nan)
    scan = np.where(_arm(cell, scan, nozzle_position), np.nan, scan)
    # What stands in an opening is not sprayed, but the nozzle still passes over it.
    if problem := _clearance(cell, scan):
        return problem
    scan = np.where(cell.surface.mask, scan, np.nan)
    if np.isnan(scan).all():
        return "the scan shows nothing of the surface"
    return _object(cell, scan) or _range(cell, scan)


def _arm(cell: Workcell, scan: NDArray, nozzle: Vector) -> NDArray[np.bool_]:
    """The arm is slender, and is at the nozzle or well behind it. In doubt, it is an obstacle."""
    high = np.isfinite(scan) & np.isnan(without_arm(cell, scan, nozzle[2]))
    arm, reach = np.zeros_like(high), distances(cell, nozzle)
    if not high.any():
        return arm
    numbers, side = groups(high), math.ceil(ARM_WIDTH / cell.surface.resolution) + 1
    broad = cv2.erode(high.astype(np.uint8), np.ones((side, side), np.uint8), borderValue=0) > 0
    for number in np.unique(numbers[high]):
        piece = numbers == number
        behind = np.median(scan[piece]) - nozzle[2]
        attached = reach[piece].min() < ARM_REACH + cell.surface.resolution
        ledge = any(edge.all() for edge in (piece[0], piece[-1], piece[:, 0], piece[:, -1]))
        least = -ARM_MARGIN * nozzle[2] if attached else TOOL_LENGTH
        arm |= piece & (behind > least and not ledge and not broad[piece].any())
    return arm


def _clearance(cell: Workcell, scan: NDArray) -> str:
    finished = np.where(cell.surface.mask, np.maximum(goal_surface(cell, scan), scan), scan)
    standoff = cell.nozzle.standoff
    highest = max((1 - STANDOFF_LIMIT) * standoff, cell.surface.target_thickness)
    if not (close := patches(cell, finished > highest + 1e-6, 2)).any():
        return ""
    top = finished[close].max()
    return (
        f"no clearance: the surface will reach {1e3 * top:.0f} mm at "
        f"{place(cell, np.where(close, finished, -np.inf))}, and the nozzle travels at "
        f"{1e3 * standoff:.0f} mm; remove what stands there, or raise nozzle.standoff; "
        "if that is the arm, jog it out of the camera's view"
    )


def _object(cell: Workcell, scan: NDArray) -> str:
    surface, target = cell.surface, cell.surface.target_thickness
    if surface.mode == "level":
        proud = scan > (1 + PROUD) * target
    else:
        reach = 2  # cells; a camera sees nothing in the shadow beside an edge
        window = np.ones((2 * reach + 1,) * 2, np.uint8)
        beside = cv2.erode(np.nan_to_num(scan, nan=np.inf).astype(np.float32), window)
        step = max(PROUD * target, SHEER * np.sqrt(2) * reach * surface.resolution)
        proud = (scan - beside > step) & (scan > np.nanquantile(scan, 0.3) + PROUD * target)
    if not (proud := patches(cell, proud, PATCH_CELLS)).any():
        return ""
    if proud.sum() > 0.9 * np.isfinite(scan).sum():
        return (
            f"the whole scan lies about {np.median(scan[proud]):.3g} m above z = 0; heights are "
            "metres, so check their units and the camera's pose"
        )
    return (
        f"something stands {1e3 * np.median(scan[proud]):.0f} mm proud around "
        f"{place(cell, centre(proud))}; move it out of the way, or make it an opening"
    )


def _range(cell: Workcell, scan: NDArray) -> str:
    lowest, highest = cell.height_range
    # The camera must be able to follow the layer, too.
    finished = np.maximum(goal_surface(cell, scan), scan)
    lost = outside(scan, cell.height_range) | outside(finished, cell.height_range)
    if not (lost := patches(cell, lost, PATCH_CELLS)).any():
        return ""
    return (
        f"the surface lies at {1e3 * np.median(scan[lost]):.0f} mm around "
        f"{place(cell, centre(lost))}, so that the job would leave camera.height_range, "
        f"{lowest:g} to {highest:g} m; widen that, or check that heights are metres above z = 0"
    )
