"""All the checks of a job's evidence, and what the filter may still be given."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.panel import Panel
from arepo_core.geometry.places import distances
from arepo_core.safety.budget import Budget
from arepo_core.safety.evidence.changes import Changes
from arepo_core.safety.evidence.flow import FlowCheck
from arepo_core.safety.evidence.ledger import WIDTHS, Ledger
from arepo_core.safety.evidence.meter import NO_FLOW
from arepo_core.safety.evidence.shift import Shift
from arepo_core.spray.deposit import Strokes, deposit

FROZEN_AFTER = 1.5  # s of spraying under a camera that repeats itself
DRAINED_AFTER = 1.5  # s; a hose and a meter may run on for this long
LOOK_TIME = 30.0  # s for the dust to clear where a doubted meter's flow landed
WATCH_TIME = 120.0  # s for which growth is put down to the valve
LEAK_TIME = 1.0  # s of metered flow after that
CLEARING = 0.9  # of the dust; with less of it left, nothing is being sprayed
FLOW_SPREAD = 0.3  # deviation of the flow factor, where nothing is known of it


@dataclass(frozen=True)
class Period:
    """What happened between two times."""

    end: float  # s
    duration: float  # s
    spraying: float  # s of that in which material was to land
    pump: float  # the share of spray.flow at which it ran
    strokes: Strokes
    meter: float  # the mean reading as a flow factor; NaN if there was none
    frame: NDArray | None  # [rows, columns] m, taken at its end; never a repeat
    repeated: bool  # the camera sent a frame that it had sent before


class Audit:
    """Puts each period through every check, and keeps what is plainly wrong from the filter.

    Maps are [rows, columns] in m. `scan` and `substrate` are NaN where they showed nothing.
    """

    budget: Budget

    def __init__(self, panel: Panel, scan: NDArray, substrate: NDArray) -> None:
        self._panel, self._cell, self._mask = panel, panel.cell, panel.cell.surface.mask
        self._sigmas = panel.cell.spray.sigma * np.array(WIDTHS, np.float32)[:, None, None]
        self.ledger = Ledger(self._cell, np.where(self._mask, scan, np.nan))
        self.flow = FlowCheck(self._cell.spray.flow)
        self.meter = self.flow.meter
        self.changes, self.shift = Changes(self.ledger, substrate), Shift(self.ledger)
        self.leak = ""
        self._hidden = 1.0  # share of the cells, while spraying
        self._shut_at: NDArray | None = None  # [2] m
        self._frozen_for = self._shut_for = self._flowing_for = 0.0

    def grant(self, budget: Budget) -> None:
        """At each `start`. What is still wrong will be found again."""
        self.budget, self.leak, self._frozen_for, self._shut_for = budget, "", 0.0, 0.0
        self.flow.forget()
        self.changes.forget()

    @property
    def notice(self) -> str:
        return "; ".join(filter(None, (self.meter.notice, self.changes.notice)))

    def fault(self, estimate: NDArray) -> str:
        if self._frozen_for > FROZEN_AFTER:
            return "the camera repeats an old frame under new stamps; restart its driver"
        found = self.changes.fault or self.flow.fault or self.shift.fault()
        return found or self.budget.fault(None if self.ledger.hazy else estimate)

    def hear(self, period: Period, running: bool) -> None:
        """While a job is not `running`, people may be at the surface, so only a leak counts."""
        ledger, meter = self.ledger, self.meter
        deposits = np.zeros_like(ledger.laid)
        ledger.wait(period.duration)
        if period.spraying:
            deposits = deposit(self._panel, *period.strokes, self._sigmas)
            meter.hear(period.meter, period.spraying)
            ledger.lay(deposits, period.meter)
            self.shift.lay(deposits[-1])
            self.changes.note_spraying()
        counted = (
            min(period.meter, 1.0) if meter.agrees and meter.trusted and period.meter >= 0 else 1.0
        )
        self.budget.spend(
            period.duration * running, period.spraying * period.pump, deposits[1], counted
        )

        frame = period.frame
        if frame is None:
            self._frozen_for += period.spraying * period.repeated
        else:
            frame, self._frozen_for = np.where(self._mask, frame, np.nan), 0.0
            ledger.look(frame)
            self.shift.look(frame)
            if running:
                self.changes.look(period.end, frame)
            # Growth where nothing was sprayed has a likelier cause than the flow.
            if not self.changes.brewing and (running or self._shut_for < DRAINED_AFTER):
                self.flow.hear(*ledger.settle(frame), inflated=ledger.hazy, pump=period.pump)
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
        nozzle = period.strokes.points[0, -1]
        self._shut_for = 0.0 if period.spraying else self._shut_for + period.duration
        hidden = self._hidden if frame is None else float(np.isnan(frame[self._mask]).mean())
        if period.spraying:
            self._hidden, self._flowing_for, self._shut_at = hidden, 0.0, nozzle
        if self._shut_for < DRAINED_AFTER:
            return
        if self.meter.in_doubt and self._shut_for > LOOK_TIME and not self.flow.fault:
            self.meter.give_up()
        if not math.isnan(period.meter):
            flowing = period.meter > NO_FLOW and not self.meter.notice
            self._flowing_for = (self._flowing_for + period.duration) * flowing
        if frame is None:
            return
        # A meter may stick, or sit ahead of a bypass, so the camera's word counts where it has one.
        below = frame[distances(self._cell, nozzle) < 1.5 * self._cell.spray.sigma]
        if np.isfinite(below).any() or hidden < CLEARING * self._hidden:
            self._flowing_for = 0.0
        grows = self._shut_for < WATCH_TIME and self.changes.leaks(frame, nozzle, self._shut_at)
        if grows or self._flowing_for > LEAK_TIME:
            self.leak = (
                f"material keeps landing at x = {nozzle[0]:.2f} m, y = {nozzle[1]:.2f} m; "
                "the valve is stuck open: stop the pump"
            )
