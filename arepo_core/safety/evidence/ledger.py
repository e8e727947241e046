"""For each cell: the height that it last had, and what was sprayed at it since."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arepo_core.estimation.noise import Noise
from arepo_core.geometry.places import Cells, blurred
from arepo_core.workcell import Workcell

WIDTHS = (0.8, 1.0, 1.25)  # the footprint may be this much narrower or wider than described
GATE = 5.0  # deviations of a frame by which two sightings of one height may differ
UNTOUCHED = 0.1  # deviations of a frame; a smaller deposit is none
WORTH_SEEING = 0.04  # targets; a smaller deposit says too little of the flow
USUAL_FLOW = 1.7  # factor up to which one sighting of growth is believed
ANY_FLOW = 7.0  # factor beyond which growth has some other cause
METER_RANGE = (0.4, 2.3)  # factors beyond which a reading is not believed on its own
CONFIDENCE = 3.0  # deviations, so that noise alone does not stop a job
LATENESS = 0.5  # s by which a frame may be older than its stamp
HAZE_MEMORY = 0.98  # for each frame
HAZY, VERY_HAZY = 0.001, 0.03  # shares of the sightings that prove to have been dust


class Growth(NamedTuple):
    """Some cells' growth and what should have caused it, in seconds of the described flow."""

    seen: float
    commanded: float
    least: float  # of the commanded, for any of the footprint's WIDTHS
    most: float
    metered: float  # NaN unless a meter read all the while
    variance: float  # of `seen`

    @property
    def error(self) -> float:
        """The most by which `seen` may be off."""
        return CONFIDENCE * self.variance**0.5

    @property
    def flows(self) -> tuple[float, float]:
        """The lowest and the highest flow factor that could have given this growth."""
        return (self.seen - self.error) / self.most, (self.seen + self.error) / self.least


class Ledger:
    """Pairs each cell's growth with what was sprayed at it.

    Maps are [rows, columns] in m. `scan` is NaN where it showed nothing.
    """

    def __init__(self, cell: Workcell, scan: NDArray) -> None:
        self.cell, self.noise = cell, Noise(cell.camera.noise)
        self.height = np.array(scan, np.float32)
        self.laid = np.zeros((len(WIDTHS), *scan.shape), np.float32)  # at the described flow
        self.streak = np.zeros_like(self.height)  # sightings in a row that agree
        self.steady = self.height.copy()  # the lower of the last two sightings, where just seen
        # Frames may be later than their stamps, and then lack what was laid just before.
        self.recent, self._owed = np.zeros((2, *scan.shape), np.float32)
        self._metered = np.zeros_like(self.height)
        self._last, self._laid_since_last = self.height.copy(), np.zeros_like(self.height)
        self._leapt = np.zeros(scan.shape, bool)  # the last sighting was inexplicably high
        self._ghosts, self._checks = 0.0, 1 / HAZY
        # Of spraying, for a metre in each cell. Near an edge, part of the spray misses the surface.
        landing = blurred(cell, cell.surface.mask.astype(np.float32)).clip(min=0.3)
        self._seconds = cell.surface.cell_area / cell.spray.placed_flow / landing

    @property
    def gate(self) -> float:
        return GATE * max(self.noise.measured, self.noise.described)

    @property
    def untouched(self) -> float:
        return UNTOUCHED * self.noise.described

    @property
    def hazy(self) -> bool:
        """Whether dust is being taken for surface, so that no growth can be called too much."""
        return self.witnesses > 1

    @property
    def witnesses(self) -> int:
        """How many sightings make a height sure. Dust that reads as surface calls for more."""
        haze = (self._ghosts - 1) / self._checks
        return 1 + (haze > HAZY) + (haze > VERY_HAZY)

    def lay(self, deposits: NDArray, meter: float) -> None:
        """`deposits` has a map for each of WIDTHS, and `meter` is the metered flow factor."""
        self.laid += deposits
        self.recent += deposits[-1]
        self._laid_since_last += deposits[-1]
        self._metered += np.where(deposits[1] > self.untouched / 10, meter * deposits[1], 0)

    def wait(self, duration: float) -> None:
        self.recent *= math.exp(-duration / LATENESS)

    @property
    def explained(self) -> NDArray:
        """The most that each cell can have grown at the described flow."""
        return self.laid[-1] + self._owed

    def look(self, frame: NDArray) -> None:
        seen, change, since = ~np.isnan(frame), frame - self._last, self._laid_since_last
        still = seen & (since < self.untouched)
        self.noise.note(change[still])
        ghosts = (change < -self.gate) & self._leapt
        np.copyto(self._leapt, change > USUAL_FLOW * since + self.gate, where=seen)
        self._ghosts = HAZE_MEMORY * self._ghosts + np.count_nonzero(ghosts)
        self._checks = HAZE_MEMORY * self._checks + np.count_nonzero(seen) + 1
        agrees = (abs(change) < self.gate) & (since < self.gate)
        np.copyto(self.streak, self.streak * agrees + 1, where=seen)
        self.steady = np.minimum(frame, self._last)
        np.copyto(self._last, frame, where=seen)
        since[seen] = 0

    def settle(self, frame: NDArray) -> tuple[Growth, Growth]:
        """Account for what `frame`, the last looked at, shows of the fresh deposit.

        Returns all of it, and the part that was laid while the meter read outside METER_RANGE.
        """
        laid, most = self.laid[1], self.laid.max(0)
        worth, growth = WORTH_SEEING * self.cell.surface.target_thickness, frame - self.height
        fresh = (laid > worth) | ((self._owed > worth) & (self.recent < self.gate / GATE / 2))
        sure = self.streak >= np.maximum(self.witnesses, 1 + (growth > USUAL_FLOW * most))
        cells = (
            fresh
            & sure
            & (growth > -self.gate)
            & (growth < ANY_FLOW * most + self._owed + self.gate)
        )
        variance = 2 * (self.gate / GATE) ** 2 * self._seconds
        maps = growth, laid, self.laid.min(0), most, self._metered, variance
        terms = np.stack(maps)[:, cells] * self._seconds[cells]
        odd = (terms[4] < METER_RANGE[0] * terms[1]) | (terms[4] > METER_RANGE[1] * terms[1])
        first_seen = np.isnan(self.height) & ~np.isnan(frame) & (self.streak > self.witnesses)
        self.rebase(cells | first_seen, frame)
        return Growth(*terms.sum(1).tolist()), Growth(*terms[:, odd].sum(1).tolist())

    def rebase(self, cells: Cells, frame: NDArray) -> None:
        np.copyto(self.height, frame, where=cells)
        np.copyto(self._owed, self.recent, where=cells)
        np.copyto(self.laid, 0, where=cells)
        np.copyto(self._metered, 0, where=cells)
