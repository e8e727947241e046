"""When the estimator updates: once a period, and straight after a frame if the camera allows it."""

import math

SLACK = 0.1  # share of a period by which an update may be early or late
SMOOTHING = 0.2  # weight of the newest gap between frames


class Cadence:
    """Says when the estimator is next to update.

    Times are in seconds. The updates drift into step with a camera that can keep the period.
    """

    def __init__(self, period: float) -> None:
        self._period, self._slack = period, SLACK * period
        self._due = self._framed = -math.inf
        self._frame_gap = period

    def triggers(self, now: float) -> bool:
        """Note the arrival of a frame, and say whether to update at once."""
        gap, self._framed = min(abs(now - self._framed), 2 * self._period), now
        self._frame_gap += SMOOTHING * (max(gap, 1e-6) - self._frame_gap)
        return self._in_step(now) and now >= self._due - self._slack

    def updated(self, now: float) -> float:
        """Note an update. Returns how long to wait for a frame to trigger the next."""
        late = now - self._due
        # Half of it is made up for: all would never meet the camera, and none would bias the rate.
        self._due = now + self._period - (late / 2 if abs(late) < 2 * self._slack else 0.0)
        return self._due - now + self._slack * self._in_step(now)

    def _in_step(self, now: float) -> bool:
        """Whether frames are coming, and some number of them takes about a period."""
        miss = abs(math.remainder(self._period, self._frame_gap))
        return 0 <= now - self._framed < 2 * self._period and miss <= self._slack
