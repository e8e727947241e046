"""Keeping what a report needs of a job as it goes by, in memory that hardly grows with it."""

import math
import warnings
from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from arepo_core.estimation.noise import Repeats
from arepo_core.job.inspection import REPLACED, WATCH_TIME, Inspection, Verdict
from arepo_core.safety.site import without_arm
from arepo_core.steering.clocked import Belief
from arepo_core.workcell import Workcell
from arepo_report.record import Account, JobRecord, Snapshot, Timeline, TrueSurface, Usage
from arepo_report.volume import VolumeTally

MAX_SNAPSHOTS, MAX_SNAPSHOT_CELLS = 128, 4_000_000  # enough to animate, and some 60 MB at most
PATH_STEP = 0.25  # sigmas between the points of the path, at first
MAX_PATH_POINTS = 20_000  # at one step; then it doubles
ESTIMATE_WINDOW = 5.0  # s after the valve has shut, for which beliefs still count
FAR_SHARE = 0.1  # of the cells; the plume is taken not to reach them


class JobLog:
    """Is told what happens in a job, and makes a JobRecord of it. Times are s on any one clock."""

    def __init__(self, cell: Workcell) -> None:
        self.cell, self._mask = cell, cell.surface.mask
        self._centres = np.stack(np.meshgrid(cell.surface.x, cell.surface.y), -1)[self._mask]
        self.spraying = False
        self._began: float | None = None
        self._sprayed_until = 0.0
        self._substrate: NDArray | None = None
        self._buried: NDArray | None = None
        self._snapshots: list[Snapshot] = []
        self._latest: Snapshot | None = None
        self._count, self._stride = 0, 1
        self._timeline, self._agents = array("f"), 0  # a row for each decision
        self._xy, self._z = (math.nan, math.nan), cell.nozzle.standoff
        self._path: list[tuple[float, float]] = []
        self._unseen = np.full(cell.surface.shape, np.nan)
        self._first_scan, self._frame_stamp = self._unseen, math.nan
        self._repeats, self._noisy = Repeats(), False
        self._inspect_from(math.inf)
        self._hidden = np.zeros(3)  # sums of the two shares, and the count of frames
        self._tally = VolumeTally(cell)
        self._truth: TrueSurface | None = None
        self._newest_truth: TrueSurface | None = None
        self._faults: list[tuple[float, str]] = []

    @property
    def has_sprayed(self) -> bool:
        return self._began is not None

    def watches(self, time: float) -> bool:
        """Whether a frame at `time` could still change the verdict."""
        return not self._inspection.replaced and time - self._inspection.landed < WATCH_TIME

    def note_valve(self, time: float, is_open: bool) -> None:
        self._spray_until(time)
        if is_open and not self.spraying:
            self._began = time if self._began is None else self._began
            self._sprayed_until = time
            self._inspect_from(math.inf)
        elif self.spraying and not is_open:
            self._path += [self._xy, (math.nan, math.nan)]
            self._inspect_from(time + self.cell.spray.valve_delay)
        self.spraying = is_open

    def note_end(self, time: float) -> None:
        """The job has no more to spray. It may have sprayed nothing, or nothing for long."""
        if abs(time - self._inspection.landed) > WATCH_TIME:
            self._inspect_from(time)

    def note_scan(self, frames: Sequence[NDArray], planned_from: NDArray | None = None) -> None:
        """The substrate. `frames` fill the gaps in the scan that the job was `planned_from`."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of unseen cells
            views = np.array([self._unseen, *map(self._surface_in, frames)])
            scan = np.nanmedian(views, axis=0)
            self._noisy = bool(np.nanmedian(np.nanmax(views, 0) - np.nanmin(views, 0)) > 0)
        planned = self._unseen if planned_from is None else self._surface_in(planned_from)
        self._first_scan = np.where(np.isnan(planned), scan, planned)

    def note_substrate(self, substrate: NDArray | None) -> None:
        """The job completes a layer that was begun on `substrate`; None if it begins its own."""
        self._buried = substrate

    def note_fault(self, time: float, reason: str) -> None:
        self._faults.append((time, reason))

    def note_pose(self, time: float, position: Sequence[float]) -> None:
        """`position` is [3] m."""
        self._spray_until(time)
        self._xy = xy = position[0], position[1]
        self._z = position[2]
        step = PATH_STEP * self.cell.spray.sigma * 2 ** (len(self._path) // MAX_PATH_POINTS)
        if self.spraying and not (self._path and math.dist(xy, self._path[-1]) < step):
            self._path.append(xy)

    def note_flow(self, time: float, flow: float) -> None:
        """`flow` is the meter's, in m^3/s."""
        if math.isfinite(flow):
            self._spray_until(time)
            self._tally.reading = flow

    def note_truth(self, time: float, truth: TrueSurface) -> None:
        self._newest_truth = truth
        if self._current(time):
            self._truth = truth

    def note_frame(self, stamp: float, heights: NDArray) -> None:
        # A repeat is no new evidence, but a simulated camera without noise may send nothing else.
        repeat = stamp == self._frame_stamp or (self._noisy and self._repeats.is_repeat(heights))
        self._frame_stamp, heights = stamp, self._surface_in(heights)
        if self.has_sprayed and self.watches(stamp):
            self._tally.see(heights)
        if self.spraying:
            hidden = np.isnan(heights[self._mask])
            distance = np.hypot(*(self._centres - self._xy).T)
            nearer = int((1 - FAR_SHARE) * len(distance))
            afar = np.argpartition(distance, nearer)[nearer:]
            self._hidden += hidden.mean(), hidden[afar].mean(), 1
        elif not repeat:
            counted = self._inspection.frames
            self._inspection.replaced |= self._is_fresh(heights)
            self._inspection.add(stamp, heights)
            if self._inspection.frames > counted:  # so it is still this job's panel
                self._truth = self._newest_truth

    def note_decision(self, weights: NDArray, difference: float, latency: float) -> None:
        """On the last belief. `difference` is from the recorded decision, in m/s, or NaN."""
        assert self._latest is not None
        self._agents, last = len(weights), self._latest
        self._timeline.extend([last.time, *self._xy, last.flow, difference, latency, *weights])

    def note_belief(self, time: float, belief: Belief) -> None:
        if self._began is None or self._substrate is None:
            self._substrate = belief.estimate
        if not self._current(time):
            return
        self._spray_until(time)
        elapsed = 0.0 if self._began is None else time - self._began
        self._latest = Snapshot(
            elapsed,
            belief.seen,
            belief.estimate,
            belief.uncertainty,
            self._truth.surface if self._truth else None,
            belief.flow,
            len(self._path),
        )
        if not self.spraying:
            return
        if self._count % self._stride == 0:
            self._snapshots.append(self._latest)
        self._count += 1
        if len(self._snapshots) > min(MAX_SNAPSHOTS, MAX_SNAPSHOT_CELLS // self._mask.size):
            self._snapshots, self._stride = self._snapshots[::2], 2 * self._stride

    def record(self, account: Account) -> JobRecord | None:
        """None if the surface was never scanned."""
        if self._latest is None or self._substrate is None:
            return None
        began = 0.0 if self._began is None else self._began
        rows = np.array(self._timeline, float).reshape(-1, 6 + self._agents)
        times, x, y, flow, difference, latency = rows.T[:6]
        hidden, hidden_afar = self._hidden[:2] / max(self._hidden[2], 1)
        first_scan = self._unseen if account.late else self._first_scan
        self._inspection.substrate = first_scan if self._buried is None else self._buried
        return JobRecord(
            cell=self.cell,
            snapshots=[*self._snapshots, self._latest],
            timeline=Timeline(times, np.stack([x, y], 1), flow, difference, latency, rows[:, 6:]),
            path=np.reshape(self._path, (-1, 2)),
            substrate=self._substrate if self._buried is None else self._buried,
            inspection=self._inspection,
            truth=self._truth,
            duration=self._sprayed_until - began,
            usage=self._usage(account),
            hidden=float(hidden),
            hidden_afar=float(hidden_afar),
            faults=[
                (0.0 if self._began is None else max(time - began, 0.0), reason)
                for time, reason in self._faults
            ],
            account=account,
        )

    def _current(self, time: float) -> bool:
        """Whether what is noted at `time` still belongs to this job."""
        return self.spraying or self._began is None or time - self._sprayed_until <= ESTIMATE_WINDOW

    def _spray_until(self, time: float) -> None:
        if self.spraying and time > self._sprayed_until:
            self._tally.spray(self._xy, time - self._sprayed_until)
            self._sprayed_until = time

    def _is_fresh(self, heights: NDArray) -> bool:
        """Whether another panel has replaced a failed one, of which only a part may be coated."""
        laid, left = self._inspection.heights - self._first_scan, heights - self._first_scan
        coated = laid > self.cell.surface.target_thickness / 3
        gone = coated.any() and (left < laid / 2)[coated].mean() > REPLACED
        return bool(gone) and self._inspection.judgement().verdict is Verdict.REJECTED

    def _inspect_from(self, landed: float) -> None:
        self._inspection = Inspection(self.cell, self._first_scan, landed)

    def _usage(self, account: Account) -> Usage:
        if account.dry_run:
            return Usage(None, None, "nothing was sprayed")
        if account.late or account.loss or self._buried is not None:
            return Usage(None, None, "the recording does not hold the whole job")
        return self._tally.usage(self._inspection.heights, self._inspection.substrate)

    def _surface_in(self, heights: NDArray) -> NDArray:
        return without_arm(self.cell, heights, self._z)
