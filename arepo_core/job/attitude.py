"""Keeping the nozzle pointed as it was at `start`. An arm that follows twists drifts otherwise."""

import math

import numpy as np

from arepo_core.arrays import shorten
from arepo_core.job.limits import Vector
from arepo_core.rotations import Matrix, to_vector

GAIN = 2.0  # 1/s
MAX_TURN = 0.2  # rad/s


class AttitudeHold:
    """Attitudes are in work_surface. An arm that reports none is neither turned nor checked."""

    def __init__(self, max_tilt: float) -> None:
        self.measured: Matrix | None = None
        self._held: Matrix | None = None
        self._max_tilt = max_tilt

    def hold(self) -> None:
        self._held = self.measured

    def correction(self) -> Vector:
        """The angular velocity [3] rad/s that turns the nozzle back."""
        return shorten(GAIN * self._error(), MAX_TURN)

    def complaint(self) -> str:
        tilt = math.hypot(*self._error())
        if tilt <= self._max_tilt:
            return ""
        return f"the nozzle has turned {tilt:.2f} rad from its attitude at start"

    def _error(self) -> Vector:
        if self._held is None or self.measured is None:
            return np.zeros(3)
        return to_vector(self._held @ self.measured.T)
