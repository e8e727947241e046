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
OVERRUN = 0.25  # of a period's volume; a job ends only with a period, so on average a little late
MOST_THICKENING = 1.3  # what is left thin can be mended, and a mound cannot
PRIOR = 0.1  # squares of a sigma's side, laid as planned; it steadies the last strokes


class Guide(Generic[Array]):
    """A raster cut into samples of equal volume. Progress [jobs] counts those samples.

    It leads no further than the end of the present run. An `open_ended` one retraces its last part.
    """

    def __init__(
        self, footprint: Footprint[Array], raster: Raster, open_ended: bool = True
    ) -> None:
        self.open_ended = open_ended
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
        segment = knot.astype(int).clip(max=len(raster.headings) - 1)
        headings, pump = raster.headings[segment], raster.pump[segment]
        hops = SAMPLES_PER_SEGMENT * np.flatnonzero(raster.pump == 0)
        stops = np.append(hops, len(order) if open_ended else self.end)
        run = np.searchsorted(hops + SAMPLES_PER_SEGMENT, order, side="right")
        self.pump, self._sprays = pump, (pump > 0) & (order < self.end)  # for each sample
        self._stops: Array = like(panel.x, stops[run])
        self._volumes: Array = like(panel.x, self._sprays * self.volume)
        headings[(order >= self.end) & (phase < retraced)] *= -1
        self._points: Array = like(panel.x, points)
        self._headings: Array = like(panel.x, headings)
        self._middles: Array = midpoints(self._points)
        self._offsets: Array = like(panel.x, np.arange(MAX_ADVANCE + 1), "int64")
        self.total: Array = self.remaining_after(0)

    def remaining_after(self, sample: int) -> Array:
        """Heights [1, modes, rows, columns] that the guide lays from `sample` on."""
        samples = like(self._middles, sample + np.flatnonzero(self._sprays[sample:]), "int64")
        return self.footprint.modes_of_path(self._middles[samples], self.volume)

    def stop(self, progress: Array) -> Array:
        """[jobs] the sample at which the run ends."""
        return self._stops[like(progress, progress, "int64")]

    def ahead(self, progress: Array, samples: Array) -> Array:
        """Positions [jobs, n, 2], each some `samples` [n] on from `progress`, within the run."""
        stop = self.stop(progress)[:, None]
        return self.points(self.panel.xp.minimum(progress[:, None] + samples, stop))

    def thickening(self, need: Array, remaining: Array) -> Array:
        """[jobs] the scale at which `remaining` best meets `need`, each [jobs, rows, columns].

        An open end comes when the mean is right. Otherwise the last lane need not make up for all.
        """
        panel, least = self.panel, 1e-4 * self.raster.coat
        if self.open_ended:
            overrun = OVERRUN * self.stride * self.volume / panel.area
            return (panel.mean(need) + overrun) / panel.mean(remaining).clip(min=least)
        prior = PRIOR * self.raster.coat**2 * panel.cell.spray.sigma**2 / panel.area
        best = (panel.mean(need * remaining) + prior) / (panel.mean(remaining**2) + prior)
        return best.clip(max=MOST_THICKENING)

    def points(self, progress: Array) -> Array:
        """Positions [..., 2] at any array of progress values."""
        index = like(progress, progress, "int64")
        share = (progress % 1)[..., None]
        return self._points[index] * (1 - share) + self._points[index + 1] * share

    def heading(self, progress: Array) -> Array:
        return self._headings[like(progress, progress, "int64")]

    def advance(self, progress: Array, remaining: Array, samples: Array) -> tuple[Array, Array]:
        """Progress, and the heights [jobs, modes, rows, columns] left to lay, `samples` later."""
        later = self.panel.xp.minimum(progress + samples.clip(0, MAX_ADVANCE), self.stop(progress))
        index = like(progress, progress, "int64")[:, None] + self._offsets
        start = like(progress, index)
        passed = (later[:, None] - start).clip(0, 1) - (progress[:, None] - start).clip(0, 1)
        laid = self.footprint.modes(self._middles[index], passed * self._volumes[index])
        remaining = (remaining - laid) * (later < self.end)[:, None, None, None]
        return later - self._lap * like(later, later >= self.end + self._lap), remaining
