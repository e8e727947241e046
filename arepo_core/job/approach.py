"""Travel with the valve shut, and the test move that comes before it opens."""

import math

import numpy as np

from arepo_core.arrays import Vector, shorten
from arepo_core.safety.limits import STANDOFF_LIMIT
from arepo_core.workcell import Workcell

POSITION_GAIN = 3.0  # 1/s; any more would ring on an arm that lags
STANDOFF_TOLERANCE = 0.02  # share of the stand-off, to begin spraying
TEST_SIDE, LEAST_TEST_SIDE = 2.0, 0.15  # sigmas, and m; enough to show speed and direction
WARY, BRISK = 0.5, 0.85  # shares of the top speed, before the arm has sprayed and after
PATIENCE, SLOWNESS = 30.0, 10.0  # s, and times as long as the way would take at half speed


class Approach:
    """Leads to an entry point [2]; with `test`, by way of two corners of a small triangle at it.

    Those legs show the arm's direction along both axes, and its speed, wherever it began.
    `step` is the least travel, in m, that counts as moving, and `tick` the s between commands.
    """

    def __init__(
        self, cell: Workcell, now: float, step: float, tick: float, test: bool, brisk: bool
    ) -> None:
        self.cell, self.tests, self._speed = cell, test, BRISK if brisk else WARY
        self._began, self._step = now, step
        self._gain = min(POSITION_GAIN, 0.5 / tick)
        self._size = np.array([cell.surface.width, cell.surface.height])
        self._side = np.minimum(max(TEST_SIDE * cell.spray.sigma, LEAST_TEST_SIDE), self._size / 2)
        self._corners = [(1, 1), (0, 1)] if test else []
        self._way = 0.0  # m, the longest that was ever left

    def velocity(self, entry: tuple[float, float], rest: Vector, gain: float = 1.0) -> Vector:
        """[3] m/s for a nozzle that would come to rest at `rest` [3], on an arm of this `gain`."""
        error = self._target(entry) - rest
        if self._corners and (abs(error[:2]) < self._side / 3).all():
            del self._corners[0]
            error = self._target(entry) - rest
        self._way = max(self._way, math.hypot(*error))
        if error[2] > STANDOFF_LIMIT * self.cell.nozzle.standoff:
            error[:2] = 0  # a nozzle that is too close backs off before it travels
        return towards(self.cell, error, self._gain / min(max(gain, 0.3), 1.0), self._speed)

    def arrived(self, entry: tuple[float, float], *positions: Vector) -> bool:
        floor = 2 * self._step  # any finer and creeping in would look like a stall
        across = max(0.2 * self.cell.spray.sigma, floor)
        along = max(STANDOFF_TOLERANCE * self.cell.nozzle.standoff, floor)
        errors = self._target(entry) - np.stack(positions)
        return not self._corners and bool((np.abs(errors) <= [across, across, along]).all())

    def wait(self, now: float) -> None:
        """The nozzle was held until now, so its time counts from here."""
        self._began = now

    def complaint(self, now: float) -> str:
        allowed = PATIENCE + SLOWNESS * self._way / (self.cell.nozzle.max_speed / 2)
        if now - self._began <= allowed:
            return ""
        return f"the nozzle has not reached its place after {allowed:.0f} s"

    def _target(self, entry: tuple[float, float]) -> Vector:
        xy = np.clip(entry, *self.cell.fence)
        if self._corners:
            xy = xy + np.where(xy < self._size / 2, self._side, -self._side) * self._corners[0]
        return np.append(xy, self.cell.nozzle.standoff)


def towards(
    cell: Workcell, error: Vector, gain: float = POSITION_GAIN, speed: float = WARY
) -> Vector:
    """The velocity [3] m/s that closes `error` [3] m, at no more than this share of top `speed`."""
    stoppable = math.sqrt(cell.nozzle.max_acceleration * math.hypot(*error))
    return shorten(gain * error, min(speed * cell.nozzle.max_speed, stoppable))
