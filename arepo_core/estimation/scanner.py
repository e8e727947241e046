"""The camera's last few frames, and the scan that they make together."""

import math
import warnings
from collections import deque

import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError

SCAN_FRAMES = 9  # their median has under half the noise of one
MIN_SCAN_FRAMES = 3  # the fewest in which a stray height is outvoted
SCAN_SPAN = 5.0  # s; older frames may show another panel


class Scanner:
    """Makes one scan from the latest frames.

    Frames are [rows, columns] in m, and stamps are in s.
    """

    def __init__(self) -> None:
        self._frames: deque[tuple[float, NDArray[np.float32]]] = deque(maxlen=SCAN_FRAMES)

    def add(self, stamp: float, frame: NDArray[np.float32]) -> bool:
        """Returns whether the frame is new by its stamp."""
        if new := all(stamp != earlier for earlier, _ in self._frames):
            self._frames.append((stamp, frame))
        return new

    def forget_older(self) -> None:
        """Keep only the newest few frames, since the surface has just changed."""
        while len(self._frames) > MIN_SCAN_FRAMES:
            self._frames.popleft()

    def has_seen(self, since: float) -> bool:
        """Whether there are frames enough for a scan after that stamp."""
        return sum(not np.isnan(frame).all() for frame in self._since(since)) >= MIN_SCAN_FRAMES

    def scan(self, since: float = -math.inf) -> NDArray[np.float32]:
        """NaN where no frame showed the cell. Raises InputError if there can be no scan yet."""
        if len(frames := self._since(since)) < MIN_SCAN_FRAMES:
            raise InputError("the estimator is still scanning the surface")
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of unseen cells
            scan = np.nanmedian(frames, axis=0)
        if np.isnan(scan).all():
            raise InputError("the camera sees nothing of the surface")
        return scan

    def _since(self, since: float) -> list[NDArray[np.float32]]:
        newest = max((stamp for stamp, _ in self._frames), default=0.0)
        return [frame for stamp, frame in self._frames if stamp > max(newest - SCAN_SPAN, since)]
