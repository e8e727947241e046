"""The optimised crossed raster that guides the agents."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.geometry.panel import Panel
from arepo_core.planning.lattice import Lattice
from arepo_core.planning.path_fit import Descent, PathCost, cost_gradient
from arepo_core.workcell import Workcell

MAX_AREA = 40_000  # sigmas squared; a larger plan would keep `start` waiting too long
LANE_SPACING = 2.1  # sigmas; the ripple between such lanes is 2% of a coat
EASY_STRIDE = 2.0  # sigmas a period, at top speed
KNOT_SPACING = 1.2  # sigmas on average; closer knots make the layer no more even
TURN_INSET = 0.5  # sigmas short of the edge at which a lane ends, before the fit moves it
FIT_RATE = 0.07  # sigmas a step
ANCHOR = 1e-4  # pull of each knot to where it started, so that lanes stay lanes
ORIGIN = (0.0, 0.0)


@dataclass(frozen=True)
class RasterDesign:
    """How a raster is laid out and optimised."""

    max_coats: int = 6
    passes_a_coat: float = 1.6  # about the thinnest coat to plan, in passes at top speed
    headroom: float = 1.45  # top speed over planned speed, so that high flow can be outrun
    rim: bool = True  # end on a lap of the edge, where stopping early or late matters least
    cost: PathCost = PathCost()  # noqa: RUF009
    iterations: int = 400


@dataclass(frozen=True)
class Raster:
    """A planned path, in segments that each lay the same volume, and hops that lay none."""

    knots: NDArray[np.float32]  # [n + 1, 2] m
    headings: NDArray[np.float32]  # [n, 2, 2]; rows: along the lane, and towards the next lane
    volume: float  # m^3 that each segment lays
    coat: float  # m, the mean thickness of a coat
    pump: NDArray[np.float32]  # [n] share of spray.flow; 0 on a hop, which has the valve shut


def top_speed(cell: Workcell) -> float:
    """The highest speed at which the nozzle can be steered along lanes, in m/s."""
    sigma, nozzle = cell.spray.sigma, cell.nozzle
    turning = math.sqrt(2 * sigma * nozzle.max_acceleration)
    return min(nozzle.max_speed, turning, 3 * sigma / cell.control.period)


def at_speed(cell: Workcell, share: float) -> Workcell:
    """`cell` with an arm that moves at only this share of its commands."""
    nozzle = cell.nozzle
    limits = {key: share * getattr(nozzle, key) for key in ("max_speed", "max_acceleration")}
    return cell.model_copy(update={"nozzle": nozzle.model_copy(update=limits)})


def thinnest_coat(cell: Workcell) -> float:
    """What one pass at top speed lays, in m."""
    return cell.spray.placed_flow / (top_speed(cell) * LANE_SPACING * cell.spray.sigma)


def check_sprayable(cell: Workcell) -> None:
    area, largest = cell.surface.width * cell.surface.height, MAX_AREA * cell.spray.sigma**2
    if area > largest:
        raise InputError(
            f"the surface of {area:.3g} m^2 is too large to plan for this spray.sigma; "
            f"split it into jobs of {largest:.3g} m^2 or less"
        )
    coat, target = thinnest_coat(cell), cell.surface.target_thickness
    if coat > target:
        workable = cell.spray.flow * target / (5 * coat)  # three coats, with speed to spare
        raise InputError(
            f"this workcell cannot be sprayed evenly: one pass at top speed "
            f"({top_speed(cell):.2g} m/s) lays {1e3 * coat:.1f} mm, more than the target of "
            f"{1e3 * target:g} mm; lower spray.flow to {workable:.2g} m^3/s"
        )


def plan_raster(
    cell: Workcell, need: NDArray, design: RasterDesign, start: tuple[float, float] = ORIGIN
) -> Raster:
    """A path from `start` that adds the heights `need` [rows, columns] at nominal flow."""
    need = need.astype(np.float32)
    thickness = float(need[cell.surface.mask].mean())
    passes = thickness / thinnest_coat(cell)
    # A real arm cuts the turns of a raster that outpaces EASY_STRIDE, so only a second coat may.
    ease = min(EASY_STRIDE * cell.spray.sigma / cell.control.period / top_speed(cell), 1.0)
    easy, possible = (int(n / design.passes_a_coat + 0.35) for n in (ease * passes, passes))
    coats = min(max(easy, min(possible, 2), 1), design.max_coats)
    design = replace(design, headroom=min(design.headroom, max(0.9 * passes / coats, 1.0)))
    knots, headings = _spread_knots(cell, need, *_corners(cell, coats, design.rim, start))
    knots, volume = _fit(cell, need, knots, design)
    return Raster(knots, headings, volume, thickness / coats, np.ones(len(headings), np.float32))


def _corners(
    cell: Workcell, coats: int, rim: bool, first: tuple[float, float]
) -> tuple[NDArray, NDArray]:
    """The corners [n + 1, 2] of crossed coats, and each leg's heading [n, 2, 2]."""
    sigma, size = cell.spray.sigma, np.array([cell.surface.width, cell.surface.height])
    corners, headings = [np.array(first)], []

    def go(point: NDArray, along: NDArray, across: NDArray) -> None:
        corners.append(point)
        headings.append((along, across))

    def inwards() -> NDArray:
        return np.diag(np.where(corners[-1] < size / 2, 1.0, -1.0))

    for coats_after in reversed(range(coats)):
        # The last coat runs the short way, so that the next lane soon passes a fresh error.
        axis = (int(size[1] < size[0]) + coats_after) % 2
        along, across = inwards()[axis], inwards()[1 - axis]
        gaps = max(round(size[1 - axis] / (LANE_SPACING * sigma)), 1)
        lanes = np.linspace(-0.5, 0.5, gaps + 1)
        if coats_after == 2:  # between the lanes of the next parallel coat, to cancel ripple
            lanes = (lanes[1:] + lanes[:-1]) / 2
        reach = max(size[axis] / 2 - TURN_INSET * sigma, size[axis] / 4)
        for lane in lanes:
            middle = size / 2 + lane * size * across
            start = middle - reach * along
            go((corners[-1] + start) / 2, -along, across)
            go(start, along, across)
            go(middle + reach * along, along, across)
            along = -along
    if rim and coats > 2:
        along, across = inwards()[1 - axis], inwards()[axis]
        go(size / 2 - size * (along + across) / 2, along, across)
        for _ in range(4):
            go(corners[-1] + size * along, along, across)
            along, across = across, -along
    return np.array(corners), np.array(headings)


def _spread_knots(
    cell: Workcell, need: NDArray, corners: NDArray, headings: NDArray
) -> tuple[NDArray, NDArray]:
    """Knots along the corners' path, closest together where most is needed."""
    import cv2  # here, so that the agents' and the arbiter's processes are spared its memory

    sigma, surface = cell.spray.sigma, cell.surface
    arc = np.concatenate([[0], np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()])
    segments = math.ceil(arc[-1] / (KNOT_SPACING * sigma))

    def at(distances: NDArray) -> NDArray:
        return np.stack([np.interp(distances, arc, axis) for axis in corners.T], -1)

    fine = np.linspace(0, arc[-1], 8 * segments)
    column, row = (at(fine) / surface.pitch).astype(int).clip(0, np.array(need.shape[::-1]) - 1).T
    local = cv2.GaussianBlur(need * surface.mask, (0, 0), sigma / surface.resolution)[row, column]
    dwell = local.clip(min=0.5 * need[surface.mask].mean()).cumsum(dtype=float)
    distances = np.interp(np.linspace(dwell[0], dwell[-1], segments + 1), dwell, fine)
    legs = np.searchsorted(arc, (distances[1:] + distances[:-1]) / 2) - 1
    return at(distances).astype(np.float32), headings[legs].astype(np.float32)


def _fit(
    cell: Workcell, need: NDArray, knots: NDArray, design: RasterDesign
) -> tuple[NDArray, float]:
    """The optimised knots, and the volume per segment that makes the mean come out right."""
    panel, sigma, descent = Panel(cell, need), cell.spray.sigma, Descent()
    lattice, path, wanted = Lattice(panel), knots[None], float(panel.mean(need))
    volume = wanted * panel.area / len(knots)
    for step in range(design.iterations):
        longest = top_speed(cell) / design.headroom * volume / cell.spray.placed_flow
        volumes = np.full((1, len(knots) - 1), volume, np.float32)
        gradient, laid = cost_gradient(lattice, path, volumes, need[None], longest, design.cost)
        volume *= wanted / float(panel.mean(laid)[0])
        gradient += ANCHOR * (path - knots) / sigma
        rate = FIT_RATE * sigma * min(1.0, 3 * (1 - step / design.iterations))
        path = panel.fenced(path + rate * descent.direction(gradient))
    return path[0], volume
