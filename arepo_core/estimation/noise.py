"""How noisy the camera really is, and whether its frames are new."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

ENOUGH = 30  # changes, for a median
EXACT = 0.05  # of the described noise; only a simulator gives less
REMEMBERED_FRAMES = 64  # more than any driver's ring of buffers


class Noise:
    """The deviation of one cell in one frame, measured on cells that should not have changed."""

    def __init__(self, described: float) -> None:
        self.described = self.measured = described  # m
        self._changes: list[NDArray] = []
        self._weight = 1.0

    def note(self, changes: NDArray) -> None:
        """`changes` [n] are in m, each between two sightings of one cell."""
        self._changes.append(changes[np.isfinite(changes)])
        if sum(map(len, self._changes)) >= ENOUGH:
            sizes, self._changes = abs(np.concatenate(self._changes)), []
            middle = len(sizes) // 2
            deviation = 1.05 * float(np.partition(sizes, middle)[middle])  # were they normal
            self.measured += self._weight * (deviation - self.measured)
            self._weight = max(self._weight / 2, 0.1)

    @property
    def exact(self) -> bool:
        return self.measured < EXACT * self.described


class Repeats:
    """Recognises a frame that the camera has sent before, whatever its stamp."""

    def __init__(self) -> None:
        self._digests: deque[int] = deque(maxlen=REMEMBERED_FRAMES)

    def is_repeat(self, frame: NDArray) -> bool:
        if np.isnan(frame).all():  # thick dust always looks alike
            return False
        if (digest := hash(frame.tobytes())) in self._digests:
            return True
        self._digests.append(digest)
        return False
