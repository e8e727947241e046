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

    def drained(self, time: float) -> bool:
        """Nothing is landing, and nothing is on its way."""
        since, is_open = self._changes[-1]
        return not is_open and since <= time

    def dry_from(self, time: float) -> float:
        """When the flow first stopped after `time`; infinite if it has not."""
        stops = (since for since, is_open in self._changes if not is_open and since > time)
        return next(stops, math.inf)
