"""Following the camera's drift on an unsprayed border, so that it never counts as material."""

import warnings
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from arepo_core.perception.camera import Floats
from arepo_core.perception.drift.fit import DriftFit, DriftFitter, largest, summarise
from arepo_core.perception.drift.reference import BorderReference
from arepo_core.perception.grid.patches import Heightmap
from arepo_core.workcell import Workcell

LEARNING_FRAMES, MIN_LOOKS = 8, 4  # a cell must be seen in this many of those frames
LATEST_LOOKS = 3  # enough to outvote a puff
MEMORY = 20.0  # s for which a cell's last measurement counts
PATIENCE = 5.0  # s without a fit before that is reported, and between looks for a knock
MAX_SLOPE = 0.1  # on steeper ground, a turn of the camera reads as a change of height
SLACK = 0.1  # share of the surface's tolerance that is too small to matter


class DriftState(StrEnum):
    LEARNING = "learning"
    TRACKING = "tracking"
    ONE_SIDED = "one-sided"
    NO_BORDER = "no border"
    HIDDEN = "hidden"
    DISTURBED = "disturbed"
    TOO_LARGE = "too large"
    MOVED = "moved"
    POSE_EDITED = "pose edited"
    UNCHECKED = "unchecked"


OK, WARN, ERROR = range(3)  # the levels of a DiagnosticStatus
REPORTS = {
    DriftState.LEARNING: (OK, "learning the border's heights"),
    DriftState.TRACKING: (OK, "drift is corrected"),
    DriftState.ONE_SIDED: (WARN, "the border is too small to show tilt; offset is corrected"),
    DriftState.NO_BORDER: (WARN, "no level border is in view; drift is not corrected"),
    DriftState.HIDDEN: (WARN, "the border is hidden; the last correction is held"),
    DriftState.DISTURBED: (WARN, "the border is covered or has moved; the last correction is held"),
    DriftState.TOO_LARGE: (ERROR, "drift exceeds camera.max_drift; calibrate the camera again"),
    DriftState.MOVED: (
        ERROR,
        "the border is not as calibration saw it: clear it if it is covered or hidden, "
        "or else the camera has moved; calibrate it again",
    ),
    DriftState.POSE_EDITED: (
        ERROR,
        "the camera's pose is not the calibrated one, and the border does not bear it out; "
        "calibrate again, or delete camera.reference",
    ),
    DriftState.UNCHECKED: (
        WARN,
        "calibration did not see this border, so earlier drift is unknown; calibrate again",
    ),
}


@dataclass(frozen=True)
class DriftStatus:
    """Whether drift is being corrected, for a node's diagnostics."""

    state: DriftState
    drift: float  # m, the largest correction anywhere on the surface

    @property
    def level(self) -> int:
        return REPORTS[self.state][0]

    @property
    def message(self) -> str:
        return REPORTS[self.state][1]


class DriftTracker:
    """Corrects heightmaps by the offset and tilt with which the border seems to have moved.

    It learns the border from the first frames. With `camera.reference`, it gives no height until
    those fit the border as calibration saw it.

    `points` holds each strip's cell centres [across, along, 2] in m, row 0 nearest the surface.
    """

    def __init__(self, cell: Workcell, points: Sequence[Floats]) -> None:
        self.cell, self.points = cell, points
        surface = cell.surface
        size = np.array([surface.width, surface.height])
        # In the plane's coordinates, which run from -1/2 to 1/2 over the surface.
        self._strip_xy = [xy / size - 0.5 for xy in points]
        self._cell_xy = np.stack(np.meshgrid(surface.x, surface.y), -1) / size - 0.5
        self._plane: Floats = np.zeros(3)
        self._significant = False
        stored = cell.camera.reference
        calibrated = BorderReference(cell, stored, points) if stored else None
        self._calibrated = calibrated if calibrated and calibrated.usable else None
        self._placed = not self._calibrated  # whether the plane says where the camera is now
        self._comparing, self._compared_at = bool(self._calibrated), -np.inf
        self.relearn()

    def relearn(self) -> None:
        """Learn the border anew, as after moving things beside the surface. Drift so far stays."""
        self._looks: list[deque[Floats]] = [deque(maxlen=LEARNING_FRAMES) for _ in self.points]
        self._reference: list[Floats] = []
        self._changes = [np.full(xy.shape[:2], np.nan) for xy in self.points]
        self._stamps = [np.zeros(xy.shape[:2]) for xy in self.points]
        self._fitter = DriftFitter(self._strip_xy, SLACK * self.cell.surface.tolerance)
        self._fitted_at = -np.inf
        self._recent: deque[tuple[float, DriftFit]] = deque()
        self._state = DriftState.LEARNING if self.points else DriftState.NO_BORDER

    @property
    def learning(self) -> bool:
        """Whether frames should show every strip."""
        return self._state == DriftState.LEARNING or self._comparing

    @property
    def status(self) -> DriftStatus:
        drift = largest(self._plane) if self._significant else 0.0
        state, camera = self._state, self.cell.camera
        if drift > camera.max_drift and self._placed:
            state = DriftState.TOO_LARGE
        elif state == DriftState.TRACKING and camera.reference and not self._calibrated:
            state = DriftState.UNCHECKED
        return DriftStatus(state, drift)

    def update(self, time: float, heights: Mapping[int, Floats]) -> None:
        """Take one frame's `heights` [across, along] of some strips, by index; `time` is in s."""
        for strip, measured in heights.items():
            self._looks[strip].append(measured)
        if self._calibrated:
            self._compare(time, self._calibrated)
        if self._comparing:
            return
        if not self._reference:
            self._learn(time)
            return
        for strip, measured in heights.items():
            change = measured - self._reference[strip]
            seen = np.isfinite(change)
            self._changes[strip][seen], self._stamps[strip][seen] = change[seen], time
        if not all(self._looks):
            return  # a first fit to one strip alone could tilt far on its noise
        for change, stamps in zip(self._changes, self._stamps, strict=True):
            change[np.abs(time - stamps) > MEMORY] = np.nan  # either way, as a clock can jump back
        segments = summarise(self._strip_xy, self._changes, self._plane)
        if segments and (fit := self._fitter(segments, self._changes, self._plane)):
            self._adopt(fit)
            self._fitted_at = time
            self._recent.append((time, fit))
            while abs(time - self._recent[0][0]) > MEMORY:
                self._recent.popleft()
            self._state = DriftState.TRACKING if fit.tilt_known else DriftState.ONE_SIDED
        elif abs(time - self._fitted_at) > PATIENCE:
            self._state = DriftState.DISTURBED if segments else DriftState.HIDDEN
            if segments and self._recent:
                # The last fits were made while the border was being covered.
                self._adopt(self._recent[0][1])

    def correct(self, heightmap: Heightmap) -> Heightmap:
        """`heightmap` less the drift; all NaN while the border does not fit the calibration."""
        if not self._placed:
            return np.full_like(heightmap, np.nan)
        if not self._significant:
            return heightmap
        return (heightmap - self._plane[0] - self._cell_xy @ self._plane[1:]).astype(np.float32)

    def _adopt(self, fit: DriftFit) -> None:
        self._plane = fit.plane
        # A fit to noise alone must leave the heights exactly as they are.
        self._significant = largest(fit.plane) > max(self._fitter.slack, 3 * fit.error)

    def _compare(self, time: float, calibrated: BorderReference) -> None:
        """At each of the first frames, find the drift; later, watch for a knock sideways."""
        if not all(self._looks):
            return
        if not self._comparing:
            if abs(time - self._compared_at) < PATIENCE:
                return
            self._compared_at = time
            if calibrated.moved_sideways(self._typical_heights(LATEST_LOOKS)):
                self.relearn()
                self._state, self._comparing, self._placed = DriftState.MOVED, True, False
            return
        fit = calibrated.drift(self._typical_heights(LEARNING_FRAMES))
        self._placed, self._compared_at = fit is not None, time
        if fit:
            self._adopt(fit)
            self._state = DriftState.LEARNING
        if min(map(len, self._looks)) < LEARNING_FRAMES:
            return
        if fit:
            self._comparing = False
        else:
            self._state = DriftState.POSE_EDITED if calibrated.pose_edited else DriftState.MOVED

    def _typical_heights(self, looks: int) -> list[Floats]:
        """Each strip's median over its last `looks`."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN cells
            return [np.nanmedian(list(strip)[-looks:], 0) for strip in self._looks]

    def _learn(self, time: float) -> None:
        if min(map(len, self._looks), default=0) < LEARNING_FRAMES:
            return
        reference = [self._level_ground(strip) for strip in range(len(self.points))]
        if summarise(self._strip_xy, reference, self._plane):
            self._reference, self._fitted_at, self._state = reference, time, DriftState.TRACKING
        else:
            self._state = DriftState.NO_BORDER
        for looks in self._looks:
            looks.clear()

    def _level_ground(self, strip: int) -> Floats:
        """A strip's heights without drift; NaN where it is steep, unsteady or seldom seen."""
        xy = self.points[strip]
        looks = np.array(self._looks[strip])
        pitch = float(np.linalg.norm(xy[1, 0] - xy[0, 0]))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN cells
            heights = np.nanmedian(looks, 0)
            scatter = np.nanmedian(np.abs(looks - heights), 0)
            noise = max(np.nanmedian(scatter), self.cell.camera.noise)
            heights[(np.isfinite(looks).sum(0) < MIN_LOOKS) | (scatter > 3 * noise)] = np.nan
            # A slope in the median of a few cells is a slope of the ground, not noise.
            rises = np.pad(np.gradient(heights), ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
            around = np.lib.stride_tricks.sliding_window_view(rises, (3, 3), (1, 2))
            slope = np.hypot(*np.nanmedian(around, (3, 4))) / pitch
        drift = self._plane[0] + self._strip_xy[strip] @ self._plane[1:] if self._significant else 0
        return np.where(slope < MAX_SLOPE, heights - drift, np.nan)
