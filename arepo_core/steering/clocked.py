"""One job on a real clock, where poses, frames and flow readings each come when they will."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arepo_core.errors import InputError
from arepo_core.estimation.scan import as_heightmap, complete_scan
from arepo_core.estimation.trail import Trail
from arepo_core.methods import Method, method_named
from arepo_core.planning.course import Course
from arepo_core.planning.raster import ORIGIN, at_speed, thinnest_coat
from arepo_core.safety.audit import Audit, Period
from arepo_core.safety.budget import Budget
from arepo_core.spray.deposit import deposit
from arepo_core.spray.metrics import goal_surface
from arepo_core.steering.resumption import Bookmark, find_place, forecast_roughness
from arepo_core.steering.steering import Steering
from arepo_core.workcell import Workcell

MAX_FRAME_AGE = 1.5  # s that the filter waits for a late frame; an older one is dropped
MAX_FRAMES = 16  # between two updates; the newest are kept
OVERSHOOT = 0.3  # targets by which a slowed arm's one pass may exceed what is left to lay
SPARE_PASSES = 3.0  # at top speed; with fewer to the target, a plan has no speed to spare
TIGHT_COAT = 1.45  # passes; a thinner coat could not outrun a flow a fifth too high
LEAST_LANDING = 0.1  # share of the flow; it keeps the time left finite


class Frame(NamedTuple):
    """A heightmap that waits for the filter."""

    stamp: float  # s
    heights: NDArray  # [rows, columns] m
    repeated: bool  # the camera had sent it before


@dataclass(frozen=True)
class Belief:
    """What is known of a job in one period, and the course that follows from it."""

    estimate: NDArray[np.float32]  # [rows, columns] m
    uncertainty: NDArray[np.float32]  # its standard deviation
    seen: NDArray[np.float32]  # the last frames, NaN where they showed nothing
    flow: float  # m^3/s that is landing
    progress: float  # share of the needed volume that is laid
    time_left: float  # s of spraying at that flow; 0 or less when the job is done
    features: NDArray[np.float32]  # the agents' input
    course: Course

    @property
    def done(self) -> bool:
        return self.time_left <= 0


class ClockedSteering:
    """Steers one real job, putting its measurements in order by their stamps.

    Times are seconds on any one clock.
    The filter runs as far as the newest frame, so a late frame meets the surface as it was when
    the frame was taken. What was laid since then is added at the estimated flow.
    Everything passes the `audit` first, which keeps from the filter what is plainly wrong.
    """

    def __init__(self, cell: Workcell, method: str | Method = "arepo") -> None:
        self.cell, self.method = cell, method_named(method)
        self._frames: deque[Frame] = deque(maxlen=MAX_FRAMES)
        self._flows: deque[tuple[float, float]] = deque(maxlen=4096)
        self._trail = Trail(cell)
        self.running = True  # false while the job is halted or over

    def begin(
        self, scan: ArrayLike, nozzle_xy: ArrayLike, time: float, earlier: Bookmark | None = None
    ) -> Belief:
        """Plan a job from a scan, or take up the `earlier` one that the scan shows unfinished."""
        heights, variance = complete_scan(self.cell, scan)
        seen = np.isfinite(as_heightmap(self.cell, scan)) & (
            heights == np.asarray(scan, np.float32)
        )
        self._substrate = earlier.substrate if earlier else heights.astype(np.float32)
        self._scanned, self._resumed = earlier.scanned if earlier else seen, earlier is not None
        self._plan(heights[None], variance[None], earlier)
        steering = self._steering
        self._needed = steering.panel.mean(steering.memory.goal - self._substrate).item()
        self._filtered_to = self._updated_at = time
        self._frames.clear()
        self._trail = Trail(self.cell)
        self._trail.add(time, nozzle_xy, spraying=False)
        first_scan = self.bookmark.first_scan
        self.audit = Audit(steering.panel, np.where(seen, heights, np.nan), first_scan)
        self.renew_budget()
        return self._belief(time)

    def renew_budget(self) -> None:
        """Allow the job what the rest of it should take, as at each `start`."""
        steering, estimate = self._steering, self._estimate
        volume = steering.panel.mean(steering.memory.goal - estimate).item() * steering.panel.area
        planned = max(volume, 0) / (self.cell.spray.placed_flow * self._landing_share())
        self.audit.grant(Budget(self.cell, planned, estimate, steering.memory.goal[0]))

    def slow_down(self, speed: float, start: tuple[float, float]) -> None:
        """Plan the rest anew from `start`, for an arm at this share of its commands.

        Raises InputError if so slow an arm cannot lay so little.
        """
        old, cell, target = self._steering, self.cell, self.cell.surface.target_thickness
        left = old.panel.mean(old.memory.goal - self._estimate).item()
        if (coat := thinnest_coat(at_speed(cell, speed))) > left + OVERSHOOT * target:
            raise InputError(
                f"the arm moves at {speed:.2f} times the commanded velocity, at which one pass "
                f"lays {1e3 * coat:.0f} mm, and only {1e3 * left:.0f} mm are left to lay"
            )
        variance = old.state.variance.reshape(old.memory.goal.shape)
        steering = self._steering_for(speed, self._estimate[None], variance, None, start)
        steering.state, steering.memory.floor = old.state, old.memory.floor
        self._adopt(steering, speed)

    @property
    def bookmark(self) -> Bookmark:
        steering = self._steering
        need, progress = steering.planned_need, steering.memory.progress.item()
        return Bookmark(self._substrate, need, progress, self._scanned, self.speed, steering.start)

    @property
    def fault(self) -> str:
        """Why the evidence forbids going on; empty if it does not."""
        return self.audit.fault(self._estimate) if self.running else ""

    def record_pose(self, time: float, xy: ArrayLike, spraying: bool) -> None:
        self._trail.add(time, xy, spraying)

    def record_frame(self, time: float, heightmap: ArrayLike, repeated: bool = False) -> None:
        self._frames.append(Frame(time, as_heightmap(self.cell, heightmap), repeated))

    def record_flow(self, time: float, flow: float) -> None:
        """`flow` is in m^3/s."""
        if math.isfinite(flow):
            self._flows.append((time, flow))

    def follow(self, advance: float, velocity: ArrayLike = (np.nan, np.nan)) -> None:
        """Take the arbiter's decision for the last belief."""
        self._advance = advance if np.isfinite(advance) else 0.0
        self._command = np.array([velocity], np.float32)

    def update(self, time: float) -> Belief:
        """Call once a period."""
        period = self.cell.control.period
        # The guide moves on only while material is laid.
        periods = min(self._trail.spraying_time(self._updated_at, time) / period, 2.0)
        self._steering.follow(np.array([self._advance * periods], np.float32))
        self._watch_arm(time)
        self._updated_at = time
        self.follow(0.0)

        oldest = time - MAX_FRAME_AGE - period
        frames = [
            frame._replace(stamp=min(frame.stamp, time))
            for frame in self._frames
            if oldest <= frame.stamp <= time + period
        ]
        self._frames.clear()
        if frames:
            self._absorb(max(self._filtered_to, *(frame.stamp for frame in frames)), frames)
        elif self._filtered_to < oldest:
            self._absorb(time - MAX_FRAME_AGE, [])
        self._trail.forget(oldest - MAX_FRAME_AGE)
        return self._belief(time)

    @property
    def notice(self) -> str:
        """What the job goes on without."""
        slow = ""
        if self.speed < 1:
            slow = f"planned for an arm at {self.speed:.2f} of its commanded speed"
            slow += "" if self._agents_steer else ", steered by the planner"
        return "; ".join(filter(None, (self.audit.notice, slow)))

    @property
    def _agents_steer(self) -> bool:
        return self._steering.method.course == self.method.course

    @property
    def _estimate(self) -> NDArray:
        """[rows, columns] m as far as the filter has run, had nothing fallen off."""
        return self._steering.state.estimate.reshape(self.cell.surface.shape)

    def _plan(self, scan: NDArray, variance: NDArray, earlier: Bookmark | None) -> None:
        """The old guide comes first, since no new raster can be as thin as the end of a job."""
        if earlier is None:
            self._adopt(self._steering_for(1.0, scan, variance), 1.0)
            return
        steering = self._steering_for(earlier.speed, scan, variance, earlier.need, earlier.start)
        if find_place(steering, earlier.progress) > self.cell.surface.tolerance:
            new = self._steering_for(earlier.speed, scan, variance)
            steering = min(steering, new, key=forecast_roughness)
        self._adopt(steering, earlier.speed)

    def _steering_for(
        self,
        speed: float,
        scan: NDArray,
        variance: NDArray,
        need: NDArray | None = None,
        start: tuple[float, float] = ORIGIN,
    ) -> Steering:
        cell, method = at_speed(self.cell, speed), self.method
        tight = cell.surface.target_thickness < SPARE_PASSES * thinnest_coat(cell)
        if speed < 1 and tight:
            # A second coat corrects the first, which is worth more than speed to spare.
            method = replace(method, raster=replace(method.raster, passes_a_coat=TIGHT_COAT))
        if method.course == "paced" and speed < 1 and (tight or start != ORIGIN):
            method = replace(method, course="replanned")  # no agent has trained on such a plan
        return Steering(cell, method, scan, variance, self._substrate[None], need, start)

    def _adopt(self, steering: Steering, speed: float) -> None:
        self._steering, self.speed = steering, speed
        self.start_xy: NDArray[np.float32] = steering.guide.points(steering.memory.progress)[0]
        self.follow(0.0)

    def _watch_arm(self, time: float) -> None:
        """Learn from the last period, if the arm spent all of it on the arbiter's command."""
        arm, elapsed = self._steering.arm, max(time - self._updated_at, 1e-3)
        velocity = self._trail.displacement(self._updated_at, time) / elapsed
        steered = self._trail.spraying_time(self._updated_at, time) > 0.95 * elapsed
        if steered and np.isfinite(self._command).all():
            arm.learn(self._command, velocity, self.speed)
        else:
            arm.rest()

    def _absorb(self, until: float, frames: list[Frame]) -> None:
        """Run the filter up to `until`, in steps of about a period, with the frames at the end."""
        spraying = self._trail.spraying_time(self._filtered_to, until)
        steps = max(round(spraying / self.cell.control.period), 1)
        ends = [until - (until - self._filtered_to) * n / steps for n in range(steps, -1, -1)]
        for step in range(steps):
            self._step(ends[step], ends[step + 1], frames if step == steps - 1 else [])
        self._filtered_to = until
        while self._flows and self._flows[0][0] <= until:
            self._flows.popleft()

    def _step(self, start: float, end: float, frames: list[Frame]) -> None:
        steering, trail, audit = self._steering, self._trail, self.audit
        spraying, strokes = trail.spraying_time(start, end), trail.strokes(start, end)
        flows = [
            flow
            for time, flow in self._flows
            if start < time <= end and (not spraying or trail.was_spraying(time))
        ]
        meter = sum(flows) / len(flows) / self.cell.spray.flow if flows else math.nan
        fresh = [frame for frame in frames if not frame.repeated or audit.ledger.noise.exact]
        newest = max(fresh, key=lambda frame: frame.stamp).heights if fresh else None
        period = Period(
            end, end - start, spraying, strokes, meter, newest, len(frames) > len(fresh)
        )
        trusted = audit.meter.trusted
        audit.hear(period, self.running)
        if newest is not None and not self._resumed and not self._scanned.all():
            self._complete_substrate()
        steering.least_flow = audit.meter.least_flow
        believed = spraying and audit.meter.trusted
        metered = np.array([max(meter, 0) * self.cell.spray.flow if believed else np.nan], "f")
        steering.absorb(strokes, self._merged(end, fresh), metered)
        if trusted and not audit.meter.trusted:  # what it has told the filter cannot be untold
            heights, variance = audit.plain_estimate()
            heights = np.where(np.isnan(heights), self._estimate, heights)
            steering.state = steering.filter.start(heights.reshape(1, -1), variance.reshape(1, -1))

    def _complete_substrate(self) -> None:
        """Take in the cells that the arm hid from the scan, and has uncovered while still bare."""
        found = self.audit.changes.substrate
        if (cells := ~self._scanned & np.isfinite(found)).any():
            self._substrate = np.where(cells, found, self._substrate)
            self._scanned = self._scanned | cells
            goal = np.maximum(goal_surface(self.cell, found), found)
            self._steering.memory.goal[0, cells] = goal[cells]

    def _merged(self, time: float, frames: list[Frame]) -> NDArray:
        """The mean of `frames`, each brought forward to `time`.

        It counts as one frame, because dust and matching errors persist from one to the next.
        """
        total, count = np.zeros((2, 1, *self.cell.surface.shape), np.float32)
        for stamp, heights, _ in frames:
            frame = self.audit.for_filter(heights, self.running)
            seen = self._steering.could_be_surface(frame)
            if stamp < time:
                since = deposit(self._steering.panel, *self._trail.strokes(stamp, time))
                frame = frame + self._steering.state.flow.item() * since
            total += np.where(seen, frame, 0)
            count += seen
        return total / np.where(count > 0, count, np.nan)

    def _landing_share(self) -> float:
        """Of what the rest of the guide sprays. Near an edge, much of it misses the surface."""
        steering, guide = self._steering, self._steering.guide
        sprayed = (guide.end - steering.memory.progress.item()) * guide.volume
        landed = steering.panel.mean(steering.memory.remaining[:, 0]).item() * steering.panel.area
        return min(max(landed / sprayed, LEAST_LANDING), 1.0) if sprayed > 0 else 1.0

    def _belief(self, time: float) -> Belief:
        steering = self._steering
        position, velocity = self._trail.motion(time)
        unseen = deposit(steering.panel, *self._trail.strokes(self._filtered_to, time))
        now = steering.situation(position, velocity, unseen)
        course, need = steering.course(now), steering.panel.mean(now.need).item()
        flow = steering.state.flow.item() * self.cell.spray.placed_flow
        lost = self.audit.changes.lost
        return Belief(
            estimate=now.estimate[0] - lost,
            uncertainty=now.deviation[0],
            seen=now.frames[0, 0] - lost,
            flow=flow,
            progress=float(np.clip(1 - need / max(self._needed, 1e-9), 0, 1)),
            time_left=need * steering.panel.area / (flow * self._landing_share()),
            features=steering.view.features(now, course)[0],
            course=replace(
                course, height_unit=steering.view.unit, authority=float(self._agents_steer)
            ),
        )
