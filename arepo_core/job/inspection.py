"""The verdict on a finished layer. It rests on what the camera saw, and never on the estimate."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from arepo_core.estimation.noise import Noise
from arepo_core.estimation.scan import SCAN_NOISE
from arepo_core.geometry.places import centre, place
from arepo_core.spray.metrics import fineness, goal_surface, limits
from arepo_core.workcell import Workcell

SETTLING_TIME = 0.5  # s after the last material has landed, before a frame counts
MIN_SIGHTINGS = 3  # that agree; dust that reads as surface does not hold still for so many
MAX_SIGHTINGS = 64  # of one cell, so that a noisy camera cannot draw the inspection out
PRECISION = 0.06  # of the tolerance: the deviation to which a cell's height is averaged
SLACK = 0.25  # of the tolerance: by how much an accepted cell might truly lie beyond it
CONFIDENCE = 3.0  # deviations, so that noise alone does not decide a verdict
PLAIN = 4.5  # deviations from its limits at which a cell needs no more sightings
WARY = 2.5  # deviations within which a cell that passes is mended all the same
CHANGE = 3.5  # deviations of a frame, beyond which a sighting is not of the same height
REPLACED = 0.9  # share of the cells that must have changed, for another panel
WATCH_TIME = 120.0  # s for which newer views still count


class Verdict(StrEnum):
    """How a job that ran to its end turned out."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNVERIFIED = "unverified"


@dataclass(frozen=True)
class Judgement:
    """A verdict, with its cause and place."""

    verdict: Verdict
    reason: str


def judge(
    cell: Workcell, heights: NDArray, substrate: NDArray, doubt: NDArray | float = 0.0
) -> Judgement:
    """Maps are [rows, columns] in m, NaN where unseen. `doubt` is how far a height may be off."""
    surface = cell.surface
    mask, tolerance = surface.mask, surface.tolerance
    lowest, highest = _limits(cell, substrate)
    error = np.where(mask, np.maximum(lowest - heights, heights - highest), np.nan)
    thin = heights - lowest < highest - heights
    # What the slack does not cover.
    beyond = np.maximum(doubt - SLACK * np.where(thin, fineness(cell), tolerance), 0.0)
    failed, off = (
        error > beyond,
        abs(heights - goal_surface(cell, counted_substrate(cell, substrate))),
    )
    if failed.any():
        worst = np.where(failed, error, 0.0)
        index, unseen = worst.argmax(), np.count_nonzero(np.isnan(heights) & mask)
        return Judgement(
            Verdict.REJECTED,
            f"{(failed & thin).sum()} of {mask.sum()} cells are too thin and "
            f"{(failed & ~thin).sum()} too thick; the worst is {1e3 * off.flat[index]:.1f} "
            f"mm too {'thin' if thin.flat[index] else 'thick'} at {place(cell, worst)}"
            + f"; {unseen} cells were not seen"
            * bool(unseen),
        )
    for cells, cause in (
        (np.isnan(heights), "were not seen after the last material landed"),
        (np.isnan(lowest), "were not seen before spraying, so their thickness is unknown"),
        (error > -beyond, "were not seen sharply enough to judge"),
    ):
        if (unsure := cells & mask).any():
            where = place(cell, centre(unsure))
            reason = f"{unsure.sum()} of {mask.sum()} cells {cause}, around {where}"
            return Judgement(Verdict.UNVERIFIED, reason)
    off = np.where(mask, off, np.nan)
    reason = (
        f"every cell was seen within {1e3 * tolerance:g} mm of the target; the worst is "
        f"{1e3 * np.nanmax(off):.1f} mm off at {place(cell, off)}"
    )
    if surface.min_thickness:
        reason += f"; the thinnest is {1e3 * (heights - substrate)[mask].min():.1f} mm thick"
    return Judgement(Verdict.ACCEPTED, reason)


def counted_substrate(cell: Workcell, substrate: NDArray) -> NDArray:
    """A level can be judged where the substrate was never seen, unless a thickness counts too."""
    return substrate if cell.surface.counts_thickness else np.nan_to_num(substrate)


def _limits(cell: Workcell, substrate: NDArray) -> tuple[NDArray, NDArray]:
    return limits(cell, counted_substrate(cell, substrate))


class Inspection:
    """Builds the newest clear view of each cell, from the frames taken after `landed`, in s.

    A cell's height is the mean of its latest sightings. A few in a row that agree with each other
    and not with that mean replace it, so a slab that falls is seen at once, and dust never is.
    `substrate` [rows, columns] is the first scan, in m, NaN where it showed nothing.
    """

    def __init__(self, cell: Workcell, substrate: NDArray, landed: float) -> None:
        self.cell, self.substrate, self.landed = cell, substrate, landed
        self.frames, self.hidden = 0, 1.0  # the share of the cells that the newest did not show
        self.replaced = False  # the camera now looks at another panel
        self._judged = False  # or at least seen well enough for that
        shape, self._mask = cell.surface.shape, cell.surface.mask
        self._mean, self._count = np.zeros(shape), np.zeros(shape)
        self._rival, self._rival_count = np.zeros(shape), np.zeros(shape)
        self._last = np.full(shape, np.nan)
        self._camera = Noise(cell.camera.noise)
        self._lowest, self._highest = _limits(cell, substrate)

    def add(self, stamp: float, frame: NDArray) -> None:
        """`frame` is [rows, columns] in m, NaN where unseen."""
        if not SETTLING_TIME <= stamp - self.landed <= WATCH_TIME:
            return
        seen = np.isfinite(frame) & self._mask
        frame = np.where(seen, frame, np.nan)
        known = seen & (self._count >= MIN_SIGHTINGS)
        moved = abs(frame - self._mean)[known] > self.cell.surface.target_thickness / 3
        # Until the layer has been judged, a layer that is gone is a layer that fell.
        self._judged = self._judged or not self.lacking.any()
        if self._judged and known.sum() > self._mask.sum() / 2:
            self.replaced = bool(moved.mean() > (0.5 if self.replaced else REPLACED))
        if self.replaced:
            return
        self.frames, self.hidden = self.frames + 1, 1 - float(seen[self._mask].mean())
        self._camera.note((frame - self._last)[seen])
        self._last[seen] = frame[seen]
        gate = CHANGE * self._noise
        agrees = abs(frame - self._mean) <= gate * np.sqrt(1 + 1 / self._count.clip(min=1))
        agrees &= self._count > 0
        self._count = np.minimum(self._count + agrees, max(self._wanted, self._count.max()))
        self._mean += np.where(agrees, frame - self._mean, 0.0) / self._count.clip(min=1)

        differs = seen & ~agrees
        backs = differs & (abs(frame - self._rival) <= math.sqrt(2) * gate)
        self._rival_count = np.where(seen, differs + backs * self._rival_count, self._rival_count)
        self._rival += np.where(differs, frame - self._rival, 0.0) / self._rival_count.clip(min=1)
        wins = self._rival_count >= np.minimum(self._count + 1, MIN_SIGHTINGS)
        self._mean[wins], self._count[wins] = self._rival[wins], self._rival_count[wins]
        self._rival_count[wins] = 0

    @property
    def heights(self) -> NDArray:
        """[rows, columns] m; NaN where too few frames showed the cell."""
        return np.where(self._count >= MIN_SIGHTINGS, self._mean, np.nan)

    @property
    def glimpsed(self) -> NDArray[np.bool_]:
        """[rows, columns] whether any frame showed the cell."""
        return self._count > 0

    @property
    def lacking(self) -> NDArray:
        """[rows, columns] how many more sightings each cell should have.

        A cell that is far from its limits needs fewer.
        """
        gap = np.minimum(abs(self._mean - self._lowest), abs(self._mean - self._highest))
        plain = (self._count > MIN_SIGHTINGS) & (gap > PLAIN * self._deviation)
        return (self._wanted - self._count).clip(min=0) * (self._mask & ~plain)

    @property
    def shortfall(self) -> NDArray:
        """[rows, columns] m by which each cell may be too thin; NaN where that is not known."""
        first_scan = SCAN_NOISE * self._noise * self.cell.surface.counts_thickness
        lack = self._lowest + WARY * np.hypot(self._deviation, first_scan) - self.heights
        return lack.clip(min=0) * self._mask

    def judgement(self, offset: NDArray | float = 0.0) -> Judgement:
        """`offset` is how far the camera has moved since the first scan, in m at each cell."""
        self._judged = True
        return judge(self.cell, self.heights, self.substrate, CONFIDENCE * self._deviation + offset)

    @property
    def beyond_slack(self) -> bool:
        """Whether some cell is further out of tolerance than an accepted one may be."""
        doubt = 2 * SLACK * fineness(self.cell)
        return judge(self.cell, self.heights, self.substrate, doubt).verdict is Verdict.REJECTED

    @property
    def _deviation(self) -> NDArray:
        return self._noise / np.sqrt(self._count.clip(min=1))

    @property
    def _noise(self) -> float:
        return max(self._camera.measured, self._camera.described / 2)

    @property
    def _wanted(self) -> int:
        sightings = (self._noise / (PRECISION * fineness(self.cell))) ** 2
        return int(np.clip(sightings, MIN_SIGHTINGS + 1, MAX_SIGHTINGS))
