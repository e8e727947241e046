"""A job whose caller moves the arm a period at a time, in the Supervisor's place."""

import math

import numpy as np
from numpy.typing import NDArray

from arepo_core.arm.odometry import SUBSTEPS, reckon_path
from arepo_core.arrays import Vector
from arepo_core.errors import InputError
from arepo_core.job.approach import Approach
from arepo_core.job.inspection import Verdict
from arepo_core.job.session import Session
from arepo_core.job.states import Outlook, State
from arepo_core.job.supervisor import DUST_NEVER_SETTLED, SETTLING_TIMEOUT
from arepo_core.policy.arbiter import Arbiter
from arepo_core.policy.networks import Networks
from arepo_core.safety.arm_watch import ArmWatch
from arepo_core.spray.valve import ValveLog
from arepo_core.steering.clocked import Belief
from arepo_core.workcell import Workcell

BEGAN = 1.0  # s on the made-up clock
INSTANT = 1e-6  # s
AT_FENCE = 1e-4  # m
POSE_INTERVAL = 0.2  # s at most; the Session takes a longer silence for lost messages
METER_PATIENCE = 2.7  # s
NEVER_SHUT = "the estimate has reached the target; with the valve open, nothing was inspected"


class CallerDrivenJob:
    """`velocity` [2] m/s and `valve` hold for the coming period. Positions are [2] in m."""

    belief: Belief

    def __init__(
        self,
        cell: Workcell,
        arbiter: Arbiter,
        networks: Networks | None,
        switches_valve: bool,
        scan: NDArray,
        position: Vector,
    ) -> None:
        if not switches_valve:
            cell = cell.changed(spray={"valve_delay": 0.0})
        self._cell, self._arbiter, self._networks = cell, arbiter, networks
        self._switches_valve = switches_valve
        self._session, self._arm = Session(cell, arbiter.method), ArmWatch(cell)
        self._valve = ValveLog(cell.spray.valve_delay)
        self._now = self._paused_at = BEGAN
        self._position, self._motion = position, np.zeros((1, 2))
        self.velocity, self.valve, self.verdict, self.reason = np.zeros(2), False, "", ""
        self._state = State.APPROACHING
        self._approach: Approach | None = self._new_approach(test=True) if switches_valve else None
        self._arm.restart(BEGAN)
        self._arm.observe(BEGAN, BEGAN, self._in_space(position))
        self._report(BEGAN, position)
        self._decide(scan)

    def step(self, frame: NDArray, position: Vector, flow: float) -> None:
        """Take in the period that has passed: its last frame, and its flow in m^3/s or NaN."""
        began, period, panel = self._now, self._cell.control.period, self._arbiter.panel
        command, start = self.velocity[None], self._position[None]
        gain = min(max(self._arm.response.gain, self._arm.speed), 1.0)
        path, self._motion = reckon_path(panel, start, self._motion, command * gain, position[None])
        # An arm may keep to the fence by itself, and is not slow for that.
        stop = np.where(command > 0, panel.highest, panel.lowest)
        crept = (position - start) / (period * gain)
        asked = np.where(abs(position - stop) < AT_FENCE, crept, command)
        self._arm.command(began + period, np.append(asked, 0.0), period)
        shares = np.linspace(0, SUBSTEPS, max(SUBSTEPS, math.ceil(period / POSE_INTERVAL)) + 1)[1:]
        xs, ys = (np.interp(shares, range(SUBSTEPS + 1), axis) for axis in path[0].T)
        for share, *xy in zip(shares.tolist(), xs, ys, strict=True):
            self._now = began + period * share / SUBSTEPS
            self._report(self._now, np.array(xy))
        self._position = position
        self._arm.observe(self._now, self._now, self._in_space(position))
        self._session.hear_frame(self._now, self._now, frame)
        self._session.hear_flow(self._now, flow)
        self._decide()

    def _decide(self, scan: NDArray | None = None) -> None:
        now, session = self._now, self._session
        session.prepare(now, scan)
        belief, outlook = session.update(now)
        if belief is None and scan is not None:
            raise InputError(outlook.problem)
        self.belief = belief = belief or self.belief
        decision = self._arbiter.consult(self._networks, belief.features, belief.course)
        self.weights = decision.weights
        session.hear_decision(now, decision.advance, decision.velocity.astype(float))
        if self._state is not State.FAULT:
            self._proceed(outlook)
        spraying = self._state is State.SPRAYING
        self.valve = spraying and not (outlook.done or (outlook.blind and self._switches_valve))
        self._valve.note(now, self.valve)
        if spraying:
            self.velocity = decision.velocity.astype(float)
            if self._switches_valve and not self._valve.flowing(
                now + self._cell.control.period / 2
            ):
                self.velocity *= 0  # nothing lands yet, or any more
        elif self._approach:
            rest = self._resting_point()
            self.velocity = self._approach.velocity(outlook.entry, rest, self._arm.response.gain)[
                :2
            ]
        else:
            self.velocity = np.zeros(2)
        self._report(now + INSTANT, self._position)

    def _proceed(self, outlook: Outlook) -> None:
        self.reason = outlook.notice
        if outlook.done and not self._switches_valve:
            # It steers on, since a caller who sprays on would otherwise build a mound.
            self._state, self.verdict, self.reason = State.SPRAYING, Verdict.UNVERIFIED, NEVER_SHUT
        elif fault := outlook.fault or outlook.problem or self._meter_fault() or self._arm_fault():
            self._state, self.verdict, self.reason, self._approach = (
                State.FAULT,
                "fault",
                fault,
                None,
            )
        elif outlook.verdict:
            self._state, self._approach = State.DONE, None
            self.verdict, self.reason = outlook.verdict, outlook.finding
        elif self._switches_valve:
            self._switch(outlook)
        else:
            self._state = State.SPRAYING

    def _meter_fault(self) -> str:
        """The graph would shut the valve and look. With an open valve, the dust stays."""
        meter = self._session.meter
        if self._switches_valve or not meter.in_doubt or meter.odd_for < METER_PATIENCE:
            return ""
        return (
            f"the meter reads {meter.reading:.2f} times spray.flow, and dust keeps the camera from "
            "checking it; look at the pump, the hose and the meter"
        )

    def _switch(self, outlook: Outlook) -> None:
        """The states that the valve's shutting allows."""
        now, approach = self._now, self._approach
        halting = (outlook.done or outlook.blind) and self._state is not State.INSPECTING
        if halting:
            if self._valve.drained(now) or not self._valve.delay:
                self._paused_at = self._paused_at if self._state is State.PAUSED else now
                self._state = State.INSPECTING if outlook.done else State.PAUSED
                self._approach = None
        elif self._state is State.INSPECTING:
            self._approach = self._new_approach() if outlook.blind else None
        elif self._state is State.PAUSED:
            self._arm.stall.restart(now)
            self._state, self._approach = State.APPROACHING, self._new_approach()
        elif approach and approach.arrived(outlook.entry, self._resting_point()):
            self._arm.stall.restart(now)
            if approach.tests:
                self._arm.adopt_speed(now)
                self._approach = self._new_approach()
            else:
                self._state, self._approach = State.SPRAYING, None

    def _arm_fault(self) -> str:
        now, arm, spraying = self._now, self._arm, self._state is State.SPRAYING
        if self._state is State.PAUSED and now - self._paused_at > SETTLING_TIMEOUT:
            return DUST_NEVER_SETTLED
        if not (spraying or self._approach):
            arm.stall.restart(now)
            return ""
        late = self._approach.complaint(now) if self._approach else ""
        complaint = arm.complaint(now, spraying) or late
        return complaint or (arm.adopt_speed(now) if spraying and arm.has_slowed(now) else "")

    def _new_approach(self, test: bool = False) -> Approach:
        cell = self._cell
        return Approach(cell, self._now, self._arm.stall.step, cell.control.period, test)

    def _report(self, time: float, xy: Vector) -> None:
        flowing = self.valve or (self._state is State.SPRAYING and not self._switches_valve)
        self._session.hear_status(time, self._state, BEGAN, flowing, self._arm.speed)
        self._session.hear_pose(time, time, self._in_space(xy))

    def _resting_point(self) -> Vector:
        return self._in_space(self._position) + self._arm.response.run_on(0.0)

    def _in_space(self, xy: Vector) -> Vector:
        return np.array([xy[0], xy[1], self._cell.nozzle.standoff])
