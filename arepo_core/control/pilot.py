"""A batch of jobs that advance one period at a time, as in training and evaluation."""

from arepo_core.arrays import Array, ramp
from arepo_core.control.course import ACTIONS
from arepo_core.control.odometry import reckon_path, strokes_along
from arepo_core.control.tracker import Tracker
from arepo_core.ensemble import consult, vote
from arepo_core.networks import Networks


class Pilot:
    """Call `steer` or `decide`, let the nozzles move for a period, then call `observe`."""

    def __init__(self, tracker: Tracker, position: Array) -> None:
        self.tracker, self.command = tracker, 0 * position
        self._assess(position, 0 * position)

    def restart(self, where: Array, scan: Array, variance: Array, position: Array) -> None:
        self.tracker.restart(where, scan, variance)
        self._assess(position, self.now.velocity * ~where[:, None])

    def features(self) -> Array:
        return self.tracker.view.features(self.now, self.course)

    def steer(self, action: Array) -> Array:
        """The velocity [jobs, 2] for `action` [jobs, ACTIONS]."""
        self.command, advance = self.course.steer(self.tracker.panel, action)
        self.tracker.follow(advance)
        return self.command

    def decide(self, networks: Networks | None) -> tuple[Array, Array]:
        """The velocity [jobs, 2] that the agents agree on, and their weights [agents, jobs]."""
        if networks is None:
            no_action = 0 * self.command[:, :1] * ramp(self.command, ACTIONS)
            return self.steer(no_action), no_action.mT[:0]
        opinions = consult(networks, self.features()[None])
        action, weights = vote(opinions.mean, opinions.gap, networks.method)
        return self.steer(action), weights

    def observe(self, position: Array, frame: Array, metered_flow: Array) -> Array:
        """Take in the period's measurements. Returns what `Tracker.absorb` does."""
        tracker, start = self.tracker, self.position
        path, velocity = reckon_path(
            tracker.panel, start, self.now.velocity, self.command, position
        )
        tracker.arm.learn(self.command, (position - start) / tracker.cell.control.period)
        modes = tracker.absorb(strokes_along(tracker.panel, path), frame, metered_flow)
        self._assess(position, velocity)
        return modes

    def _assess(self, position: Array, velocity: Array) -> None:
        self.position = position
        self.now = self.tracker.situation(position, velocity)
        self.course = self.tracker.course(self.now)
