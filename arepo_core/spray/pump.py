"""How fast the pump runs, given what it was told."""

from collections import deque

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arepo_core.workcell import Spray

USUAL_LAG = 1.0  # s, until the pump has shown its own
MEMORY = 30.0  # s after which no pump is still answering a command


class PumpLog:
    """Remembers the pump's commands. It follows each with the time constant `lag`, in s.

    Speeds are shares of `spray.flow`, and times are in seconds.
    """

    def __init__(self, spray: Spray) -> None:
        self.lag, self._spray = USUAL_LAG, spray
        self._told: float | None = None
        self._changes: deque[tuple[float, float]] = deque()  # when, and by how much
        self._table = np.zeros((2, 0))

    def note(self, time: float, flow: float) -> None:
        """`flow` is the command in m^3/s. Between jobs it is 0, and the pump idles."""
        if not flow > 0 and self._told is None:
            return
        told = min(max(flow / self._spray.flow, self._spray.lowest_share), 1.0)
        if self._told is not None and abs(told - self._told) > 1e-6:
            self._changes.append((time, told - self._told))
            while not 0 <= time - self._changes[0][0] < MEMORY:
                self._changes.popleft()
            self._table = np.array(self._changes).T
        self._told = told

    def speeds(self, times: ArrayLike) -> NDArray:
        """[n] -> [n]."""
        ages = self._ages(times)
        return (self._told or 1.0) - np.exp(-ages) @ self._table[1]

    def lagging(self, times: ArrayLike) -> float:
        """By what share the speed at `times` would grow, for each share by which the lag did."""
        ages = self._ages(times)
        share = -(ages * np.exp(-ages) @ self._table[1]).sum() / self.speeds(times).sum()
        return float(share)

    def _ages(self, times: ArrayLike) -> NDArray:
        """[n, changes] in lags."""
        return np.subtract.outer(times, self._table[0]).clip(min=0.0) / self.lag
