"""Whether the camera, the meter and `spray.flow` agree on how much is landing.

Flows are factors on the described flow, and volumes are seconds of it.
"""

import math
from collections import deque

import numpy as np

from arepo_core.evidence.ledger import Growth

NO_FLOW, WEAK_FLOW, HIGH_FLOW = 0.2, 0.4, 1.9
WEAK_JOB = 0.56  # over much of a job; the budget of volume would run out before its end
# Each is judged over this volume. The shortest that is low outlasts two strokes of a piston pump.
NO_FLOW_SPAN, WEAK_FLOW_SPAN, HIGH_FLOW_SPAN, METER_SPAN = 1.2, 10.0, 0.7, 2.0
METER_RANGE = (WEAK_FLOW, 2.3)  # readings beyond it are not believed on their own
METER_AGREEMENT = (0.65, 1.4)  # of the growth seen over the growth metered
OTHER_UNITS = 20.0  # no pump gives so much
STROKE = 0.65  # s for which a piston pump's flow may stop
METER_PATIENCE = 2.0  # s of such readings, where dust keeps the camera from judging them
BLIND = 0.04  # share of the cells in view
CONFIDENCE = 3.0  # deviations
KEPT = 2000  # frames


class FlowCheck:
    """`flow` is `spray.flow`. `fault` and `notice` are empty while all agree."""

    def __init__(self, flow: float) -> None:
        self.fault = self.notice = ""
        self.meter_confirmed = False  # the camera bears it out
        self._planned, self._flow = 0.0, flow
        self._growths: deque[Growth] = deque(maxlen=KEPT)
        self._total = np.zeros(2)  # seen and commanded
        self._reading, self._odd_for, self._was_plausible = math.nan, 0.0, False
        self._in_view = 1.0

    @property
    def trusts_meter(self) -> bool:
        if self.notice or not self._odd_for:
            return not self.notice
        stroke = self._was_plausible and self._odd_for <= STROKE
        return self._reading < METER_RANGE[0] and (stroke or self.meter_confirmed)

    def hear_meter(self, reading: float, duration: float) -> None:
        """The mean `reading` over `duration` s with the valve open; NaN if there is none."""
        if math.isnan(reading) or self.notice:
            return
        plausible = METER_RANGE[0] <= reading <= METER_RANGE[1]
        self._odd_for = 0.0 if plausible else self._odd_for + duration
        self._reading, self._was_plausible = reading, self._was_plausible or plausible
        if abs(reading) > OTHER_UNITS and self._odd_for > STROKE:
            self._drop_meter(f"reads {reading:.0f} times spray.flow; it must give m^3/s")
        elif self._odd_for > METER_PATIENCE and self._in_view < BLIND and not self.trusts_meter:
            self.fault = (
                f"the meter reads {reading:.2f} times spray.flow, and dust keeps the camera from "
                "checking it; look at the pump, the hose and the meter"
            )

    def hear_growth(self, growth: Growth, in_view: float) -> None:
        """`in_view` is the share of the cells that the frame showed."""
        self._in_view += 0.3 * (in_view - self._in_view)
        if growth.commanded:
            self._growths.appendleft(growth)
            self._total += growth.seen, growth.commanded
            spans = self._latest(NO_FLOW_SPAN, WEAK_FLOW_SPAN, HIGH_FLOW_SPAN, METER_SPAN)
            self._compare_meter(spans[-1])
            self.fault = self.fault or self._compare_command(*spans[:-1])

    def begin(self, planned: float) -> None:
        """At a `start`, with this volume ahead. What was found before may have been mended."""
        self._planned = planned
        self.fault, self._odd_for, self._total = "", 0.0, np.zeros(2)
        self._growths.clear()

    def _latest(self, *spans: float) -> list[Growth | None]:
        """For each span, the sum of the newest growths that cover it; None if too few do."""
        covered, rows = 0.0, []
        for growth in self._growths:
            rows.append(growth)
            if (covered := covered + growth.commanded) >= max(spans):
                break
        sums = np.cumsum(rows, 0)
        ends = sums[:, 1].searchsorted(spans)
        return [Growth(*sums[end].tolist()) if end < len(sums) else None for end in ends]

    def _compare_meter(self, span: Growth | None) -> None:
        if span is None or math.isnan(span.metered) or self.notice:
            return
        (lowest, highest), metered = _bounds(span), span.metered / span.commanded
        agrees = highest > METER_AGREEMENT[0] * metered and lowest < METER_AGREEMENT[1] * metered
        self.meter_confirmed = agrees and metered > NO_FLOW
        if not agrees and WEAK_FLOW < (seen := span.seen / span.commanded) < HIGH_FLOW:
            self._drop_meter(f"reads {metered:.2f} times spray.flow where {seen:.2f} is seen")

    def _compare_command(
        self, short: Growth | None, long: Growth | None, last: Growth | None
    ) -> str:
        if last and _bounds(last)[0] > HIGH_FLOW:
            return self._mismatch(last.seen / last.commanded, "more than the nozzle can outrun")
        if short and _bounds(short)[1] < NO_FLOW:
            if self._reading >= WEAK_FLOW and not self.notice:
                return (
                    "the meter shows flow, but no material is seen to land; the hose may have "
                    "burst, or the camera's frames are stale, flipped or misplaced"
                )
            return (
                "no material is seen to land; the pump may be dry, the hose blocked or the valve "
                "stuck shut" + ", or the camera's frames are stale or flipped" * self._unmetered
            )
        if self.meter_confirmed:
            return ""
        if long and _bounds(long)[1] < WEAK_FLOW:
            return self._mismatch(long.seen / long.commanded, "and no meter bears that out")
        seen, commanded = self._total
        if commanded > max(0.6 * self._planned, 2 * WEAK_FLOW_SPAN) and seen < WEAK_JOB * commanded:
            return self._mismatch(seen / commanded, "and no meter bears that out")
        return ""

    @property
    def _unmetered(self) -> bool:
        return math.isnan(self._reading) or bool(self.notice)

    def _mismatch(self, factor: float, remark: str) -> str:
        return (
            f"the camera sees a flow of {factor:.2g} times spray.flow, {remark}; check the pump "
            f"and the camera's scale, or set spray.flow to {factor * self._flow:.2g}"
        )

    def _drop_meter(self, cause: str) -> None:
        self.notice, self.meter_confirmed = f"going on without the flow meter, which {cause}", False


def _bounds(span: Growth) -> tuple[float, float]:
    """The lowest and the highest flow that could have given this growth."""
    error = CONFIDENCE * math.sqrt(span.variance)
    return (span.seen - error) / span.most, (span.seen + error) / span.least
