"""The end of a job: how long to look, where the arm hides least, and when a verdict changes."""

import math

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.places import distances
from arepo_core.job.inspection import Inspection, Judgement, Verdict

PATIENCE = 3.0  # s without a useful sighting
TIME_LIMIT = 60.0  # s; dust that has not settled by then will not
MOVES = 2  # opposite corners; the arm cannot hide a cell from both
SETTLING = 0.85  # share of the hidden cells; settling dust hides fewer within PATIENCE
PLUME = 1.5  # sigmas round the nozzle; if none of that shows, the nozzle moves off at once
CLEAR_SHARE = 0.3  # of the cells; with fewer in view it is dust that hides the rest, not the arm


class Closeout:
    """Decides how long to inspect, and from where.

    `judgement` is None while the inspection goes on. Times are in seconds.
    """

    def __init__(self, inspection: Inspection) -> None:
        self.inspection, self._cell = inspection, inspection.cell
        self.judgement: Judgement | None = None
        self.vantage: tuple[float, float] | None = None  # m; where the nozzle is to go
        self._visited: list[tuple[float, float]] = []
        self._lacking, self._gained_at = np.inf, inspection.landed
        self._hidden, self._settled_at = np.inf, inspection.landed
        self._judged, self._moves = inspection.heights, MOVES

    def update(self, now: float, nozzle: NDArray, shift: NDArray) -> None:
        """`nozzle` is [2] m, and `shift` [rows, columns] how far the camera has moved, in m."""
        heights, surface = self.inspection.heights, self._cell.surface
        if self.judgement is None:
            if not self._looks_on(now, nozzle):
                self.vantage = None
                self._judge(shift)
        # Noise alone must not turn a verdict that was close.
        elif (
            self.judgement.verdict is Verdict.UNVERIFIED
            or (abs(heights - self._judged) > surface.tolerance / 2).any()
            or (self.judgement.verdict is Verdict.ACCEPTED and self.inspection.beyond_slack)
        ):
            self._judge(shift)

    def _judge(self, shift: NDArray) -> None:
        judgement, self._judged = self.inspection.judgement(shift), self.inspection.heights
        if not self._clear:
            hint = "; dust may not have settled, or the camera or the valve may be stuck"
            judgement = Judgement(judgement.verdict, judgement.reason + hint)
        self.judgement = judgement

    @property
    def _clear(self) -> bool:
        return np.isfinite(self.inspection.heights)[self._cell.surface.mask].mean() > CLEAR_SHARE

    def _looks_on(self, now: float, nozzle: NDArray) -> bool:
        lacking = self.inspection.lacking
        if not lacking.any() or now - self.inspection.landed > TIME_LIMIT:
            return False
        under_way = self.vantage and math.dist(nozzle, self.vantage) > self._cell.spray.sigma
        if lacking.sum() < self._lacking or under_way:
            self._lacking, self._gained_at = min(lacking.sum(), self._lacking), now
        unseen = int(np.isnan(self.inspection.heights)[self._cell.surface.mask].sum())
        if self.inspection.hidden < SETTLING * self._hidden:
            self._hidden, self._settled_at = self.inspection.hidden, now
        below = self.inspection.glimpsed[
            distances(self._cell, nozzle) < PLUME * self._cell.spray.sigma
        ]
        shrouded = self.inspection.frames > 0 and not below.any()
        if unseen and not self._visited and (shrouded or now - self._settled_at > PATIENCE):
            self._moves += 1  # a plume that stays may hide a stuck valve's mound: look at once
        elif now - self._gained_at < PATIENCE or not self._clear:
            return True
        elif not unseen or len(self._visited) > self._moves:
            return False
        self._visited = self._visited or [(nozzle[0], nozzle[1])]
        self.vantage, self._gained_at = self._farthest_corner(), now
        self._visited.append(self.vantage)
        return True

    def _farthest_corner(self) -> tuple[float, float]:
        surface = self._cell.surface
        corners = [(x, y) for x in (0.0, surface.width) for y in (0.0, surface.height)]
        return max(corners, key=lambda xy: min(math.dist(xy, been) for been in self._visited))
