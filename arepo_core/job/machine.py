"""The states of a job and the steps between them, for the graph and for `Controller` alike."""

import math

import numpy as np

from arepo_core.arrays import Vector
from arepo_core.job.approach import Approach
from arepo_core.job.states import Outlook, State
from arepo_core.safety.arm_watch import ArmWatch
from arepo_core.safety.timeouts import POSE_TIMEOUT
from arepo_core.spray.valve import ValveLog
from arepo_core.workcell import Workcell

SETTLING_TIMEOUT = 60.0  # s; after a longer pause, nobody expects the arm to set off by itself
INSPECTION_TIMEOUT = 90.0  # s; the estimator gives its verdict well within it
INSPECTING = "the valve is shut; looking at the finished layer"


class JobMachine:
    """Acts on the session's outlook and on how the arm moves. Times are in seconds.

    `tick` is the time between two commands to the arm. Whoever sends those extends this class.
    """

    def __init__(self, cell: Workcell, tick: float, dry_run: bool = False) -> None:
        self.cell, self.dry_run, self._tick = cell, dry_run, tick
        self.state, self.reason, self.outlook = State.IDLE, "starting", Outlook()
        self.started = 0.0
        self.cancelled = False  # the job was given up, and no other has been started since
        self.arm = ArmWatch(cell)
        self._approach: Approach | None = None  # while the nozzle travels with the valve shut
        self._valve = ValveLog(cell.spray.valve_delay)
        self._settling_since: float | None = None
        self._slowing = False  # the arm has slowed, and the valve shuts for a new plan
        self._tested = False  # the arm has made its test move since `start`
        self._proven = False  # and has sprayed since
        self._planning_since = 0.0
        self._entered_at = 0.0  # when the approach or the inspection began
        self._position, self._position_stamp = np.zeros(3), 0.0

    @property
    def active(self) -> bool:
        """Whether the arm may move without another `start`."""
        moving = self.state in (State.APPROACHING, State.SPRAYING, State.INSPECTING)
        return moving or self._settling_since is not None

    @property
    def flow_command(self) -> float:
        """What the pump is told, in m^3/s. In a job it gets up to speed with the valve shut."""
        spray = self.cell.spray
        share = float(np.clip(self.outlook.pump, spray.lowest_share, 1.0))
        return spray.flow * share * (self.active and not self.dry_run)

    def abort(self, reason: str) -> None:
        """End a running job with a fault, if there is a reason."""
        if self.active and reason:
            self._enter(State.FAULT, reason)

    def _begin(self, now: float) -> None:
        self.started, self.cancelled = now, False
        self.arm.restart(now)
        self._enter(State.APPROACHING, "")
        self._tested = self._proven = False
        self._travel(now, "")

    def _hear_outlook(self, now: float, outlook: Outlook) -> None:
        was_planning = self._planning
        if not self.outlook.planning:
            self._planning_since = now
        if self.state is not State.DONE or (outlook.verdict and self._answers_start(outlook)):
            self.outlook = outlook
        if self._answers_start(outlook) and outlook.fault and not self.cancelled:
            self._enter(State.FAULT, outlook.fault)  # in any state, since a valve may leak
        elif self.state is State.DONE and not self.dry_run:
            self.reason = self.outlook.finding
        elif self.active and not self._planning:
            if was_planning:
                self.arm.stall.restart(now)
                if self._approach:
                    self._approach.wait(now)
            self._proceed(now)

    def _advance(self, now: float, may_open: bool = True) -> bool:
        """Look for faults and for the end of spraying. Returns whether the valve is to be open."""
        if self.active and (fault := self._fault(now)):
            self._enter(State.FAULT, fault)
        self._slowing |= self.state is State.SPRAYING and self.arm.has_slowed(now)
        outlook = self.outlook
        ending = not self._planning and (outlook.done or outlook.blind)
        shut = ending or self._slowing or outlook.waiting
        valve_open = self.state is State.SPRAYING and may_open and not shut
        valve_open &= self._valve.told_open or self._valve_has_rested(now)
        self._valve.note(now, valve_open)
        # The nozzle travels on until the last material has landed, or it would leave a mound.
        if self.active and self._valve.drained(now):
            if ending:
                self._wind_down(now)
            elif self._slowing:
                self._travel(now, "the arm has slowed down; planning for its speed")
                self.abort(self.arm.adopt_speed(now))
            elif outlook.waiting and self.state is State.SPRAYING:
                self._travel(now, "")
        return valve_open

    def _enter(self, state: State, reason: str) -> None:
        self.state, self.reason, self._settling_since, self._approach = state, reason, None, None
        self._slowing = False

    def _travel(self, now: float, reason: str) -> None:
        state = State.INSPECTING if self.state is State.INSPECTING else State.APPROACHING
        self._entered_at = self._entered_at if state is State.INSPECTING else now
        self._enter(state, reason)
        test = state is State.APPROACHING and not self._tested
        self._approach = Approach(
            self.cell, now, self.arm.stall.step, self._tick, test, self._proven
        )

    def _proceed(self, now: float) -> None:
        """Act on a fresh decision. Beginning on one, not between two, gives it its whole period."""
        outlook, approach = self.outlook, self._approach
        positions = self._position, self._resting_point(now)
        arrived = approach is not None and approach.arrived(outlook.entry, *positions)
        if self.state is State.INSPECTING and not outlook.done:
            self._enter(State.APPROACHING, "")
            self.arm.stall.restart(now)
            self._travel(now, "")
        elif self.state is State.INSPECTING:
            away = math.dist(self._position[:2], outlook.entry) > self.cell.spray.sigma
            if outlook.verdict:
                self._enter(State.DONE, outlook.finding)
            elif arrived or not outlook.blind:
                self._enter(State.INSPECTING, INSPECTING)
            elif approach is None and away:
                self.arm.stall.restart(now)
                self._travel(now, "moving the arm out of the camera's way")
        elif outlook.done or outlook.blind:
            return
        elif self.state is State.PAUSED:
            self.arm.stall.restart(now)
            self._travel(now, "the dust has settled")
        elif approach and arrived and approach.tests:
            self._tested = True
            self._travel(now, self.reason)
            self.abort(self.arm.adopt_speed(now))
        elif arrived and (outlook.waiting or not self._valve_has_rested(now)):
            self.arm.stall.restart(now)  # it only answers the noise in its poses
        elif arrived:
            self._proven = True
            self.arm.stall.restart(now)
            self._enter(State.SPRAYING, "dry run: the valve stays shut" if self.dry_run else "")

    def _valve_has_rested(self, now: float) -> bool:
        return now - self._valve.switched_at >= self.cell.spray.valve_interval - 1e-3

    def _wind_down(self, now: float) -> None:
        if self.outlook.done and self.dry_run:
            self._enter(State.DONE, "the dry run is over")
        elif self.outlook.done and self.state is not State.INSPECTING:
            self._enter(State.INSPECTING, INSPECTING)
            self._entered_at = now
        elif not self.outlook.done and self._settling_since is None:
            self._enter(State.PAUSED, "letting the dust settle; the job will carry on by itself")
            self._settling_since = now

    @property
    def _steering(self) -> bool:
        return (self.state is State.SPRAYING or self._approach is not None) and not self._planning

    def _answers_start(self, outlook: Outlook) -> bool:
        return abs(outlook.started - self.started) < 1e-3

    @property
    def _planning(self) -> bool:
        outlook = self.outlook
        stale = not self._answers_start(outlook) or outlook.arm_speed != self.arm.speed
        return stale or outlook.planning

    def _fault(self, now: float) -> str:
        if self._planning:
            return ""
        if self._settling_since is not None and now - self._settling_since > SETTLING_TIMEOUT:
            return f"the camera still sees too little after {SETTLING_TIMEOUT:g} s"
        if self.state is State.INSPECTING and now - self._entered_at > INSPECTION_TIMEOUT:
            return f"no verdict after {INSPECTION_TIMEOUT:g} s"
        if not self._steering:
            return ""
        late = self._approach.complaint(now) if self._approach else ""
        return self.arm.complaint(now, self.state is State.SPRAYING) or late

    def _resting_point(self, now: float) -> Vector:
        age = float(np.clip(now - self._position_stamp, 0, POSE_TIMEOUT))
        return self._position + self.arm.response.run_on(age)
