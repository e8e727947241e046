"""Whether the nozzle is moving at all."""

import math

import numpy as np

from arepo_core.arrays import Vector
from arepo_core.workcell import Workcell

STILL_AFTER = 0.25  # s; about a control period
STALLED_AFTER = 1.0  # s; longer than any arm's delay in setting off
HALTED_AFTER = 0.5  # s, for an arm that was under way


class StallDetector:
    """Tells a nozzle that travels from one that would build a mound."""

    def __init__(self, cell: Workcell) -> None:
        spray = cell.spray
        fill_time = 2 * math.pi * spray.sigma**2 * cell.surface.target_thickness / spray.flow
        crawl = 0.5 * spray.sigma / fill_time  # m/s; one pass at this speed lays five targets
        self.step = float(np.clip(crawl * STILL_AFTER, 0.001, max(0.001, 0.1 * spray.sigma)))  # m
        self._patience = max(STILL_AFTER, self.step / crawl)
        self.creep = 3 * self.step / self._patience  # m/s; slow, but surely seen as moving
        self._anchor: Vector | None = None
        self._moved = -math.inf
        self._since = 0.0
        self._asked = 0.0  # m commanded since the nozzle last moved
        self._halted = False  # it lost its way while the commands went on

    def restart(self, now: float) -> None:
        """Count the nozzle as still until it is seen to move again."""
        self._anchor, self._moved, self._since, self._asked = None, -math.inf, now, 0.0
        self._halted = False

    def command(self, now: float, velocity: Vector, dt: float) -> None:
        self._asked += math.hypot(*velocity) * dt
        if self.moving(now):
            self._halted = self._asked > 5 * self.step

    def observe(self, now: float, position: Vector) -> None:
        if self._anchor is None:
            self._anchor = position
        elif math.dist(position, self._anchor) > self.step:
            self._anchor, self._moved, self._since, self._asked = position, now, now, 0.0

    def moving(self, now: float) -> bool:
        return now - self._moved <= self._patience

    def stalled(self, now: float) -> bool:
        """Told to move, and it does not."""
        allowed = HALTED_AFTER if self._halted else STALLED_AFTER
        return now - self._since > allowed and self._asked > 5 * self.step

    def parked(self, now: float) -> bool:
        """Still for so long, for whatever cause, that the job is going nowhere."""
        return now - self._since > 30 * self._patience
