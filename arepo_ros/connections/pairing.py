"""Pairing left and right images by their stamps, so that a dropped frame never cross-pairs."""

from collections import deque
from typing import Generic, TypeVar

from arepo_core.errors import InputError

Frame = TypeVar("Frame")

TOLERANCE = 0.002  # s; well under the frame interval of any camera
WAITING = 8  # frames that one side may run ahead


class StereoPairs(Generic[Frame]):
    """Holds each side's frames until the other side brings one of the same stamp."""

    def __init__(self) -> None:
        self._waiting = [deque[tuple[float, Frame]](maxlen=WAITING) for _ in range(2)]
        self._last_stamps = [0.0, 0.0]

    def add(self, side: int, stamp: float, frame: Frame) -> tuple[Frame, Frame] | None:
        """`side` is 0 for left and 1 for right. Returns (left, right) if this completes a pair."""
        if not stamp:
            raise InputError("stereo images need stamps, or a dropped one would cross-pair")
        previous, self._last_stamps[side] = self._last_stamps[side], stamp
        if abs(stamp - previous) <= TOLERANCE:
            self._waiting[side].clear()
            raise InputError("two images in a row have one stamp, which cannot tell them apart")
        for other_stamp, other in self._waiting[1 - side]:
            if abs(other_stamp - stamp) <= TOLERANCE:
                self._waiting[side].clear()
                while self._waiting[1 - side].popleft()[0] != other_stamp:
                    pass  # an earlier frame, whose partner was dropped
                return (other, frame) if side else (frame, other)
        self._waiting[side].append((stamp, frame))
        return None

    @property
    def unmatched(self) -> bool:
        """Whether images keep coming that find no partner."""
        return any(len(waiting) == WAITING for waiting in self._waiting)
