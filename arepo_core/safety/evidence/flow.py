"""Whether as much is landing as `spray.flow` says, by the camera and the meter.

Flows are factors on the described flow, and volumes are seconds of it.
"""

import math
from bisect import bisect
from collections import deque

import numpy as np

from arepo_core.safety.evidence.ledger import Growth
from arepo_core.safety.evidence.meter import LEAST_FLOW, NO_FLOW, MeterCheck

HIGH_FLOW, HIGH_FLOW_SPAN = 1.9, 0.7  # and the volume over which it is judged
TURNED_DOWN, DEAF, DEAF_SPAN = 0.6, 1.6, 2.0  # a pump's share; the leap in flow; and its volume
NO_FLOW_SPAN = 1.0  # well over the longest stop of a piston pump, 0.6 s
LITTLE_FLOW = 0.33  # over that span; what was laid before the flow stopped is still coming to light
METER_SPAN = 2.0  # over which the meter is judged; long enough to average a piston's strokes
# Volumes, and the least flow over each that goes unchallenged. A camera that understates would
# look the same, so only a meter can vouch for less.
WEAK_FLOWS = ((8.0, 0.48), (30.0, LEAST_FLOW))
KEPT = 4000  # frames, which cover the longest span at any rate of the camera


class FlowCheck:
    """Finds fault with a flow that is far from the described one.

    `flow` is `spray.flow`, in m^3/s. `fault` is empty while all agree.
    """

    def __init__(self, flow: float) -> None:
        self.fault, self.meter = "", MeterCheck()
        self._flow = flow
        # Running totals, the newest last, so that any span is a difference.
        self._totals: deque[np.ndarray] = deque([np.zeros(len(Growth._fields) + 1)], maxlen=KEPT)

    def hear(self, growth: Growth, odd: Growth, inflated: bool, pump: float = 1.0) -> None:
        """`odd` is the part for which the meter read far off. Dust may have `inflated` both.

        `pump` is the share of its highest flow at which the pump should be running.
        """
        if not growth.commanded:
            return
        self._totals.append(self._totals[-1] + np.nan_to_num([*growth, math.isnan(growth.metered)]))
        if not inflated:
            self.meter.compare(self._latest(METER_SPAN), odd)
            self.fault = self.fault or self._deaf(pump) or self._too_much() or self.meter.fault
        self.fault = self.fault or self._nothing() or self._too_little()

    def forget(self) -> None:
        """At a `start`. What was found before may have been mended."""
        self.fault, self._totals = "", deque([self._totals[-1]], maxlen=KEPT)
        self.meter.forget()

    def _latest(self, volume: float) -> Growth | None:
        """The newest growths that cover `volume`, together; None if too few do."""
        newest = self._totals[-1]
        index = bisect(self._totals, newest[1] - volume, key=lambda total: total[1])
        if not index:
            return None
        *sums, unmetered = (newest - self._totals[index - 1]).tolist()
        growth = Growth(*sums)
        return growth._replace(metered=math.nan) if unmetered else growth

    def _too_much(self) -> str:
        for span in (self._latest(HIGH_FLOW_SPAN), self.meter.confirmed):
            if span and span.flows[0] > HIGH_FLOW:
                return self._mismatch(span, "more than the nozzle can outrun")
        return ""

    def _deaf(self, pump: float) -> str:
        """Whether the flow leaps, against what is commanded, once the pump is turned down."""
        span, whole = self._latest(DEAF_SPAN), Growth(*self._totals[-1][:-1].tolist())
        if pump > TURNED_DOWN or not span:
            return ""
        if span.flows[0] < DEAF * max(whole.flows[0], 1.0) and not self._too_much():
            return ""
        return (
            "the pump does not slow down when it is told to, or it surges: far more lands than "
            "is commanded; check the pump, and that it hears spray/flow_command"
        )

    def _nothing(self) -> str:
        meter, span = self.meter, self._latest(NO_FLOW_SPAN)
        cause = "the pump may be dry, the hose blocked or the valve stuck shut"
        if meter.confirmed and meter.in_doubt and meter.confirmed.flows[1] < 2 * NO_FLOW:
            return f"the meter shows no flow, and no material is seen to land; {cause}"
        vouched = meter.trusted and meter.reading < 2 * LITTLE_FLOW  # as a weak pump's would be
        if not span or span.flows[1] >= (NO_FLOW if vouched else LITTLE_FLOW):
            return ""
        if meter.reading > 2 * NO_FLOW and not meter.notice:
            cause = "yet the meter shows flow, so the hose may have burst"
        return f"almost no material is seen to land; {cause}, or the frames are stale or flipped"

    def _too_little(self) -> str:
        for volume, least in () if self.meter.agrees else WEAK_FLOWS:
            if (span := self._latest(volume)) and span.seen + span.error < least * span.commanded:
                return self._mismatch(span, "and no meter bears that out")
        return ""

    def _mismatch(self, span: Growth, remark: str) -> str:
        factor = span.seen / span.commanded
        return (
            f"the camera sees a flow of {factor:.2g} times spray.flow, {remark}; check the pump "
            f"and the camera's scale, or set spray.flow to {factor * self._flow:.2g}"
        )
