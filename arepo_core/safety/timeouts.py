"""Noticing that an input has gone quiet, is out of date, or never came."""

import math

# Each leaves room for a tick and a hop within its promise: 0.3 s, 2 s and three periods.
POSE_TIMEOUT = 0.23  # s
CAMERA_TIMEOUT = 1.9  # s
DECISION_TIMEOUT = 2.7  # periods

CLOCK_SKEW = 0.25  # s that a stamp may lie ahead of our clock


class StreamTimeout:
    """Watches one stream of stamped messages. Times are in seconds.

    With `from_stamp`, the timeout runs from a message's stamp and not from its arrival, so that a
    slow chain of nodes cannot hide for how long its source has been silent.
    """

    def __init__(self, name: str, timeout: float, from_stamp: bool = False) -> None:
        self.name = name
        self.timeout = timeout
        self._from_stamp = from_stamp
        self._heard: float | None = None
        self._stamp = -math.inf
        self._refusal = ""

    def feed(self, now: float, stamp: float) -> bool:
        """Note a message, and say whether it is news: fresh, and later than all before it."""
        if self._heard is not None and now < self._heard:
            self._stamp = -math.inf  # the clock jumped back
        if stamp > now + CLOCK_SKEW:
            self.refuse(f"it is stamped {stamp - now:.2f} s in the future; check the clocks")
        elif stamp < now - self.timeout:
            self.refuse(f"it arrives {now - stamp:.2f} s after its stamp")
        elif stamp <= self._stamp:
            self.refuse("its stamp does not advance")
        else:
            self._heard, self._stamp, self._refusal = now, stamp, ""
            return True
        return False

    def refuse(self, reason: str) -> None:
        """Note a message that cannot be used. It counts as silence, with a better explanation."""
        self._refusal = reason

    def complaint(self, now: float) -> str:
        """Why the input cannot be trusted now; empty if it can."""
        if self._heard is not None and now >= self._heard:
            since = min(self._heard, self._stamp) if self._from_stamp else self._heard
            if now - since <= self.timeout:
                return ""
        if self._refusal:
            return f"no usable {self.name}: {self._refusal}"
        if self._heard is None:
            return f"no {self.name} yet"
        if now < self._heard:
            return "the clock jumped back"
        return f"no {self.name} for {self.timeout:.2g} s"
