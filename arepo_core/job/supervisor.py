"""The job's state machine, which alone decides whether the arm moves and the valve opens."""

import math
from dataclasses import dataclass, field

import numpy as np

from arepo_core.arrays import Vector, shorten
from arepo_core.geometry.rotations import Matrix
from arepo_core.job.approach import Approach, towards
from arepo_core.job.inspection import Verdict
from arepo_core.job.states import Outlook, State
from arepo_core.safety.arm_watch import ArmWatch
from arepo_core.safety.attitude import AttitudeHold, aim_complaint
from arepo_core.safety.limits import REACTION, TICK, Limits
from arepo_core.safety.timeouts import StreamTimeout
from arepo_core.spray.valve import ValveLog
from arepo_core.workcell import Workcell

# Each leaves room for a tick and a hop within its promise: 0.3 s, 2 s and three periods.
POSE_TIMEOUT = 0.23  # s
CAMERA_TIMEOUT = 1.9  # s
DECISION_TIMEOUT = 2.7  # periods

PLANNING_TIMEOUT = 60.0  # s from `start` to the first decision; the arm stands still meanwhile
SETTLING_TIMEOUT = 60.0  # s; after a longer pause, nobody expects the arm to set off by itself
SLOWED_TIMEOUT = 1.0  # s that the arm's driver may hold back a spraying nozzle
INSPECTION_TIMEOUT = 90.0  # s; the estimator gives its verdict well within it

DUST_NEVER_SETTLED = f"the camera still sees too little after {SETTLING_TIMEOUT:g} s"
INSPECTING = "the valve is shut; looking at the finished layer"


@dataclass(frozen=True)
class ArmCommand:
    velocity: Vector  # [3] m/s in work_surface
    valve_open: bool
    turn: Vector = field(default_factory=lambda: np.zeros(3))  # [3] rad/s in work_surface


class Supervisor:
    """Feed it poses, frames and decisions, and ask it for a command every TICK seconds.

    In a dry run it goes through the same states, but never opens the valve.
    """

    def __init__(self, cell: Workcell, dry_run: bool = False) -> None:
        self.cell = cell
        self.dry_run = dry_run
        self.interlock = ""  # any further reason why no job may run
        self.slowed = ""  # why the arm's driver is holding the arm back
        self.state = State.IDLE
        self.reason = "starting"
        self.started = 0.0
        self.cancelled = False  # the job was given up, and no other has been started since
        self.outlook = Outlook()
        self.pose = StreamTimeout("nozzle pose", POSE_TIMEOUT)
        self.camera = StreamTimeout("heightmap from the camera", CAMERA_TIMEOUT, from_stamp=True)
        self.decisions = StreamTimeout(
            "decision", DECISION_TIMEOUT * cell.control.period, from_stamp=True
        )
        self.arm = ArmWatch(cell)
        self._limits = Limits(cell)
        self._approach: Approach | None = None  # while the nozzle travels with the valve shut
        self._objection = ""
        self._entered_at = 0.0
        self._valve = ValveLog(cell.spray.valve_delay)
        self._attitude = AttitudeHold(cell)
        self._settling_since: float | None = None
        self._unhindered_at = 0.0
        self._position = np.zeros(3)
        self._position_stamp = 0.0
        self._decided = np.zeros(2)
        self._velocity = np.zeros(3)
        self._commanded_at = -math.inf

    @property
    def active(self) -> bool:
        """Whether the arm may move without another `start`."""
        moving = self.state in (State.APPROACHING, State.SPRAYING, State.INSPECTING)
        return moving or self._settling_since is not None

    @property
    def verdict(self) -> str:
        """Empty unless the state is done."""
        if self.state is not State.DONE:
            return ""
        return Verdict.UNVERIFIED if self.dry_run else self.outlook.verdict

    def hear_pose(
        self, now: float, stamp: float, position: Vector, attitude: Matrix | None = None
    ) -> None:
        """The nozzle's `position` [3] m and, if the arm reports it, `attitude` in work_surface."""
        if not np.isfinite(position).all():
            self.pose.refuse("its position is not finite")
        elif self.pose.feed(now, stamp):
            self._position, self._position_stamp = position, stamp
            self._attitude.measured = attitude
            if self.active:
                self.arm.observe(now, stamp, position)

    def hear_decision(self, now: float, stamp: float, velocity: Vector, outlook: Outlook) -> None:
        """`velocity` is [2] m/s, decided from the belief of time `stamp`."""
        self._objection = outlook.objection
        if outlook.problem:
            self.decisions.refuse(outlook.problem)
            if self.state is State.APPROACHING and self._answers_start(outlook):
                self.outlook = outlook
            return
        if not np.isfinite([*velocity, *outlook.entry]).all():
            self.decisions.refuse("it is not finite")
            self._decided = np.zeros(2)
            return
        if not self.decisions.feed(now, stamp):
            return
        was_planning = self._planning
        if self.state is not State.DONE or (outlook.verdict and self._answers_start(outlook)):
            self.outlook, self._decided = outlook, velocity
        if self._answers_start(outlook) and outlook.fault and not self.cancelled:
            self._enter(State.FAULT, outlook.fault)  # in any state, since a valve may leak
        elif self.state is State.DONE and not self.dry_run:
            self.reason = self.outlook.finding
        elif self.active and not self._planning:
            if was_planning:
                self.arm.stall.restart(now)
            self._proceed(now)

    def start(self, now: float) -> tuple[bool, str]:
        """Begin a job, or carry on after a stop or fault. Returns whether it did, and why."""
        if self.active:
            return False, f"already {self.state}" + (f": {self.reason}" if self.reason else "")
        if complaint := self._refusal(now):
            return False, complaint
        self.started, self.cancelled = now, False
        self.arm.restart(now)
        self._attitude.hold()
        self._travel(now, "", test=True)
        return True, "started"

    def stop(self) -> str:
        """Shut the valve and stop the arm. Returns what came of it."""
        self._velocity = np.zeros(3)
        if not self.active:
            return f"nothing to stop: {self.state}"
        self._enter(State.PAUSED, "stopped on request")
        return "stopped"

    def cancel(self) -> str:
        """Stop, and give the job up, so that the next `start` begins a new one."""
        self.stop()
        self.cancelled, self._objection = True, ""
        if self.state is not State.DONE:
            self._enter(State.IDLE, "cancelled")
        return "cancelled"

    def abort(self, reason: str) -> None:
        """End a running job with a fault, if there is a reason."""
        if self.active and reason:
            self._enter(State.FAULT, reason)

    def command(self, now: float) -> ArmCommand:
        if now < self._commanded_at:
            self._valve = ValveLog(self.cell.spray.valve_delay)
            self.abort("the clock jumped back")
        dt = float(np.clip(now - self._commanded_at, 0, REACTION + TICK))
        self._commanded_at = now
        self.arm.command(now, self._velocity, dt)
        if not self.slowed or self.state is not State.SPRAYING:
            self._unhindered_at = now

        if self.state in (State.IDLE, State.READY):
            complaint = self._refusal(now)
            self._enter(State.IDLE if complaint else State.READY, complaint)
        elif self.active and (fault := self._fault(now)):
            self._enter(State.FAULT, fault)
        elif self.state is State.SPRAYING and self.arm.has_slowed(now):
            self._travel(now, "the arm has slowed down; planning for its speed")
            self.abort(self.arm.adopt_speed(now))

        ending = not self._planning and (self.outlook.done or self.outlook.blind)
        spraying = self.state is State.SPRAYING and not ending
        valve_open = spraying and self.arm.stall.moving(now) and not self.slowed
        self._valve.note(now, valve_open)
        # The nozzle travels on until the last material has landed, or it would leave a mound.
        if self.active and ending and self._valve.drained(now):
            self._wind_down(now)

        if self.active or self.state is State.DONE:
            rest = self._resting_point(now)
            self._velocity = self._limits.apply(self._wanted(now, rest), self._velocity, rest, dt)
        else:
            self._velocity = np.zeros(3)
        turn = self._attitude.correction() if self._steering else np.zeros(3)
        return ArmCommand(self._velocity, valve_open and not self.dry_run, turn)

    def _enter(self, state: State, reason: str) -> None:
        if state is not self.state:
            self._entered_at = self._commanded_at
        self.state, self.reason, self._settling_since, self._approach = state, reason, None, None

    def _travel(self, now: float, reason: str, test: bool = False) -> None:
        state = State.INSPECTING if self.state is State.INSPECTING else State.APPROACHING
        self._entered_at = self._entered_at if state is State.INSPECTING else now
        self._enter(state, reason)
        self._approach = Approach(self.cell, now, self.arm.stall.step, TICK, test)

    def _proceed(self, now: float) -> None:
        """Act on a fresh decision. Beginning on one, not between two, gives it its whole period."""
        outlook, approach = self.outlook, self._approach
        positions = self._position, self._resting_point(now)
        arrived = approach is not None and approach.arrived(outlook.entry, *positions)
        if self.state is State.INSPECTING:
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
            self._travel(now, self.reason)
            self.abort(self.arm.adopt_speed(now))
        elif arrived:
            self.arm.stall.restart(now)
            self._enter(State.SPRAYING, "dry run: the valve stays shut" if self.dry_run else "")

    def _wind_down(self, now: float) -> None:
        if self.outlook.done and self.dry_run:
            self._enter(State.DONE, "the dry run is over")
        elif self.outlook.done and self.state is not State.INSPECTING:
            self._enter(State.INSPECTING, INSPECTING)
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
        return not self._answers_start(self.outlook) or self.outlook.arm_speed != self.arm.speed

    def _refusal(self, now: float) -> str:
        """Why no job may start."""
        sensors = self.pose.complaint(now) or self.camera.complaint(now)
        if not sensors and (z := self._position[2]) <= 0:
            # The approach would take it through the surface.
            return f"the nozzle is {-z:.2f} m behind the surface; z of work_surface must face it"
        site = aim_complaint(self.cell, self._attitude.measured) or self._objection
        return sensors or site or self.decisions.complaint(now) or self.interlock

    def _fault(self, now: float) -> str:
        if self.interlock:
            return self.interlock
        # Without a camera an inspection still ends, as unverified.
        camera = "" if self.state is State.INSPECTING else self.camera.complaint(now)
        if sensors := self.pose.complaint(now) or camera:
            return sensors
        waited = now - self._entered_at
        if self._planning:
            if self.state is not State.APPROACHING:
                return "the estimator has lost the job"
            if self._answers_start(self.outlook) and self.outlook.problem:
                return self.outlook.problem
            return f"no plan after {PLANNING_TIMEOUT:g} s" if waited > PLANNING_TIMEOUT else ""
        if silence := self.outlook.problem or self.decisions.complaint(now):
            return silence
        if self._settling_since is not None and now - self._settling_since > SETTLING_TIMEOUT:
            return DUST_NEVER_SETTLED
        if self.state is State.INSPECTING and waited > INSPECTION_TIMEOUT:
            return f"no verdict after {INSPECTION_TIMEOUT:g} s"
        return self._arm_fault(now) if self._steering else ""

    def _arm_fault(self, now: float) -> str:
        if now - self._unhindered_at > SLOWED_TIMEOUT:
            return self.slowed
        late = self._approach.complaint(now) if self._approach else ""
        spraying = self.state is State.SPRAYING
        return self._attitude.complaint() or self.arm.complaint(now, spraying) or late

    def _resting_point(self, now: float) -> Vector:
        age = float(np.clip(now - self._position_stamp, 0, POSE_TIMEOUT))
        return self._position + self.arm.response.run_on(age)

    def _wanted(self, now: float, rest: Vector) -> Vector:
        if not self._steering:
            return np.zeros(3)
        if self._approach:
            return self._approach.velocity(self.outlook.entry, rest, self.arm.response.gain)
        nozzle = self.cell.nozzle
        velocity = towards(self.cell, np.array([0.0, 0.0, nozzle.standoff - rest[2]]))
        # While the material is on its way, travel would leave the start of the path bare.
        waiting = self._valve.delay > 0 and not self._valve.flowing(now)
        creep = self.arm.stall.creep / self.arm.speed
        velocity[:2] = shorten(self._decided, creep if waiting else nozzle.max_speed)
        return velocity
