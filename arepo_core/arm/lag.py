"""What the measured poses say about the arm: whether it moves, how late and how fast."""

import math

import numpy as np

from arepo_core.arrays import Vector, length
from arepo_core.workcell import Workcell

LAG_STEP = 0.02  # s
LAGS = np.arange(0.005, 0.61, LAG_STEP)  # the candidates
ASSUMED_LAG = 12  # index into LAGS; it holds until the arm has shown its own
SAMPLE_INTERVAL = 0.05  # s; over less than this, a pose's noise outweighs its travel
MEMORY, RECENT_MEMORY = 5.0, 0.35  # s over which the evidence fades
SETTLED_AFTER = 4.0  # times the travel that gives a first estimate
LEAST_TRAVEL = 1e-4  # m in a sample; an arm at rest says nothing of its speed
LEG = 0.015  # m of travel over which its direction is taken
STEADY = 0.5  # the cosine of the angle between two lags' directions, at least
CRAWL = 0.4  # of the gain so far
CRAWL_SPEED = 0.07  # m/s commanded at least; below it a pose's noise could pass for a crawl
SWAY = 0.27  # the tangent of the angle to the commands that is let pass
STILL_AFTER = 0.25  # s
STALLED_AFTER = 1.0  # s; longer than any arm's delay in setting off
HALTED_AFTER = 0.5  # s, for an arm that was under way


class ArmLag:
    """Fits `velocity = gain * command, lagging by a first-order filter` to the measured poses.

    The fence needs it: an arm that lags 0.2 s runs on 16 cm from 0.8 m/s.
    """

    def __init__(self, cell: Workcell) -> None:
        self._first_evidence = 2 * cell.spray.sigma  # m of commanded travel
        self._time = 0.0
        self._velocities = np.zeros((len(LAGS), 3))  # of a model arm for each lag
        self._positions = np.zeros((len(LAGS), 3))
        self._best = ASSUMED_LAG
        self.forget()

    def forget(self, gain: float | None = None) -> None:
        """Measure anew. With a `gain` to go on from, the lag is kept too."""
        # Of late the gain has been `recent_gain` at most, and most likely `latest_gain`.
        self.gain = self.recent_gain = self.latest_gain = gain or 1.0
        self.astray = 0.0  # m travelled lately in directions that no lag explains
        self.crawled_for = self._crawl = 0.0  # s, and the gain in them
        self.angle = 0.0  # rad between the last such travel and its commands
        self._best = self._best if gain else ASSUMED_LAG
        self._travelled = 0.0
        self._sample: tuple[float, Vector, Vector] | None = None
        self._leg: tuple[Vector, Vector] | None = None
        # The first row has MEMORY, and the second RECENT_MEMORY.
        self._correlation, self._energy = np.zeros((2, 2, len(LAGS)))

    @property
    def settled(self) -> bool:
        """Whether the arm has moved enough to tell slowness from lag."""
        return self._travelled > SETTLED_AFTER * self._first_evidence

    @property
    def lag(self) -> float:
        """In seconds."""
        return float(LAGS[self._best])

    def command(self, now: float, velocity: Vector, dt: float) -> None:
        """`velocity` [3] m/s has been in force for the last `dt` seconds."""
        change = (velocity - self._velocities) * -np.expm1(-dt / LAGS)[:, None]
        self._positions += velocity * dt - LAGS[:, None] * change
        self._velocities += change
        self._time = now

    def observe(self, stamp: float, position: Vector) -> None:
        if self._sample and 0 <= stamp - self._sample[0] < SAMPLE_INTERVAL:
            return
        modelled = self._positions + self._velocities * (stamp - self._time)
        before, self._sample = self._sample, (stamp, position, modelled)
        if before is None or not self._velocities[-1].any():
            self._leg = position, modelled
            return
        self._follow_direction(position, modelled)
        expected = modelled - before[2]
        if (travel := math.hypot(*expected[self._best])) < LEAST_TRAVEL:
            return
        self._follow_crawl(expected, position - before[1], stamp - before[0])
        kept = np.exp(-abs(stamp - before[0]) / np.array([[MEMORY], [RECENT_MEMORY]]))
        # Commands that go to and fro move any real arm little, which is no sign of slowness.
        brisk, sluggish = expected[0], expected[ASSUMED_LAG]
        counts = np.array([[1.0], [float(math.dist(brisk, sluggish) < math.hypot(*sluggish) / 2)]])
        kept = kept**counts
        self._correlation = kept * self._correlation + counts * (expected @ (position - before[1]))
        self._energy = kept * self._energy + counts * (expected**2).sum(1) + 1e-12
        self._travelled += travel
        if self._travelled > self._first_evidence:
            self._best = int(np.argmax(self._correlation[0] ** 2 / self._energy[0]))
            gains = self._correlation / self._energy
            self.gain = float(gains[0, self._best])
            self.recent_gain = float(gains[1].max()) if self._energy[1, 0] > 1e-9 else self.gain
            self.latest_gain = min(float(gains[1, self._best]), self.recent_gain)
            if self.crawled_for:
                self.latest_gain = self.recent_gain = min(self.recent_gain, self._crawl)

    def _follow_crawl(self, expected: Vector, moved: Vector, duration: float) -> None:
        """A nozzle that all but stops builds a mound faster than any average could tell."""
        ways = length(expected)[:, 0]
        if ways.min() > ways[0] / 2 and ways[0] > CRAWL_SPEED * duration:
            self._crawl = math.hypot(*moved) / ways.min()  # however late, it should be under way
            self.crawled_for = (self.crawled_for + duration) * (self._crawl < CRAWL * self.gain)
        else:
            self.crawled_for = 0.0

    def _follow_direction(self, position: Vector, modelled: Vector) -> None:
        assert self._leg is not None
        moved, expected = position - self._leg[0], modelled - self._leg[1]
        if (distance := math.hypot(*moved)) < LEG:
            return
        self._leg = position, modelled
        directions = expected / length(expected)
        if directions[0] @ directions[ASSUMED_LAG] < STEADY and self._travelled:
            return  # no model is exact in a sharp turn
        cosine = float((directions @ moved).max() / distance)
        angle = math.acos(min(max(cosine, -1.0), 1.0))
        off = math.sin(min(angle, math.pi / 2)) - SWAY * max(cosine, 0.0)
        self.astray = max(self.astray + distance * (off if off > 0 else -SWAY), 0.0)
        self.angle = angle if off > 0 else self.angle

    def run_on(self, pose_age: float) -> Vector:
        """[3] m that the arm would still travel beyond a pose of this age, if told to stop now."""
        longest = self.lag + LAG_STEP
        return max(self.gain, 1.0) * self._velocities[self._best] * (longest + pose_age)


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
