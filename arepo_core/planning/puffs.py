"""Where equal puffs of spray help a layer most, in runs that the valve can dose."""

import math

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.places import Cells
from arepo_core.spray.deposit import REACH, bell
from arepo_core.workcell import Workcell

FLOWS = np.array([0.7, 1.0, 1.45], np.float32)[:, None, None]  # factors that a puff may meet
OVERFILL = 7.0  # weight of a height that is too high over one too low, which can still be mended
PITCH = 0.4  # sigmas between the places that are tried
NEAR = 1.5  # sigmas from a thin cell within which a run may begin or go on
SEARCH = 2  # places to each side of the most promising that are tried too
LEAST_GAIN = 0.02  # of a puff's own squared heights; one that mends less is not worth its place
MAX_PUFFS = 1500  # of one mend, which bounds the time to plan it

Part = tuple[slice, slice]  # rows and columns
Place = tuple[int, int]  # a row and a column of the places that are tried


class Puffs:
    """Adds puffs of `volume` m^3 while they lower the expected squared miss.

    Maps are [rows, columns] in m: each cell should gain `lack`, and no more than `room`. `laid` is
    what the puffs so far lay.
    """

    def __init__(
        self, cell: Workcell, lack: NDArray, room: NDArray, thin: Cells, volume: float
    ) -> None:
        sigma, surface = cell.spray.sigma, cell.surface
        self._xs, self._ys = (
            np.linspace(low, high, math.ceil((high - low) / (PITCH * sigma)) + 1, dtype=np.float32)
            for low, high in zip(*cell.fence, strict=True)
        )
        self._gaps = surface.y - self._ys[:, None], surface.x - self._xs[:, None]
        self._along_y, self._along_x = (bell(gaps, sigma) for gaps in self._gaps)
        near_y, near_x = ((abs(gaps) <= NEAR * sigma).astype(np.float32) for gaps in self._gaps)
        self._hopeful = near_y @ thin.astype(np.float32) @ near_x.T > 0
        self._lack = np.where(surface.mask, lack, -np.inf).astype(np.float32)
        self._room = np.where(surface.mask, room, np.inf).astype(np.float32)
        self._volume, self._reach = volume, REACH * sigma
        self.laid = np.zeros_like(self._lack)

    def runs(self, step: float, least: int) -> list[NDArray]:
        """Each is the places [n, 2] of `least` puffs or more, at most `step` m apart."""
        runs: list[NDArray] = []
        while sum(map(len, runs)) < MAX_PUFFS and (scores := self._scores(self._hopeful)).max() > 0:
            before, first = self.laid.copy(), _highest(scores)
            places, gain = self._run(first, step, least)
            if gain > 0:
                runs.append(np.array([(self._xs[x], self._ys[y]) for y, x in places], float))
            else:
                self.laid, self._hopeful[_around(first)] = before, False
        return runs

    def _run(self, centre: Place, step: float, least: int) -> tuple[list[Place], float]:
        """Lay puffs from near `centre` on. Returns their places, and what they gain in all."""
        places: list[Place] = []
        total, allowed = 0.0, np.ones_like(self._hopeful)
        while len(places) < MAX_PUFFS:
            place, gain, part, puff = self._best_near(centre, allowed)
            if gain <= 0 and len(places) >= least:
                break
            self.laid[part] += puff
            places.append(place)
            total += gain
            row, column = place
            allowed = (
                np.hypot(self._xs - self._xs[column], self._ys[:, None] - self._ys[row]) <= step
            )
            choices = allowed & self._hopeful if len(places) >= least else allowed
            if not choices.any():
                break
            centre = _highest(self._scores(choices))
        return places, total

    def _scores(self, places: Cells) -> NDArray:
        """For each of `places`, how fast the first material of a puff there lowers the cost."""
        under, over = self._misses(self.laid, (slice(None), slice(None)))
        pull = (FLOWS * (under - OVERFILL * over)).sum(0)
        return np.where(places, self._along_y @ pull @ self._along_x.T, -np.inf)

    def _best_near(self, centre: Place, allowed: Cells) -> tuple[Place, float, Part, NDArray]:
        """The best whole puff round `centre`: its place, its gain, and what it lays where."""
        rows, columns = near = _around(centre)
        along_y, along_x = (
            slice(*np.searchsorted(gaps[at], [-self._reach, self._reach]).tolist())
            for gaps, at in zip(self._gaps, centre, strict=True)
        )
        part, laid = (along_y, along_x), self.laid[along_y, along_x]
        puffs = self._along_y[rows, None, along_y, None] * self._along_x[columns, None, along_x]
        puffs = self._volume * puffs
        worth = LEAST_GAIN * np.minimum((puffs**2).sum((-1, -2)), self._cost(0 * laid, part))
        gains = self._cost(laid, part) - self._cost(laid + puffs, part) - worth
        row, column = best = _highest(np.where(allowed[near], gains, -np.inf))
        return (rows.start + row, columns.start + column), float(gains[best]), part, puffs[best]

    def _misses(self, laid: NDArray, part: Part) -> tuple[NDArray, NDArray]:
        """[..., flows, rows, columns] by how much `laid` falls short, and is too much."""
        landed = FLOWS * laid[..., None, :, :]
        return (self._lack[part] - landed).clip(min=0), (landed - self._room[part]).clip(min=0)

    def _cost(self, laid: NDArray, part: Part) -> NDArray:
        under, over = self._misses(laid, part)
        return (under**2 + OVERFILL * over**2).sum((-1, -2)).mean(-1)


def _highest(scores: NDArray) -> Place:
    return divmod(int(scores.argmax()), scores.shape[1])


def _around(place: Place) -> Part:
    rows, columns = (slice(max(at - SEARCH, 0), at + SEARCH + 1) for at in place)
    return rows, columns
