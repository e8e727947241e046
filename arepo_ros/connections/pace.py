"""How fast a simulated clock may run: no faster than the graph can answer it."""

import math

from arepo_core.job.cadence import SLACK
from arepo_core.safety.limits import REACTION
from arepo_core.safety.watchdog import SILENCE

# The clock never quite stands. The controller would take that for a fault, and a node that has
# died would never time out.
CRAWL = 0.05  # of real time
CRAWL_INTERVAL = SILENCE / 5  # s of real time between its steps
ROUNDING = 1e-6  # s, of a stamp


class Pace:
    """Moves a clock on in steps, at up to `speed` times real time, and crawls while a node is late.

    Tell it the stamp of what each node sends. Until all have spoken, it keeps to real time.
    `now` and the stamps are s on this clock, and `steady` is s of real time.
    """

    def __init__(self, period: float, speed: float, now: float) -> None:
        self.now, self._period, self._speed = now, period, speed
        # Messages take most of the time, so a step is as long as a command may stay in force.
        self.step = period / max(round(period / REACTION), 1)
        self._stepped_to = now
        self._moved_at = -math.inf  # in real time
        self.commanded = self.mapped = self.believed = self.decided = -math.inf

    def due_in(self, steady: float) -> float:
        """s of real time until the clock moves, unless a node speaks first."""
        return max(self._moved_at + self._next()[1] - steady, 0.0)

    def advance(self, steady: float) -> None:
        """Call once it is due."""
        step, _ = self._next()
        self.now, self._moved_at = self.now + step, steady
        if step == self.step:
            self._stepped_to = self.now

    def _next(self) -> tuple[float, float]:
        """The next step, and the real time that it takes, in s."""
        if -math.inf in (self.commanded, self.mapped, self.decided):
            return self.step, self.step / min(self._speed, 1.0)
        answered = self.commanded > self._stepped_to - ROUNDING and self.believed <= self.decided
        # The camera may work on one frame while the next period passes.
        frame_due = self.mapped + 2 * self._period - self.step / 2
        belief_due = self.decided + (1 + SLACK) * self._period + self.step / 2
        if answered and self.now < min(frame_due, belief_due):
            return self.step, self.step / self._speed
        return CRAWL * CRAWL_INTERVAL, CRAWL_INTERVAL
