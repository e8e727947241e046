"""The job's state machine, which alone decides whether the arm moves and the valve opens."""

import math
from dataclasses import dataclass, field

import numpy as np

from arepo_core.arrays import shorten
from arepo_core.job.arm import ArmLag, StallDetector
from arepo_core.job.attitude import AttitudeHold
from arepo_core.job.limits import REACTION, TICK, Limits, Vector
from arepo_core.job.states import Outlook, State
from arepo_core.job.valve import ValveLog
from arepo_core.job.watchdog import Watchdog
from arepo_core.rotations import Matrix
from arepo_core.workcell import Workcell

# Each leaves room for a tick and a hop within its promise: 0.3 s, 2 s and three periods.
POSE_TIMEOUT = 0.23  # s
CAMERA_TIMEOUT = 1.9  # s
DECISION_TIMEOUT = 2.7  # periods

PLANNING_TIMEOUT = 60.0  # s from `start` to the first decision; the arm stands still meanwhile
SETTLING_TIMEOUT = 60.0  # s; after a longer pause, nobody expects the arm to set off by itself
SLOWED_TIMEOUT = 1.0  # s that the arm's driver may hold back a spraying nozzle
POSITION_GAIN = 3.0  # 1/s, of the approach and of the stand-off
STANDOFF_TOLERANCE = 0.02  # share of the stand-off, to begin spraying
STANDOFF_LIMIT = 0.1  # and to go on with it
GAIN_RANGE = (-0.2, 1.5)  # of measured over commanded speed; about 0 is left to the stall detector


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
        self.outlook = Outlook()
        self.pose = Watchdog("nozzle pose", POSE_TIMEOUT)
        self.camera = Watchdog("heightmap from the camera", CAMERA_TIMEOUT, from_stamp=True)
        self.decisions = Watchdog(
            "decision", DECISION_TIMEOUT * cell.control.period, from_stamp=True
        )
        self.response = ArmLag(cell)
        self._limits = Limits(cell)
        self._stall = StallDetector(cell)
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
        return self.state in (State.APPROACHING, State.SPRAYING) or self._settling_since is not None

    def hear_pose(
        self, now: float, stamp: float, position: Vector, attitude: Matrix | None = None
    ) -> None:
        """The nozzle's `position` [3] m and, if the arm reports it, `attitude` in work_surface."""
        if not np.isfinite(position).all():
            self.pose.refuse("its position is not finite")
        elif self.pose.feed(now, stamp):
            self._position, self._position_stamp = position, stamp
            self._stall.observe(now, position)
            self._attitude.measured = attitude
            if self.active:
                self.response.observe(stamp, position)

    def hear_decision(self, now: float, stamp: float, velocity: Vector, outlook: Outlook) -> None:
        """`velocity` is [2] m/s, decided from the belief of time `stamp`."""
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
        self.outlook, self._decided = outlook, velocity
        if not self.active or self._planning:
            return
        if was_planning:
            self._stall.restart(now)
        if outlook.done or outlook.blind:
            return
        if self.state is State.PAUSED:
            self._stall.restart(now)
            self._enter(State.APPROACHING, "the dust has settled")
        elif self.state is State.APPROACHING and self._arrived(now):
            # Beginning on a decision, not between two, gives the first one its whole period.
            self._stall.restart(now)
            self._enter(State.SPRAYING, "dry run: the valve stays shut" if self.dry_run else "")

    def start(self, now: float) -> tuple[bool, str]:
        """Begin a job, or carry on after a stop or fault. Returns whether it did, and why."""
        if self.active:
            return False, f"already {self.state}" + (f": {self.reason}" if self.reason else "")
        if complaint := self._input_complaint(now):
            return False, complaint
        self.started = now
        self.response = ArmLag(self.cell)
        self._attitude.hold()
        self._enter(State.APPROACHING, "")
        return True, "started"

    def stop(self) -> str:
        """Shut the valve and stop the arm. Returns what came of it."""
        self._velocity = np.zeros(3)
        if not self.active:
            return f"nothing to stop: {self.state}"
        self._enter(State.PAUSED, "stopped on request")
        return "stopped"

    def abort(self, reason: str) -> None:
        """End a running job with a fault."""
        if self.active:
            self._enter(State.FAULT, reason)

    def command(self, now: float) -> ArmCommand:
        if now < self._commanded_at:
            self._valve = ValveLog(self.cell.spray.valve_delay)
            self.abort("the clock jumped back")
        dt = float(np.clip(now - self._commanded_at, 0, REACTION + TICK))
        self._commanded_at = now
        self.response.command(now, self._velocity, dt)
        self._stall.command(now, self._velocity, dt)
        if not self.slowed or self.state is not State.SPRAYING:
            self._unhindered_at = now

        if self.state in (State.IDLE, State.READY):
            complaint = self._input_complaint(now)
            self._enter(State.IDLE if complaint else State.READY, complaint)
        elif self.active and (fault := self._fault(now)):
            self._enter(State.FAULT, fault)

        ending = not self._planning and (self.outlook.done or self.outlook.blind)
        spraying = self.state is State.SPRAYING and not ending
        valve_open = spraying and self._stall.moving(now) and not self.slowed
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
        self.state, self.reason, self._settling_since = state, reason, None

    def _wind_down(self, now: float) -> None:
        if self.outlook.done:
            news = "the dry run is over" if self.dry_run else "the estimate has reached the target"
            self._enter(State.DONE, news)
        elif self._settling_since is None:
            self._enter(State.PAUSED, "letting the dust settle; the job will carry on by itself")
            self._settling_since = now

    @property
    def _steering(self) -> bool:
        return self.state in (State.APPROACHING, State.SPRAYING) and not self._planning

    def _answers_start(self, outlook: Outlook) -> bool:
        return abs(outlook.started - self.started) < 1e-3

    @property
    def _planning(self) -> bool:
        return not self._answers_start(self.outlook)

    def _input_complaint(self, now: float) -> str:
        sensors = self.pose.complaint(now) or self.camera.complaint(now)
        if not sensors and (z := self._position[2]) < self.cell.height_range[0]:
            # The approach would take it through the surface.
            return f"the nozzle is {-z:.2f} m behind the surface; z of work_surface must face it"
        return sensors or self.decisions.complaint(now) or self.interlock

    def _fault(self, now: float) -> str:
        if self.interlock:
            return self.interlock
        if self._planning:
            if self.state is not State.APPROACHING:
                return "the estimator has lost the job"
            if now - self.started > PLANNING_TIMEOUT:
                return f"no plan {PLANNING_TIMEOUT:g} s after start"
            return self.pose.complaint(now) or self.camera.complaint(now)
        if self._settling_since is not None:
            if now - self._settling_since > SETTLING_TIMEOUT:
                return f"the camera still sees too little after {SETTLING_TIMEOUT:g} s"
            return self._input_complaint(now)
        return self._input_complaint(now) or self.outlook.problem or self._arm_fault(now)

    def _arm_fault(self, now: float) -> str:
        if now - self._unhindered_at > SLOWED_TIMEOUT:
            return self.slowed
        if tilted := self._attitude.complaint():
            return tilted
        if self._stall.stalled(now):
            return "the arm does not follow the commanded velocity"
        if not GAIN_RANGE[0] < self.response.gain < GAIN_RANGE[1]:
            return f"the arm moves at {self.response.gain:.1f} times the commanded velocity"
        if self.state is State.SPRAYING:
            standoff, z = self.cell.nozzle.standoff, self._position[2]
            if abs(z - standoff) > STANDOFF_LIMIT * standoff:
                return f"the nozzle is {z:.3f} m from the surface, not {standoff:g} m"
            if (beyond := self._limits.beyond_fence(self._position)) > self.cell.spray.sigma:
                return f"the nozzle is {beyond:.3f} m outside the fence"
            if self._stall.parked(now):
                return "the decisions keep the nozzle parked"
        return ""

    def _resting_point(self, now: float) -> Vector:
        age = float(np.clip(now - self._position_stamp, 0, POSE_TIMEOUT))
        return self._position + self.response.run_on(age)

    @property
    def _entry(self) -> Vector:
        xy = np.clip(self.outlook.entry, self._limits.low, self._limits.high)
        return np.append(xy, self.cell.nozzle.standoff)

    def _arrived(self, now: float) -> bool:
        floor = 2 * self._stall.step  # any finer and creeping in would look like a stall
        across = max(0.2 * self.cell.spray.sigma, floor)
        along = max(STANDOFF_TOLERANCE * self.cell.nozzle.standoff, floor)
        errors = self._entry - np.stack([self._position, self._resting_point(now)])
        return bool((np.abs(errors) <= [across, across, along]).all())

    def _wanted(self, now: float, rest: Vector) -> Vector:
        if not self._steering:
            return np.zeros(3)
        nozzle = self.cell.nozzle
        error = self._entry - rest
        if self.state is State.SPRAYING or error[2] > STANDOFF_LIMIT * nozzle.standoff:
            error[:2] = 0  # a nozzle that is too close backs off before it travels
        stoppable = math.sqrt(nozzle.max_acceleration * math.hypot(*error))
        velocity = shorten(POSITION_GAIN * error, min(nozzle.max_speed / 2, stoppable))
        if self.state is State.SPRAYING:
            # While the material is on its way, travel would leave the start of the path bare.
            waiting = self._valve.delay > 0 and not self._valve.flowing(now)
            velocity[:2] = shorten(
                self._decided, self._stall.creep if waiting else nozzle.max_speed
            )
        return velocity
