"""When material lands, given when the valve was told to open and shut."""

import math
from collections import deque

HISTORY = 32  # changes; poses may arrive after the valve has changed again


class ValveLog:
    """Remembers the valve's commands, to tell when material is landing.

    A command takes effect at the surface `delay` seconds later.
    """

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self._changes = deque([(-math.inf, False)], maxlen=HISTORY)  # when it takes effect; open

    def note(self, time: float, is_open: bool) -> None:
        if is_open != self._changes[-1][1]:
            self._changes.append((time + self.delay, is_open))

    def flowing(self, time: float) -> bool:
        return next((is_open for since, is_open in reversed(self._changes) if since <= time), False)

    def open_time(self, start: float, end: float) -> float:
        """For how many seconds material lands between two times, by the commands so far."""
        seconds = 0.0
        for since, is_open in reversed(self._changes):
            seconds += is_open * max(end - max(since, start), 0.0)
            if (end := min(end, since)) <= start:
                break
        return seconds

    @property
    def told_open(self) -> bool:
        return self._changes[-1][1]

    @property
    def switched_at(self) -> float:
        """When the last change was commanded."""
        return self._changes[-1][0] - self.delay

    def drained(self, time: float) -> bool:
        """Nothing is landing, and nothing is on its way."""
        since, is_open = self._changes[-1]
        return not is_open and since <= time

    def dry_from(self, time: float) -> float:
        """When the flow first stopped after `time`; infinite if it has not."""
        stops = (since for since, is_open in self._changes if not is_open and since > time)
        return next(stops, math.inf)
