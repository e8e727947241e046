"""Short runs that fill the thin places of a layer, without overfilling what lies beside them."""

import math

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.places import Cells
from arepo_core.planning.raster import Raster, thinnest_coat, top_speed
from arepo_core.spray.deposit import REACH, bell
from arepo_core.workcell import Workcell

FLOWS = np.array([0.7, 1.0, 1.45], np.float32)[:, None, None]  # factors that a puff may meet
OVERFILL = 4.0  # weight of a height that is too high over one too low, which can still be mended
PITCH = 0.4  # sigmas between the places that are tried; also the least travel in a puff
NEAR = 1.5  # sigmas from a thin cell within which a puff may fall
SEARCH = 2  # places to each side of the most promising that are tried too
LEAST_GAIN = 0.02  # of a puff's own squared heights; one that mends less is not worth its place
PUFF_TIME = 0.25  # s; no valve doses less
DEPTH = 6  # puffs that fill the deepest place, where the pump can be turned up for it
JOIN = 1.7  # sigmas between two puffs, up to which the valve stays open
MAX_PUFFS = 1500  # of one mend, which bounds the time to plan it

Part = tuple[slice, slice]  # rows and columns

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
    repeats = max(math.ceil(spray.valve_interval / duration), 1)
    peak = spray.placed_flow * duration * repeats / (2 * math.pi * spray.sigma**2)
    share = min(max(float(lack[thin].max()) / (DEPTH * peak), spray.lowest_share), 1.0)
    volume = share * spray.placed_flow * duration
    places, laid = _choose_puffs(cell, lack, room, thin, volume * repeats)
    if not len(places):
        return None
    join = min(JOIN * spray.sigma, top_speed(cell) * duration)
    runs = [_stroke(cell, np.repeat(run, repeats, 0)) for run in _chain(places, start, join)]
    knots = np.concatenate(runs).astype(np.float32)
    pump = np.full(len(knots) - 1, share, np.float32)
    pump[np.cumsum([len(run) for run in runs[:-1]], dtype=int) - 1] = 0
    coat = max(float(laid.max()), share * thinnest_coat(cell))
    return Raster(knots, _headings(knots), volume, coat, pump), laid


def _choose_puffs(
    cell: Workcell, lack: NDArray, room: NDArray, thin: Cells, volume: float
) -> tuple[NDArray, NDArray]:
    """Places [n, 2] for puffs of `volume` m^3, each where it helps most, and what they all lay."""
    sigma, surface, mask = cell.spray.sigma, cell.surface, cell.surface.mask
    xs, ys = (
        np.linspace(low, high, math.ceil((high - low) / (PITCH * sigma)) + 1, dtype=np.float32)
        for low, high in zip(*cell.fence, strict=True)
    )
    from_x, from_y = surface.x - xs[:, None], surface.y - ys[:, None]
    along_x, along_y = bell(from_x, sigma), bell(from_y, sigma)
    near_x, near_y = ((abs(gap) <= NEAR * sigma).astype(np.float32) for gap in (from_x, from_y))
    allowed = near_y @ thin.astype(np.float32) @ near_x.T > 0
    lack = np.where(mask, lack, -np.inf).astype(np.float32)
    room = np.where(mask, room, np.inf).astype(np.float32)

    def misses(laid: NDArray, part: Part) -> tuple[NDArray, NDArray]:
        """[..., flows, rows, columns] by how much `laid` falls short, and is too much."""
        landed = FLOWS * laid[..., None, :, :]
        return (lack[part] - landed).clip(min=0), (landed - room[part]).clip(min=0)

    def cost(laid: NDArray, part: Part) -> NDArray:
        under, over = misses(laid, part)
        return (under**2 + OVERFILL * over**2).sum((-1, -2)).mean(-1)

    def pull(laid: NDArray, part: Part) -> NDArray:
        under, over = misses(laid, part)
        return (FLOWS * (under - OVERFILL * over)).sum(0)

    laid, places = np.zeros_like(lack), list[tuple[float, float]]()
    pulls = pull(laid, (slice(None), slice(None)))
    scores = along_y @ pulls @ along_x.T * allowed
    while len(places) < MAX_PUFFS and scores.max() > 0:
        # The gradient finds the neighbourhood, and the cost itself the place in it.
        centre = np.unravel_index(scores.argmax(), scores.shape)
        rows, columns = (slice(max(at - SEARCH, 0), at + SEARCH + 1) for at in centre)
        part = _span(from_y[centre[0]], REACH * sigma), _span(from_x[centre[1]], REACH * sigma)
        puffs = volume * along_y[rows, None, part[0], None] * along_x[columns, None, part[1]]
        gains = cost(laid[part], part) - cost(laid[part] + puffs, part)
        row, column = np.unravel_index(gains.argmax(), gains.shape)
        least = min((puffs[row, column] ** 2).sum(), cost(0 * laid[part], part))
        if gains.max() > LEAST_GAIN * least:
            laid[part] += puffs[row, column]
            pulls[part] = pull(laid[part], part)
            places.append((float(xs[columns][column]), float(ys[rows][row])))
            scores = along_y @ pulls @ along_x.T * allowed
        else:
            scores[rows, columns] = allowed[rows, columns] = 0
    return np.array(places, float).reshape(-1, 2), laid


def _span(gaps: NDArray, reach: float) -> slice:
    return slice(*np.searchsorted(gaps, [-reach, reach]).tolist())


def _chain(places: NDArray, start: tuple[float, float], join: float) -> list[NDArray]:
    """`places` [n, 2] from each to the nearest, cut into runs where that is beyond `join` m."""
    left, at = np.ones(len(places), bool), np.array(start)
    runs: list[list[NDArray]] = []
    for _ in places:
        gaps = np.where(left, np.hypot(*(places - at).T), np.inf)
        nearest = int(gaps.argmin())
        if not runs or gaps[nearest] > join:
            runs.append([])
        at, left[nearest] = places[nearest], False
        runs[-1].append(at)
    return [np.array(run) for run in runs]


def _stroke(cell: Workcell, places: NDArray) -> NDArray:
    """Knots [n + 1, 2] with a segment through each place.

    None is short, because the valve opens only for a nozzle that is seen to move.
    """
    step, (lowest, highest) = PITCH * cell.spray.sigma, np.array(cell.fence)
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
