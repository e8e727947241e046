"""Where the nozzle has lately been, and when its valve was open."""

import bisect
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arepo_core.spray.deposit import Strokes
from arepo_core.spray.pump import PumpLog
from arepo_core.workcell import Workcell

MAX_POSES = 20_000  # 40 s of the fastest arms; it bounds the memory if nothing is forgotten
POINTS_PER_PERIOD = 8  # well under a sigma apart at top speed
MAX_POINTS = 256  # of one stretch, so that a long gap costs no more
VELOCITY_SPAN = 0.04  # s over which poses are differenced
MAX_EXTRAPOLATION = 0.15  # s beyond the last pose


class Trail:
    """Says where the nozzle was, and what it sprayed, between any two recent times."""

    def __init__(self, cell: Workcell, pump: PumpLog | None = None) -> None:
        self.cell, self._pump = cell, pump or PumpLog(cell.spray)
        self._times: list[float] = []
        self._places: list[complex] = []  # x + iy, so that one interpolation serves both
        self._sprayed: list[float] = []  # s, so far
        self._spraying = False
        self._table: tuple[NDArray, ...] | None = None

    def add(self, time: float, xy: ArrayLike, spraying: bool) -> None:
        """The valve is taken to stay as `spraying` says until the next pose.

        A pose that is not finite, or no newer than the last, is ignored.
        """
        x, y = np.asarray(xy, float).tolist()
        if not math.isfinite(time + x + y) or (self._times and time <= self._times[-1]):
            return
        sprayed = self._sprayed_by(time) if self._times else 0.0
        self._times.append(time)
        self._places.append(complex(x, y))
        self._sprayed.append(sprayed)
        self._spraying, self._table = spraying, None
        if len(self._times) > MAX_POSES:
            self.forget(self._times[MAX_POSES // 2])

    def forget(self, before: float) -> None:
        count = max(bisect.bisect(self._times, before) - 1, 0)
        del self._times[:count], self._places[:count], self._sprayed[:count]
        self._table = None

    def spraying_time(self, start: float, end: float) -> float:
        before, after = self._sprayed_at([start, end])
        return float(after - before)

    def was_spraying(self, time: float) -> bool:
        """Whether the valve had been open for half a period, so that a meter shows its flow."""
        span = self.cell.control.period / 2
        return self.spraying_time(time - span, time) > 0.99 * span

    def displacement(self, start: float, end: float) -> NDArray[np.float32]:
        """[1, 2] m."""
        before, after = self._positions([start, end])[:, None]
        return after - before

    def motion(self, time: float) -> tuple[NDArray, NDArray]:
        """The position and the velocity [1, 2] at `time`."""
        before, now = self._positions([time - VELOCITY_SPAN, time])[:, None]
        return now, (now - before) / VELOCITY_SPAN

    def strokes(self, start: float, end: float) -> Strokes:
        parts = math.ceil(POINTS_PER_PERIOD * (end - start) / self.cell.control.period)
        halves = 2 * min(max(parts, 1), MAX_POINTS)
        times = start + (end - start) / halves * np.arange(halves + 1)
        sprayed = self._sprayed_at(times[::2]) * self.cell.spray.placed_flow
        volumes = np.diff(sprayed) * self._pump.speeds(times[1::2])
        return Strokes(self._positions(times[1::2])[None], volumes[None].astype(np.float32))

    def _sprayed_by(self, time: float) -> float:
        return self._sprayed[-1] + (time - self._times[-1]) * self._spraying

    def _positions(self, times: list[float] | NDArray) -> NDArray[np.float32]:
        """[n] -> [n, 2]."""
        known, places, _ = self._columns()
        return np.interp(times, known, places).astype(np.complex64).view(np.float32).reshape(-1, 2)

    def _sprayed_at(self, times: list[float] | NDArray) -> NDArray:
        known, _, sprayed = self._columns()
        return np.interp(times, known, sprayed)

    def _columns(self) -> tuple[NDArray, ...]:
        """Times, places and seconds sprayed. Just past the last pose, the velocity is kept."""
        if self._table is None:
            last = self._times[-1]
            earlier = max(bisect.bisect(self._times, last - VELOCITY_SPAN) - 1, 0)
            span = max(last - self._times[earlier], VELOCITY_SPAN)
            velocity = (self._places[-1] - self._places[earlier]) / span
            soon = last + MAX_EXTRAPOLATION
            self._table = (
                np.array([*self._times, soon]),
                np.array([*self._places, self._places[-1] + velocity * MAX_EXTRAPOLATION]),
                np.array([*self._sprayed, self._sprayed_by(soon)]),
            )
        return self._table
