"""How much material left the nozzle: by the flow meter, if what the camera saw bears it out."""

import copy
import math
from typing import Self

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.panel import Panel
from arepo_core.job.inspection import MIN_SIGHTINGS
from arepo_core.spray.deposit import deposit
from arepo_core.workcell import Workcell
from arepo_report.record import Usage

MIN_SEEN = 0.7  # share of the cells, below which the rest could hide too much
LEAST_METERED = 0.95  # of what landed; the rest is the doubt in the overspray
MOST_METERED = 1.5  # of what the workcell's rebound explains; more may bounce off, but not so much
LEAST_CAPTURE = 0.05  # share of a stroke on the surface, below which it tells little of the flow


class VolumeTally:
    """Tells how much left the nozzle, from the meter and from the thickness along the path.

    It takes nothing from the estimator, which a wrong flow or a wrong meter misleads.
    """

    def __init__(self, cell: Workcell) -> None:
        self._cell, self._panel = cell, Panel(cell, np.zeros(1))
        self.reading: float | None = None  # m^3/s
        # Seconds count as if at the pump's highest flow, so two at half of it are one.
        self._seconds = self._metered_seconds = self._metered = 0.0
        # What a flow of 1 m^3/s would leave, and the same with each stroke's overspray added.
        self._exposure, self._share = np.zeros((2, *cell.surface.shape))
        self._sightings = np.full((MIN_SIGHTINGS, *cell.surface.shape), -np.inf)
        self._highest = self._sightings[0].copy()

    def spray(self, xy: tuple[float, float], duration: float, pump: float) -> None:
        """The valve was open for `duration` s, with the pump at this share of spray.flow."""
        seconds = duration * pump
        self._seconds += seconds
        if self.reading is not None:
            self._metered += duration * self.reading
            self._metered_seconds += seconds
        if math.isfinite(sum(xy)):
            laid = deposit(self._panel, np.array([[xy]]), np.ones((1, 1)))[0]  # by 1 m^3
            capture = (laid * self._panel.mask).sum() * self._panel.cell_area
            self._exposure += seconds * laid
            self._share += seconds * laid / max(capture, LEAST_CAPTURE)

    def after(self, earlier: Self) -> Self:
        """The tally of both jobs, if this one went on with the `earlier` one's layer."""
        both = copy.copy(self)
        for name in ("_seconds", "_metered_seconds", "_metered", "_exposure", "_share"):
            setattr(both, name, getattr(self, name) + getattr(earlier, name))
        both._highest = np.maximum(self._highest, earlier._highest)
        return both

    def see(self, heights: NDArray) -> None:
        """A frame [rows, columns] in m, so that what falls off later is known to have landed."""
        newer = np.concatenate([self._sightings[1:], heights[None]])
        self._sightings = np.where(np.isnan(heights), self._sightings, newer)
        self._highest = np.maximum(self._highest, self._sightings.min(0))

    def usage(self, heights: NDArray, substrate: NDArray) -> Usage:
        """Both are [rows, columns] in m as the camera saw them, and NaN where it did not."""
        mask = self._cell.surface.mask
        seen = np.isfinite(heights - substrate) & mask
        if seen.sum() < MIN_SEEN * mask.sum():
            return Usage(None, None, "too little of the surface was seen both before and after")
        landed = self._seconds * self._mean_flow(heights, substrate, seen)
        by_camera = landed / (1 - self._cell.spray.rebound)
        if not self._metered_seconds:
            return Usage(by_camera, "camera", "there is no flow meter")
        metered = self._metered * self._seconds / self._metered_seconds
        if LEAST_METERED * landed <= metered <= MOST_METERED * by_camera:
            return Usage(max(metered, landed), "meter", "what landed bears it out")
        readings = f"it gave {1e3 * metered:,.1f} L where {1e3 * landed:,.1f} L landed"
        return Usage(by_camera, "camera", f"the flow meter is left out, as {readings}")

    def _mean_flow(self, heights: NDArray, substrate: NDArray, seen: NDArray) -> float:
        """m^3/s that stuck at the pump's highest, on the surface or beside it."""
        thickness = heights - substrate
        # Dust and the arm can read as a height too, so no more than a usual layer counts as lost.
        earlier = np.minimum(self._highest - substrate, np.median(thickness[seen]))
        fallen = earlier - thickness > self._cell.surface.target_thickness / 3
        if not (coated := seen & (self._exposure > 0)).any():
            return 0.0
        flows = np.where(fallen, earlier, thickness)[coated] / self._exposure[coated]
        return max(float(np.average(flows, weights=self._share[coated])), 0.0)
