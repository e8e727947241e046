"""The speed, acceleration and fence limits that every commanded velocity passes through."""

import math

import numpy as np

from arepo_core.arrays import Vector, shorten
from arepo_core.workcell import Workcell

TICK = 0.02  # s between commands; 50 Hz is usual for Servo
REACTION = 2 * TICK  # s that a command may stay in force before the next one brakes
STANDOFF_LIMIT = 0.1  # share of the stand-off by which a spraying nozzle may be off it


class Limits:
    """Holds a velocity to the workcell's speed, acceleration and fence."""

    def __init__(self, cell: Workcell) -> None:
        self.max_speed = cell.nozzle.max_speed
        self.max_acceleration = cell.nozzle.max_acceleration
        self.low, self.high = np.array(cell.fence)

    def apply(self, wanted: Vector, previous: Vector, heading_for: Vector, dt: float) -> Vector:
        """The allowed velocity nearest to the wanted one.

        Args:
            wanted: [3] m/s. Anything that is not finite counts as a wish to stop.
            previous: [3] m/s, the last command.
            heading_for: [3] m, where the nozzle would come to rest if told to stop now.
            dt: s since the last command.
        """
        if not np.isfinite(wanted).all():
            wanted = np.zeros(3)
        lowest = np.append(-self._braking_speed(heading_for[:2] - self.low), -np.inf)
        highest = np.append(self._braking_speed(self.high - heading_for[:2]), np.inf)
        wanted = np.clip(shorten(wanted, self.max_speed), lowest, highest)

        # Braking for the fence has first call on the acceleration; the wish gets what is left.
        budget = self.max_acceleration * dt
        braking = shorten(np.clip(previous, lowest, highest) - previous, budget)
        braked = previous + braking
        return braked + shorten(wanted - braked, max(budget - math.hypot(*braking), 0.0))

    def beyond_fence(self, position: Vector) -> float:
        """How far outside the fence a position is, in m; 0 inside."""
        return math.dist(position[:2], np.clip(position[:2], self.low, self.high))

    def _braking_speed(self, room: Vector) -> Vector:
        """The v that solves v * REACTION + v^2 / 2a = room, for each axis."""
        deceleration = self.max_acceleration / math.sqrt(2)  # in a corner both axes brake
        slack = deceleration * REACTION
        return np.sqrt(slack**2 + 2 * deceleration * np.maximum(room, 0)) - slack
