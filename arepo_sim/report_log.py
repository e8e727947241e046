"""Keeping what a report needs of a job as it goes by, in memory that hardly grows with it."""

import math
import warnings
from array import array

import numpy as np
from numpy.typing import NDArray

from arepo_core.control.navigator import Belief
from arepo_core.workcell import Workcell
from arepo_sim.report_data import JobRecord, Scan, Snapshot, Timeline, Truth

MAX_SNAPSHOTS, MAX_SNAPSHOT_CELLS = 128, 4_000_000
PATH_STEP = 0.25  # sigmas between the points of the path, at first
MAX_PATH_POINTS = 20_000  # at one step; then it doubles
SETTLING_TIME = 0.5  # s after the valve has shut, before a frame can be clear
CLEAR_SHARE = 0.7  # of the cells that a clear frame shows
MIN_SCAN_FRAMES, MAX_SCAN_FRAMES = 3, 16
SCAN_WINDOW = 120.0  # s after the valve has shut; later the camera may be looking at another panel
ESTIMATE_WINDOW = 5.0  # s after the valve has shut, for which beliefs and the truth still count
FAR_SHARE = 0.1  # of the cells; the plume is taken not to reach them


class JobLog:
    """Times are seconds on any one clock."""

    def __init__(self, cell: Workcell) -> None:
        self.cell, self._mask = cell, cell.surface.mask
        self._x, self._y = (
            axis[self._mask] for axis in np.meshgrid(cell.surface.x, cell.surface.y)
        )
        self.spraying = False
        self._began: float | None = None
        self._sprayed_until = 0.0
        self._substrate: NDArray | None = None
        self._buried: NDArray | None = None
        self._snapshots: list[Snapshot] = []
        self._latest: Snapshot | None = None
        self._count, self._stride = 0, 1
        self._beliefs, self._decisions, self._agents = array("f"), array("f"), 0
        self._xy = (math.nan, math.nan)
        self._path: list[tuple[float, float]] = []
        self._clear: list[NDArray] = []
        self._hidden = np.zeros(3)  # sums of the two shares, and the count of frames
        self._flow = cell.spray.placed_flow
        self._meter: float | None = None
        self._sprayed = 0.0
        self._truth: Truth | None = None
        self._faults: list[tuple[float, str]] = []
        self._done = False

    def note_valve(self, time: float, is_open: bool) -> None:
        self._spray_until(time)
        if is_open and not self.spraying:
            self._began = time if self._began is None else self._began
            self._sprayed_until, self._clear = time, []
        elif self.spraying and not is_open:
            self._path += [self._xy, (math.nan, math.nan)]
        self.spraying = is_open

    def note_substrate(self, substrate: NDArray) -> None:
        """The job completes a layer that was begun on `substrate`."""
        self._buried = substrate

    def note_fault(self, time: float, reason: str) -> None:
        self._faults.append((time, reason))

    def note_pose(self, xy: tuple[float, float]) -> None:
        self._xy = xy
        step = PATH_STEP * self.cell.spray.sigma * 2 ** (len(self._path) // MAX_PATH_POINTS)
        if self.spraying and not (self._path and math.dist(xy, self._path[-1]) < step):
            self._path.append(xy)

    def note_flow(self, time: float, flow: float) -> None:
        """`flow` is the meter's, in m^3/s."""
        if 0 <= flow <= 100 * self.cell.spray.flow:
            self._spray_until(time)
            self._meter = flow

    def note_truth(self, time: float, truth: Truth) -> None:
        if self._current(time):
            self._truth = truth

    def note_frame(self, stamp: float, heights: NDArray) -> None:
        hidden = np.isnan(heights[self._mask])
        if self.spraying:
            distance = np.hypot(self._x - self._xy[0], self._y - self._xy[1])
            nearer = int((1 - FAR_SHARE) * len(distance))
            afar = np.argpartition(distance, nearer)[nearer:]
            self._hidden += hidden.mean(), hidden[afar].mean(), 1
        elif (
            self._began is not None
            and SETTLING_TIME
            <= stamp - self._sprayed_until - self.cell.spray.valve_delay
            <= SCAN_WINDOW
            and hidden.mean() <= 1 - CLEAR_SHARE
            and len(self._clear) < MAX_SCAN_FRAMES
        ):
            self._clear.append(heights)

    def note_decision(self, weights: NDArray, difference: float, latency: float) -> None:
        """One for each belief that was noted with the valve open, in their order and at leisure.

        `difference` is from the recorded decision, in m/s, or NaN.
        """
        self._agents = len(weights)
        self._decisions.extend([difference, latency, *weights])

    def note_belief(self, time: float, belief: Belief) -> None:
        if self._began is None or self._substrate is None:
            self._substrate = belief.estimate
        if not self._current(time):
            return
        self._spray_until(time)
        self._flow, self._done = belief.flow, belief.done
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
        self._beliefs.extend([elapsed, *self._xy, belief.flow])
        if self._count % self._stride == 0:
            self._snapshots.append(self._latest)
        self._count += 1
        if len(self._snapshots) > min(MAX_SNAPSHOTS, MAX_SNAPSHOT_CELLS // self._mask.size):
            self._snapshots, self._stride = self._snapshots[::2], 2 * self._stride

    def record(self, done: bool = False) -> JobRecord | None:
        """None if the surface was never scanned. `done` is the recorded controller's word."""
        if self._latest is None or self._substrate is None:
            return None
        began = 0.0 if self._began is None else self._began
        beliefs = np.array(self._beliefs, float).reshape(-1, 4)
        decisions = np.array(self._decisions, float).reshape(-1, 2 + self._agents)
        hidden, hidden_afar = self._hidden[:2] / max(self._hidden[2], 1)
        return JobRecord(
            cell=self.cell,
            snapshots=[*self._snapshots, self._latest],
            timeline=Timeline(
                time=beliefs[:, 0],
                position=beliefs[:, 1:3],
                flow=beliefs[:, 3],
                difference=decisions[:, 0],
                latency=decisions[:, 1],
                weights=decisions[:, 2:],
            ),
            path=np.reshape(self._path, (-1, 2)),
            substrate=self._substrate if self._buried is None else self._buried,
            scan=self._scan(),
            truth=self._truth,
            duration=self._sprayed_until - began,
            sprayed=self._sprayed,
            metered=self._meter is not None,
            hidden=float(hidden),
            hidden_afar=float(hidden_afar),
            faults=[
                (0.0 if self._began is None else max(time - began, 0.0), reason)
                for time, reason in self._faults
            ],
            finished=not self.spraying and (done or self._done),
        )

    def _current(self, time: float) -> bool:
        """Whether what is noted at `time` still belongs to this job."""
        return self.spraying or self._began is None or time - self._sprayed_until <= ESTIMATE_WINDOW

    def _spray_until(self, time: float) -> None:
        if self.spraying and time > self._sprayed_until:
            estimated = self._flow / (1 - self.cell.spray.rebound)
            flow = estimated if self._meter is None else self._meter
            self._sprayed += flow * (time - self._sprayed_until)
            self._sprayed_until = time

    def _scan(self) -> Scan | None:
        if len(self._clear) < MIN_SCAN_FRAMES:
            return None
        frames = np.array(self._clear)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of unseen cells
            near = abs(frames - np.nanmedian(frames, 0)) <= 4 * self.cell.camera.noise
        count = near.sum(0)
        # A cell that few frames show lies at the arm's edge, where matching goes wrong.
        sound = count >= max(MIN_SCAN_FRAMES, len(frames) / 2)
        heights = np.where(near, frames, 0).sum(0) / np.where(sound, count, np.nan)
        clear = sound[self._mask].mean() >= CLEAR_SHARE
        return Scan(heights, len(frames)) if clear else None
