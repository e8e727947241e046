"""All the checks of a job's evidence, and what the filter may still be given."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arepo_core.evidence.budget import Budget
from arepo_core.evidence.changes import Changes
from arepo_core.evidence.flow import NO_FLOW, WEAK_FLOW, FlowCheck
from arepo_core.evidence.ledger import WIDTHS, Ledger
from arepo_core.evidence.places import distances
from arepo_core.evidence.shift import Shift
from arepo_core.physics import Panel, Strokes

FROZEN_AFTER = 1.5  # s of spraying under a camera that repeats itself
DRAINED_AFTER = 1.5  # s; a hose and a meter may run on for this long
LEAK_TIME = 1.0  # s of metered flow after that
FLOW_SPREAD = 0.3  # deviation of the flow factor, where nothing is known of it


@dataclass(frozen=True)
class Period:
    """What happened between two times."""

    end: float  # s
    duration: float  # s
    spraying: float  # s of that in which material was to land
    strokes: Strokes
    meter: float  # the mean reading as a flow factor; NaN if there was none
    frame: NDArray | None  # [rows, columns] m, taken at its end; never a repeat
    repeated: bool  # the camera sent a frame that it had sent before


class Audit:
    """Maps are [rows, columns] in m. `scan` and `substrate` are NaN where they showed nothing."""

    budget: Budget

    def __init__(self, panel: Panel, scan: NDArray, substrate: NDArray) -> None:
        self._panel, self._cell, self._mask = panel, panel.cell, panel.cell.surface.mask
        self._sigmas = panel.cell.spray.sigma * np.array(WIDTHS, np.float32)[:, None, None]
        self.ledger = Ledger(self._cell, np.where(self._mask, scan, np.nan))
        self.flow = FlowCheck(self._cell.spray.flow)
        self.changes, self.shift = Changes(self.ledger, substrate), Shift(self.ledger)
        self.leak = ""
        self._frozen_for = self._shut_for = self._flowing_for = 0.0

    def grant(self, budget: Budget) -> None:
        """At each `start`. What is still wrong will be found again."""
        self.budget, self.leak, self._frozen_for = budget, "", 0.0
        self.flow.begin(budget.planned)
        self.changes.forget()

    @property
    def notice(self) -> str:
        return "; ".join(filter(None, (self.flow.notice, self.changes.notice)))

    @property
    def least_flow(self) -> float:
        """The factor below which the nozzle does not slow down, lest a sensor be wrong."""
        return NO_FLOW if self.flow.meter_confirmed else WEAK_FLOW

    def fault(self, estimate: NDArray) -> str:
        if self._frozen_for > FROZEN_AFTER:
            return "the camera repeats an old frame under new stamps; restart its driver"
        found = self.changes.fault or self.flow.fault or self.shift.fault()
        return found or self.budget.fault(estimate)

    def hear(self, period: Period, running: bool) -> None:
        """While a job is not `running`, people may be at the surface, so only a leak counts."""
        ledger, flow = self.ledger, self.flow
        deposits = np.zeros_like(ledger.laid)
        if period.spraying:
            along_y, along_x = self._panel.profiles(period.strokes.points, self._sigmas)
            deposits = (along_y * period.strokes.volumes[..., None]).mT @ along_x
            flow.hear_meter(period.meter, period.spraying)
            ledger.lay(deposits, period.meter)
            self.shift.lay(deposits[-1])
            self.changes.note_spraying()
        counted = min(period.meter, 1.0) if flow.meter_confirmed and period.meter >= 0 else 1.0
        self.budget.spend(period.duration * running, period.spraying, deposits[1], counted)

        frame = period.frame
        if frame is None:
            self._frozen_for += period.spraying * period.repeated
        else:
            frame, self._frozen_for = np.where(self._mask, frame, np.nan), 0.0
            ledger.look(frame)
            self.shift.look(frame)
            if running:
                self.changes.look(period.end, frame)
            if running or self._shut_for < DRAINED_AFTER:
                flow.hear_growth(ledger.settle(frame), np.mean(~np.isnan(frame[self._mask])))
        self._watch_valve(period, frame)

    def for_filter(self, frame: NDArray, running: bool) -> NDArray:
        """`frame` as if nothing had fallen off: the rest is not to be overfilled on its account."""
        return np.where(self.changes.sunken(frame) & running, np.nan, frame + self.changes.lost)

    def plain_estimate(self) -> tuple[NDArray, NDArray]:
        """Heights and variances that owe nothing to the meter, as `for_filter` would give them."""
        ledger = self.ledger
        variance = ledger.noise.described**2 + (FLOW_SPREAD * ledger.laid[1]) ** 2
        return ledger.height + ledger.laid[1] + self.changes.lost, variance

    def _watch_valve(self, period: Period, frame: NDArray | None) -> None:
        self._shut_for = 0.0 if period.spraying else self._shut_for + period.duration
        if self._shut_for < DRAINED_AFTER:
            self._flowing_for = 0.0
            return
        nozzle = period.strokes.points[0, -1]
        if not math.isnan(period.meter):
            flowing = period.meter > NO_FLOW and not self.flow.notice
            self._flowing_for = (self._flowing_for + period.duration) * flowing
        if frame is None:
            return
        # A meter ahead of a bypass reads on, so the camera's word counts where it has one.
        below = frame[distances(self._cell, nozzle) < 1.5 * self._cell.spray.sigma]
        if np.isfinite(below).any() or not len(below):
            self._flowing_for = 0.0
        if self.changes.leaks(frame, nozzle) or self._flowing_for > LEAK_TIME:
            self.leak = (
                f"material keeps landing at x = {nozzle[0]:.2f} m, y = {nozzle[1]:.2f} m; "
                "the valve is stuck open: stop the pump"
            )
