"""Following solid things outside the usual heights, without mistaking dust for them."""

import numpy as np
from numpy.typing import NDArray

from arepo_core.perception.camera import Floats
from arepo_core.perception.grid.islands import CLIFF_NOISES
from arepo_core.perception.grid.patches import PatchGrid, Search

WIDE_PERIOD = 0.7  # s between searches of the camera's whole reach
DUSTY_PERIOD = 3.0  # s between them in dust, where they find little
FLICKER = 0.2  # share of the patches that come and go between two frames; more means dust
STILL_FRAMES = 4  # in a row at one height, which no puff manages


class Lookout:
    """Says where to search each frame, and which of the findings to believe.

    Searching every height is slow and finds more dust, so it is done now and then. What it finds
    counts once the next frame shows it again, and is then searched for in every frame.
    """

    def __init__(self, grid: PatchGrid) -> None:
        self.grid = grid
        count = len(grid.centres)
        self._steady: Floats = np.full(count, np.nan)  # m, as last seen twice in a row
        self._last: Floats | None = None  # m, in the frame before
        self._rumours: Floats = np.full(count, np.nan)  # m, found there but not believed
        self._still = np.zeros(count, int)  # frames in a row at one height
        self._swept_at, self._dusty = -np.inf, False

    def search(self, time: float) -> Search:
        """For the frame taken at `time` s."""
        wide = abs(time - self._swept_at) >= (DUSTY_PERIOD if self._dusty else WIDE_PERIOD)
        if wide:
            self._swept_at = time
        expected = np.where(np.isnan(self._rumours), self._followed, self._rumours)
        return Search(expected, self.grid.reach if wide else None)

    def believe(self, planes: Floats) -> Floats:
        """The frame's planes [n, 3], with NaN for those that are new and at an unusual height."""
        heights, cell, (low, high) = planes[:, 0], self.grid.cell, self.grid.usual
        noise = CLIFF_NOISES * cell.camera.noise
        # The first frame has nothing to go by, and a job begins in clear air.
        last = heights if self._last is None else self._last
        change = np.abs(heights - last)
        self._dusty = bool(np.mean(np.isnan(heights) != np.isnan(last)) > FLICKER)
        again = change < max(cell.surface.target_thickness / 2, noise)
        believed = again | (np.abs(heights - self._followed) < self.grid.band)
        # Dust may hang at the usual heights over a hollow, but never lies behind the surface.
        believed |= (heights >= low) & (heights <= high) & ~(heights > self._followed)
        self._steady = np.where(again, heights, self._steady)
        self._rumours = np.where(believed, np.nan, heights)
        self._still = np.where(change < noise, self._still + 1, 1)
        self._still[np.isnan(heights) | (self._last is None)] = 1
        self._last = heights
        return np.where(believed[:, None], planes, np.nan)

    @property
    def solid(self) -> NDArray[np.bool_]:
        """[n], true on what has stood still below the nozzle, and so is neither dust nor arm."""
        cell = self.grid.cell
        below = self._steady < cell.nozzle.standoff - cell.surface.target_thickness
        return (self._still >= STILL_FRAMES) & below

    @property
    def _followed(self) -> Floats:
        """[n] in m; NaN where the usual heights leave room for a slab to fall or a pass to land."""
        (low, high), target = self.grid.usual, self.grid.cell.surface.target_thickness
        roomy = (self._steady > low + target / 2) & (self._steady < high - target)
        return np.where(roomy, np.nan, self._steady)
