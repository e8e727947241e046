"""Whether the flow meter is to be believed.

Flows are factors on the described flow, and volumes are seconds of it.
"""

import math

import numpy as np

from arepo_core.errors import InputError
from arepo_core.safety.evidence.ledger import METER_RANGE, Growth

DROPPED = "going on without the flow meter, which reads"

NO_FLOW = 0.2  # below it, what is seen may be noise or spatter
LEAST_FLOW = 0.55  # that one sensor alone can vouch for
AGREEMENT = (0.65, 1.4)  # of the growth seen over the growth metered
OTHER_UNITS = 20.0  # no pump gives so much
IMPOSSIBLE = 100.0  # a mistake in the caller, and no fault of the meter
STROKE = 0.8  # s of readings that one stop of a piston pump may cover
STUCK_AFTER = 2.0  # s of one reading; a real flow is never so steady
VERDICT_SPAN = 1.5  # the least volume on which the camera is blamed
ODD_SPAN = 0.1  # the least volume on which the camera judges a reading that is far off
SHARPNESS = 0.7  # the most by which it may then be off, over how far off the reading is


def check_reading(reading: float, described: float) -> None:
    """Raise InputError for a flow, in m^3/s, that a caller cannot have meant. NaN is none.

    A meter at rest reads a little to either side of zero.
    """
    if reading < -NO_FLOW / 2 * described or reading > IMPOSSIBLE * described:
        raise InputError(f"a flow of {reading:g} m^3/s is impossible; spray.flow is {described:g}")


class MeterCheck:
    """Holds the meter against the camera, and drops it for the rest of the job if it is wrong.

    `notice` then says why.
    """

    def __init__(self) -> None:
        self.notice = self.fault = ""
        self.reading = math.nan
        self.odd_for = 0.0  # s that the readings have been outside METER_RANGE
        self.agrees = False  # with the camera, lately
        self.confirmed: Growth | None = None  # what the camera saw of the odd readings, if alike
        self._level = 1.0  # the flow on which the camera last agreed with it
        self._was_usual, self._same_for = False, 0.0
        self._was_high = False
        self._odd = np.zeros(len(Growth._fields))

    @property
    def least_flow(self) -> float:
        """The lowest flow to act on. It is lower where two sensors say that the pump is weak."""
        return (
            LEAST_FLOW if self.notice else min(max(AGREEMENT[0] * self._level, NO_FLOW), LEAST_FLOW)
        )

    @property
    def in_doubt(self) -> bool:
        """Whether only the camera can tell if the pump or the meter is at fault."""
        return self.odd_for > STROKE and not self.notice

    @property
    def trusted(self) -> bool:
        if self.notice or self.in_doubt:
            return False
        dips = self.reading < METER_RANGE[0] and self._was_usual
        return dips or not self.odd_for

    def hear(self, reading: float, duration: float) -> None:
        """The mean `reading` over `duration` s with the valve open; NaN if there is none."""
        if math.isnan(reading) or self.notice:
            return
        usual = min(METER_RANGE[0], self.least_flow) <= reading <= METER_RANGE[1]
        self._same_for = (self._same_for + duration) * (reading == self.reading)
        self.reading, self._was_usual = reading, self._was_usual or usual
        self.odd_for = (self.odd_for + duration) * (not usual)
        self._was_high = self._was_high or reading > METER_RANGE[1]
        if usual:
            self._odd[:], self.confirmed = 0, None
        if abs(reading) > OTHER_UNITS and self.odd_for > STROKE:
            self.notice = f"{DROPPED} {reading:.0f} times spray.flow; it must give m^3/s"

    def compare(self, lately: Growth | None, odd: Growth) -> None:
        """`odd` is the newest frame's growth under readings outside METER_RANGE."""
        if lately and not math.isnan(lately.metered):
            self.agrees = self._matches(lately)
            if self.agrees and not self.odd_for:
                self._level = lately.metered / lately.commanded
        self._odd += odd
        span = Growth(*self._odd.tolist())
        sharp = span.error < SHARPNESS * abs(span.metered - span.commanded)
        if not (self.in_doubt and sharp and span.commanded > ODD_SPAN):
            return
        if self._matches(span) and not LEAST_FLOW < span.seen / span.commanded < 1 / LEAST_FLOW:
            self.confirmed, self._level = span, span.metered / span.commanded
            self.odd_for *= not NO_FLOW < self._level < METER_RANGE[0]

    def give_up(self) -> None:
        """The camera has had its look, and could not tell."""
        self.notice = f"{DROPPED} {self.reading:.2f} times spray.flow; nothing bears that out"

    def forget(self) -> None:
        self.odd_for, self.confirmed, self.fault = 0.0, None, ""

    def _matches(self, span: Growth) -> bool:
        """Of two sensors that disagree, the one that is further from `spray.flow` is blamed."""
        (lowest, highest), metered = span.flows, span.metered / span.commanded
        matches = highest > AGREEMENT[0] * metered and lowest < AGREEMENT[1] * metered + NO_FLOW / 2
        seen = span.seen / span.commanded
        if matches or self.notice or not METER_RANGE[0] < seen < METER_RANGE[1]:
            return matches and not self.notice
        stuck = self._same_for > STUCK_AFTER and seen > LEAST_FLOW
        if stuck or self._was_high or metered <= 0 or abs(math.log(metered)) > abs(math.log(seen)):
            self.notice = f"{DROPPED} {metered:.2f} times spray.flow where {seen:.2f} is seen"
        elif span.commanded > VERDICT_SPAN:
            self.fault = (
                f"the camera sees {seen / metered:.2f} of the flow that the meter reads, and the "
                "meter agrees with spray.flow; check spray.rebound, the hose and the camera's scale"
            )
        return False
