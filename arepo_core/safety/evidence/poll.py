"""Judges scattered sightings together, since thick dust may show no cell twice in a row."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from arepo_core.safety.evidence.ledger import Ledger

SHORT, LONG = 1.5, 6.0  # s of frames
SHARE = 0.04  # of their sightings that must be off
LEAST = {SHORT: 8, LONG: 16}  # and how many
FLIPPED = "the camera has moved, or its frames are flipped or misplaced"


class Poll:
    """Notices that cells at which nothing was sprayed are changing, all over the surface."""

    def __init__(self) -> None:
        self._frames: deque[tuple[float, NDArray, int, int]] = deque()
        self._began = math.inf

    def hear(self, time: float, changes: NDArray, gate: float, ledger: Ledger) -> str:
        """`changes` [n] m are of cells that nothing was sprayed at. Returns a fault, if any."""
        low, high = np.count_nonzero(changes < -gate), np.count_nonzero(changes > gate)
        self._frames.append((time, changes, int(low), int(high)))
        self._began = min(self._began, time)
        while time - self._frames[0][0] > LONG:
            self._frames.popleft()
        if ledger.hazy or not (low or high):
            return ""
        falls, rises = self._off(time, SHORT)
        if falls and rises:
            return f"parts of the surface rise as others fall; {FLIPPED}"
        if falls or rises:
            lately = np.concatenate([it for at, it, *_ in self._frames if time - at < SHORT])
            first, middle, third = np.quantile(lately, [0.25, 0.5, 0.75])
            if third - first < ledger.gate and abs(middle) > gate:
                return f"all the surface is {1e3 * middle:+.0f} mm off; the camera has moved"
        # By then, dust that reads as surface has given itself away.
        if time - self._began > LONG and self._off(time, LONG)[1] and not self._sudden(time):
            return f"the surface rises where nothing is sprayed; something is in the way, {FLIPPED}"
        return ""

    def _off(self, time: float, span: float) -> tuple[bool, bool]:
        """Whether many sightings were low in the last `span` s, and whether many were high."""
        rows = [(len(it), low, high) for at, it, low, high in self._frames if time - at < span]
        count, low, high = np.sum(rows, 0)
        least = max(SHARE * count, LEAST[span])
        return low >= least, high >= least

    def _sudden(self, time: float) -> bool:
        """Whether the rise is so new that a closer check may yet say where it is."""
        return sum(high for at, _, _, high in self._frames if time - at > SHORT) < LEAST[SHORT]
