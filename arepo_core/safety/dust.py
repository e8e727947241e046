"""When dust has hidden the surface for too long to spray on, and when it has settled."""

import numpy as np
from numpy.typing import NDArray

from arepo_core.workcell import Workcell

BLACKOUT = 3.0  # s in which no frame showed anything
LOOK_TIME = 1.0  # s of frames before the job carries on
CLEAR_SHARE = 0.5  # of the cells that the scan showed
RECOVERED = 0.5  # of the tolerance; less than pauses a job, so that it does not flutter


class DustWatch:
    """Judges the uncertainty that was added since the last good look, which a look can remove.

    It is too much when it passes the tolerance over the surface as a whole or, in a blackout, in
    any cell. `scan`, frames and `uncertainty` are [rows, columns] in m.
    """

    def __init__(self, cell: Workcell, now: float, scan: NDArray, uncertainty: NDArray) -> None:
        self._mask, self._tolerance = cell.surface.mask, cell.surface.tolerance
        self._clear_count = CLEAR_SHARE * np.isfinite(scan[self._mask]).sum()
        self._variance_at_look = uncertainty[self._mask] ** 2
        self._glimpsed_at = self._obscured_at = self._heard_at = now
        self._paused_at: float | None = None

    def hear_frame(self, now: float, heightmap: NDArray) -> None:
        seen = np.isfinite(heightmap[self._mask]).sum()
        self._heard_at = now
        if seen:
            self._glimpsed_at = now
        if seen < self._clear_count:
            self._obscured_at = now

    def too_uncertain(self, now: float, uncertainty: NDArray, must_look: bool) -> bool:
        variance = uncertainty[self._mask] ** 2
        added = (variance - self._variance_at_look).clip(min=0) / self._tolerance**2
        blackout = self._heard_at - self._glimpsed_at > BLACKOUT
        if self._paused_at is None:
            if must_look or added.mean() > 1 or (blackout and added.max() > 1):
                self._paused_at = now
        elif now - self._paused_at > LOOK_TIME and not must_look:
            if self._heard_at - max(self._obscured_at, self._paused_at) > LOOK_TIME:
                # Whatever the air now hides, such as the ground behind the arm, stays hidden.
                self._variance_at_look, self._paused_at = variance, None
            elif not blackout and added.mean() < RECOVERED**2 and added.max() < 1:
                self._paused_at = None
        return self._paused_at is not None
