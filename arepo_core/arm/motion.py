"""What each measured pose says about the arm: how fast it is, how late, and which way it goes."""

import math

import numpy as np

from arepo_core.arm.lag_fit import LAG_STEP, LAGS, best_lag, evidence, follow, gains
from arepo_core.arrays import Vector, length
from arepo_core.workcell import Workcell

ASSUMED_LAG = 12  # index into LAGS; it holds until the arm has shown its own
SAMPLE_INTERVAL = 0.05  # s; over less than this, a pose's noise outweighs its travel
MEMORY, RECENT_MEMORY = 5.0, 0.35  # s over which the evidence fades
SETTLED_AFTER = 4.0  # times the travel that gives a first estimate
LEAST_TRAVEL = 1e-4  # m in a sample; an arm at rest says nothing of its speed
NO_TRAVEL = np.array([[0], [1e-12]])  # keeps the fit from dividing by zero
LEG = 0.015  # m of travel over which its direction is taken
STEADY = 0.5  # the cosine of the angle between two lags' directions, at least
CRAWL = 0.4  # of the gain so far
CRAWL_SPEED = 0.07  # m/s commanded at least; below it a pose's noise could pass for a crawl
SWAY = 0.27  # the tangent of the angle to the commands that is let pass


class ArmMotion:
    """Measures the arm against its commands, for the checks that guard it.

    The fence needs the lag: an arm that lags 0.2 s runs on 16 cm from 0.8 m/s.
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
        self._sums, self._recent_sums = np.zeros((2, 2, len(LAGS)))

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
        self._velocities, travel = follow(LAGS, self._velocities, velocity, dt)
        self._positions += travel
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
        age, news = abs(stamp - before[0]), evidence(expected, position - before[1]) + NO_TRAVEL
        self._sums = math.exp(-age / MEMORY) * self._sums + news
        # Commands that go to and fro move any real arm little, which is no sign of slowness.
        brisk, sluggish = expected[0], expected[ASSUMED_LAG]
        if math.dist(brisk, sluggish) < math.hypot(*sluggish) / 2:
            self._recent_sums = math.exp(-age / RECENT_MEMORY) * self._recent_sums + news
        self._travelled += travel
        if self._travelled > self._first_evidence:
            self._best = int(best_lag(self._sums).argmax())
            self.gain = self.recent_gain = self.latest_gain = float(gains(self._sums)[self._best])
            if self._recent_sums[1, 0] > 1e-9:
                recent = gains(self._recent_sums)
                self.recent_gain, self.latest_gain = float(recent.max()), float(recent[self._best])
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
