"""Knots along tracks, spaced so that each segment between them is to lay the same volume."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arepo_core.planning.lanes import Track
from arepo_core.planning.lattice import Lattice
from arepo_core.planning.tour import joined
from arepo_core.workcell import Workcell

KNOT_SPACING = 1.2  # sigmas on average; closer knots make the layer no more even
DWELL_SPACING = 0.6  # sigmas between the points for which a dwell is solved
DWELL_ROUNDS = 30  # more would sharpen the dwell beyond what the arm can follow
LEAST_DWELL = 0.5  # of the mean, so that no stretch is raced over


class Knots(NamedTuple):
    """A path before it is fitted."""

    points: NDArray[np.float32]  # [n + 1, 2] m
    headings: NDArray[np.float32]  # [n, 2, 2]
    pump: NDArray[np.float32]  # [n] 0 on a hop, and 1 elsewhere


def along_track(cell: Workcell, need: NDArray, track: Track) -> Knots:
    """Knots on one track, closest together where most is needed."""
    import cv2  # here, so that the agents' and the arbiter's processes are spared its memory

    sigma, surface, arc = cell.spray.sigma, cell.surface, _arc(track)
    segments = math.ceil(arc[-1] / (KNOT_SPACING * sigma))
    fine = np.linspace(0, arc[-1], 8 * segments)
    last = np.array(need.shape[::-1]) - 1
    column, row = (_at(track, fine) / surface.pitch).astype(int).clip(0, last).T
    local = cv2.GaussianBlur(need * surface.mask, (0, 0), sigma / surface.resolution)[row, column]
    dwell = local.clip(min=LEAST_DWELL * need[surface.mask].mean()).cumsum(dtype=float)
    return _cut(track, fine, dwell, segments)


def along_runs(
    lattice: Lattice, need: NDArray, runs: list[Track], shortest: float
) -> tuple[Knots, float]:
    """Knots on runs that hops join, and the volume of a segment in m^3.

    A run that would lay less than `shortest` m^3 is sprayed across to its nearer neighbour.
    """
    spray, runs = lattice.panel.cell.spray, list(runs)
    while True:
        dwells = _dwells(lattice, need, runs)
        volumes = [float(dwell.sum()) for dwell in dwells]
        length = sum(_arc(run)[-1] for run in runs)
        volume = sum(volumes) / math.ceil(length / (KNOT_SPACING * spray.sigma) + 1e-9)
        if len(runs) == 1 or min(volumes) >= shortest:
            break
        runs = _merged(runs, volumes, shortest)
    parts = []
    for run, dwell in zip(runs, dwells, strict=True):
        so_far = np.append(0, dwell.cumsum(dtype=float))
        distances = np.linspace(0, _arc(run)[-1], len(so_far))
        points, headings, pump = _cut(run, distances, so_far, max(round(so_far[-1] / volume), 1))
        parts.append((points, np.concatenate([headings[:1], headings]), np.append(0, pump)))
    points, headings, pump = (np.concatenate(p, dtype=np.float32) for p in zip(*parts, strict=True))
    return Knots(points, headings[1:], pump[1:]), volume


def _dwells(lattice: Lattice, need: NDArray, runs: list[Track]) -> list[NDArray]:
    """For each run, the m^3 to lay on equal steps along it, by multiplicative least squares.

    This tells how much each run lays, which the fit cannot change since it only moves knots.
    """
    panel, lengths = lattice.panel, np.array([_arc(run)[-1] for run in runs])
    counts = np.ceil(lengths / (DWELL_SPACING * panel.cell.spray.sigma)).astype(int).clip(min=1)
    points = [
        _at(run, (np.arange(count) + 0.5) * length / count)
        for run, count, length in zip(runs, counts, lengths, strict=True)
    ]
    lay, gather = lattice.fixed(np.concatenate(points, dtype=np.float32)[None])
    wanted = gather((need.clip(min=1e-9) * panel.mask)[None])
    volumes = np.ones_like(wanted)
    for _ in range(DWELL_ROUNDS):
        volumes = volumes * wanted / gather(lay(volumes) * panel.mask).clip(min=1e-12)
        volumes = volumes.clip(min=LEAST_DWELL * volumes.mean())
    return np.split(volumes[0], counts.cumsum()[:-1])


def _merged(runs: list[Track], volumes: list[float], shortest: float) -> list[Track]:
    """`runs` joined until each holds `shortest` m^3, the smallest first."""
    runs, volumes = list(runs), list(volumes)

    def hop_after(run: int) -> float:
        return math.dist(runs[run].corners[-1], runs[run + 1].corners[0])

    while len(runs) > 1 and min(volumes) < shortest:
        run = int(np.argmin(volumes))
        first = min((n for n in (run - 1, run) if 0 <= n < len(runs) - 1), key=hop_after)
        pair = slice(first, first + 2)
        runs[pair], volumes[pair] = [joined(*runs[pair])], [sum(volumes[pair])]
    return runs


def _cut(track: Track, distances: NDArray, so_far: NDArray, segments: int) -> Knots:
    """Cut `track` where `so_far`, which is given at `distances` along it, rises by equal steps."""
    cuts = np.interp(np.linspace(so_far[0], so_far[-1], segments + 1), so_far, distances)
    legs = np.searchsorted(_arc(track), (cuts[1:] + cuts[:-1]) / 2) - 1
    points, headings = _at(track, cuts), track.headings[legs]
    return Knots(*(part.astype(np.float32) for part in (points, headings, np.ones(segments))))


def _arc(track: Track) -> NDArray:
    return np.append(0, np.linalg.norm(np.diff(track.corners, axis=0), axis=1).cumsum())


def _at(track: Track, distances: NDArray) -> NDArray:
    arc = _arc(track)
    return np.stack([np.interp(distances, arc, axis) for axis in track.corners.T], -1)
