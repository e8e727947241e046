"""Progress along a raster, and what the rest of it will lay."""

from typing import Generic

import numpy as np

from arepo_core.arrays import Array, like
from arepo_core.geometry.panel import Panel, midpoints
from arepo_core.planning.raster import Raster
from arepo_core.spray.footprint import Footprint

SAMPLES_PER_SEGMENT = 4  # so that a sample is about 0.3 sigma long
MAX_ADVANCE = 12  # samples in one period, about 3.6 sigma
MAX_LOOKAHEAD = 48  # samples, beyond all that an agent is shown
RUN_ON = 0.4  # share of the raster that is retraced, to and fro, if the job outlasts it


class Guide(Generic[Array]):
    """A raster cut into samples of equal volume. Progress [jobs] counts those samples."""

    def __init__(self, footprint: Footprint[Array], raster: Raster) -> None:
        self.footprint: Footprint[Array] = footprint
        self.panel: Panel[Array] = footprint.panel
        self.raster, panel = raster, footprint.panel
        self.end = len(raster.headings) * SAMPLES_PER_SEGMENT
        self.volume = raster.volume / SAMPLES_PER_SEGMENT  # m^3 of one sample
        cell = panel.cell
        self.stride = cell.spray.placed_flow * cell.control.period / self.volume  # at nominal flow
        retraced = max(int(RUN_ON * self.end), 1)
        self._lap = 2 * retraced
        order = np.arange(self.end + self._lap + MAX_LOOKAHEAD + 2)
        phase = (order - self.end) % self._lap
        sample = np.where(order < self.end, order, self.end - np.minimum(phase, self._lap - phase))
        knot = sample / SAMPLES_PER_SEGMENT
        numbers = np.arange(len(raster.knots))
        points = np.stack([np.interp(knot, numbers, axis) for axis in raster.knots.T], -1)
        headings = raster.headings[knot.astype(int).clip(max=len(raster.headings) - 1)]
        headings[(order >= self.end) & (phase < retraced)] *= -1
        self._points: Array = like(panel.x, points)
        self._headings: Array = like(panel.x, headings)
        self._middles: Array = midpoints(self._points)
        self._offsets: Array = like(panel.x, np.arange(MAX_ADVANCE + 1), "int64")
        self.total: Array = self.remaining_after(0)

    def remaining_after(self, sample: int) -> Array:
        """Heights [1, modes, rows, columns] that the guide lays from `sample` on."""
        return self.footprint.modes_of_path(self._middles[sample : self.end], self.volume)

    def points(self, progress: Array) -> Array:
        """Positions [..., 2] at any array of progress values."""
        index = like(progress, progress, "int64")
        share = (progress % 1)[..., None]
        return self._points[index] * (1 - share) + self._points[index + 1] * share

    def heading(self, progress: Array) -> Array:
        return self._headings[like(progress, progress, "int64")]

    def advance(self, progress: Array, remaining: Array, samples: Array) -> tuple[Array, Array]:
        """Progress, and the heights [jobs, modes, rows, columns] left to lay, `samples` later."""
        later = progress + samples.clip(0, MAX_ADVANCE)
        index = like(progress, progress, "int64")[:, None] + self._offsets
        start = like(progress, index)
        passed = (later[:, None] - start).clip(0, 1) - (progress[:, None] - start).clip(0, 1)
        laid = self.footprint.modes(self._middles[index], passed * (index < self.end) * self.volume)
        remaining = (remaining - laid) * (later < self.end)[:, None, None, None]
        return later - self._lap * like(later, later >= self.end + self._lap), remaining
