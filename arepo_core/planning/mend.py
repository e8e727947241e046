"""Short runs that fill the thin places of a layer, without overfilling what lies beside them."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.places import Cells
from arepo_core.planning.puffs import Puffs
from arepo_core.planning.raster import Raster, thinnest_coat, top_speed
from arepo_core.workcell import Workcell

PUFF_TIME = 0.25  # s; no valve doses less
HASTE = 1.3  # the most by which steering may shorten a run
DEPTH = 6  # puffs that fill the deepest place, where the pump can be turned up for it
SHORTEST, LONGEST = 0.4, 1.7  # sigmas that the nozzle travels in a puff

_TURNS = np.array([(math.cos(a), math.sin(a)) for a in np.arange(12) * math.pi / 6])


def plan_mend(
    cell: Workcell, lack: NDArray, room: NDArray, thin: Cells, start: tuple[float, float]
) -> tuple[Raster, NDArray] | None:
    """A path from near `start`, and the heights that it lays. None if no puff would help.

    Maps are [rows, columns] in m: each cell should gain `lack`, and no more than `room`. Only the
    places round the `thin` cells are sprayed.
    """
    spray, period = cell.spray, cell.control.period
    duration = period * math.ceil(PUFF_TIME / period - 0.1)
    peak = spray.placed_flow * duration / (2 * math.pi * spray.sigma**2)
    least = max(math.ceil(HASTE * spray.valve_interval / duration), 1)
    share = float(lack[thin].max()) / (max(DEPTH, 2 * least) * peak)
    share = min(max(share, spray.lowest_share), 1.0)
    volume = share * spray.placed_flow * duration
    puffs = Puffs(cell, lack, room, thin, volume)
    runs = puffs.runs(min(LONGEST * spray.sigma, top_speed(cell) * duration), least)
    if not runs:
        return None
    strokes = [_stroke(cell, places) for places in _in_order(runs, start)]
    knots = np.concatenate(strokes).astype(np.float32)
    pump = np.full(len(knots) - 1, share, np.float32)
    pump[np.cumsum([len(stroke) for stroke in strokes[:-1]], dtype=int) - 1] = 0
    coat = max(float(puffs.laid.max()), share * thinnest_coat(cell))
    return Raster(knots, _headings(knots), volume, coat, pump), puffs.laid


def _in_order(runs: list[NDArray], start: tuple[float, float]) -> Iterator[NDArray]:
    """From each run to the nearest end of another."""
    ends, at = np.array([run[[0, -1]] for run in runs]), np.array(start)
    for _ in runs:
        number, backwards = divmod(int(np.linalg.norm(ends - at, axis=-1).argmin()), 2)
        run = runs[number][::-1] if backwards else runs[number]
        ends[number], at = np.inf, run[-1]
        yield run


def _stroke(cell: Workcell, places: NDArray) -> NDArray:
    """Knots [n + 1, 2] with a segment through each place.

    None is short, because the valve opens only for a nozzle that is seen to move.
    """
    step, (lowest, highest) = SHORTEST * cell.spray.sigma, np.array(cell.fence)
    inwards = np.sign((lowest + highest) / 2 - places[0] + 1e-9) / math.sqrt(2)
    knots = [places[0] + inwards * step / 2]
    for place, onward in zip(places, [*(places[1:] + places[:-1]) / 2, places[-1]], strict=True):
        if math.dist(onward, knots[-1]) < step:
            ends = knots[-1] + step * _TURNS
            outside = abs(ends - ends.clip(lowest, highest)).sum(1)
            onward = ends[(np.hypot(*((ends + knots[-1]) / 2 - place).T) + 10 * outside).argmin()]
        knots.append(onward)
    return np.clip(knots, lowest, highest)


def _headings(knots: NDArray) -> NDArray[np.float32]:
    """[n, 2, 2] as in `Raster`: the axis that each segment follows most, and the other."""
    legs = np.diff(knots, axis=0)
    axes = np.where(legs < 0, -1, 1)[:, None] * np.eye(2)
    along_x = abs(legs[:, 0]) >= abs(legs[:, 1])
    return np.where(along_x[:, None, None], axes, axes[:, ::-1]).astype(np.float32)
