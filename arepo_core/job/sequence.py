"""What comes next in a job: more of this run, a hop, a look, another stage, or the inspection."""

import math
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.places import vantage, widened
from arepo_core.job.inspection import Inspection
from arepo_core.job.states import State
from arepo_core.spray.metrics import fineness
from arepo_core.spray.valve import ValveLog
from arepo_core.steering.clocked import Belief, ClockedSteering

LONGEST_LOOK = 15.0  # s; by then dust has settled, or will not
SURE_SHARE = 0.98  # of the cells that a look must settle; the arm hides a few
CLEARING, CLEARING_TIME = 0.93, 1.5  # a look ends if doubt falls to no less than this, in so many s
MAX_MENDS = 8  # each fills about two thirds of what is lacking
SHORTEST_RUN = 0.7  # of spray.valve_interval, as judged before the flow is known
MOST_OVER = 2.5  # times the fineness above the aim; a wide tolerance is no reason to waste
HELPED = 0.9  # share of the lack that a mend may leave, and still be worth another
MEND_MARGIN = 0.3  # of the fineness, by which a mend aims inside the limits


class Phase(Enum):
    """Where a job stands in its sequence."""

    LAYING = auto()
    HOPPING = auto()
    LOOKING = auto()
    PLANNING = auto()  # the next coat; both kinds of planning are announced a period ahead
    DIAGNOSING = auto()  # the inspection has found thin places, and a mend is to be planned
    LAID = auto()


class Sequence:
    """Takes a job through its runs and stages. Times are in s, and places in m.

    `entry` is where the nozzle is to wait, or to begin the run that is due.
    """

    def __init__(self, clocked: ClockedSteering, nothing_to_lay: bool) -> None:
        self._clocked, self._cell = clocked, clocked.cell
        self.phase = Phase.LAID if nothing_to_lay else Phase.LAYING
        self.entry = clocked.start_xy
        self.mends, self._lack = 0, math.inf
        self._inspection: Inspection | None = None
        self._announced = False  # the arm has been told of the present run
        self._filling = False  # the present stage fills holes, and coats are to follow
        self._doubts: list[tuple[float, float]] = []  # s and m, all through a look

    @property
    def done(self) -> bool:
        return self.phase in (Phase.LAID, Phase.DIAGNOSING)

    @property
    def waiting(self) -> bool:
        return self.phase in (Phase.HOPPING, Phase.LOOKING, Phase.PLANNING)

    @property
    def planning(self) -> bool:
        return self.phase in (Phase.PLANNING, Phase.DIAGNOSING)

    @property
    def stage(self) -> str:
        if self.phase in (Phase.LOOKING, Phase.PLANNING):
            return "looking at the surface"
        return "" if self.done else self._clocked.staging.stage.name

    def pump(self, belief: Belief) -> float:
        """The share of spray.flow to command. During a look it is that of the coat to come."""
        staging = self._clocked.staging
        if self.phase in (Phase.LOOKING, Phase.PLANNING):
            return staging.size(belief.estimate).share
        return self._cell.spray.lowest_share if self.done else belief.pump

    def prepare(self, now: float, state: State, valve: ValveLog, nozzle: NDArray) -> bool:
        """Do what takes time, and must precede a belief. Returns whether a new run is due."""
        clocked, at = self._clocked, (float(nozzle[0]), float(nozzle[1]))
        if self.phase is Phase.HOPPING and _shut(now, state, valve):
            clocked.hop()
        elif self.phase is Phase.PLANNING:
            clocked.staging.weigh_coat(looked=True)
            self._filling = self._fill_holes(at)
            if not (self._filling or clocked.next_coat(self.entry)):
                self.phase = Phase.LAID
                return False
        elif self.phase is Phase.DIAGNOSING:
            if not self._mend(at):
                self.phase, self._lack = Phase.LAID, 0.0
                return False
        else:
            return False
        self.phase, self.entry, self._announced = Phase.LAYING, clocked.start_xy, False
        return True

    def update(
        self, now: float, belief: Belief, state: State, valve: ValveLog, nozzle: NDArray
    ) -> None:
        """Once a period, while the job runs."""
        if self.phase is Phase.LAYING and self._run_is_over(now, belief, state, valve):
            self._end_run(belief, nozzle)
        elif self.phase is Phase.LOOKING and _shut(now, state, valve) and self._seen(now, belief):
            self.phase = Phase.PLANNING

    def consider(self, inspection: Inspection) -> bool:
        """Whether to mend the layer, now that it has been inspected, in place of a verdict."""
        if self.phase is Phase.DIAGNOSING:
            return True
        lack = float((np.nan_to_num(inspection.shortfall) ** 2).sum()) ** 0.5
        worth_it = self.mends < MAX_MENDS and 0 < lack < HELPED * self._lack
        if self._clocked.staging.finishes and worth_it:
            self.phase, self._inspection, self._lack = Phase.DIAGNOSING, inspection, lack
        return self.phase is Phase.DIAGNOSING

    def restart(self) -> None:
        """At a `start`, after which the layer may be mended as often again."""
        self.mends, self._lack, self._doubts, self._announced = 0, math.inf, [], False
        if self.phase is Phase.DIAGNOSING:
            self.phase = Phase.LAID
        elif self.phase is Phase.PLANNING:
            self.phase = Phase.LOOKING

    def _run_is_over(self, now: float, belief: Belief, state: State, valve: ValveLog) -> bool:
        # What is in the hose still lands after the valve is told to shut.
        coming, period = valve.open_time(now, now + valve.delay), self._cell.control.period
        if self._clocked.staging.stage.open_ended:
            return belief.time_left <= coming
        announced, self._announced = self._announced, True
        if not announced and belief.time_left < SHORTEST_RUN * self._cell.spray.valve_interval:
            return True  # the valve may not switch so soon, so this is left to a mend
        return state is State.SPRAYING and belief.time_left <= coming + period / 2

    def _end_run(self, belief: Belief, nozzle: NDArray) -> None:
        clocked, staging = self._clocked, self._clocked.staging
        coat = staging.stage.coat
        if onward := clocked.next_run:
            self.phase, self.entry = Phase.HOPPING, onward
        elif not (self._filling or (coat and coat.reserve)):
            self.phase = Phase.LAID
        else:
            staging.weigh_coat(looked=False)
            self.phase, self._doubts = Phase.LOOKING, []
            # The plume stays with the nozzle, so the fresh coat shows sooner if that moves off.
            self.entry = vantage(self._cell, nozzle, away=not self._sure(belief))

    def _doubt(self, belief: Belief) -> float:
        return float(np.quantile(belief.uncertainty[self._cell.surface.mask], SURE_SHARE))

    def _sure(self, belief: Belief) -> bool:
        staging = self._clocked.staging
        design = self._clocked.method.finish
        error = max(staging.size(belief.estimate).error, design.finish * fineness(self._cell))
        return self._doubt(belief) <= design.look * error

    def _seen(self, now: float, belief: Belief) -> bool:
        """Whether a longer look would not be worth its time."""
        doubt = self._doubt(belief)
        self._doubts.append((now, doubt))
        before = [then for time, then in self._doubts if now - time >= CLEARING_TIME]
        # In thick dust nothing is gained at first, and much soon after.
        settled = bool(before) and CLEARING * before[-1] < doubt < fineness(self._cell) / 3
        late = now - self._doubts[0][0] > LONGEST_LOOK
        return (self._sure(belief) and not self._clocked.audit.changes.sinking) or settled or late

    def _fill_holes(self, nozzle: tuple[float, float]) -> bool:
        """Bring the places where material fell up to the rest, while later coats can hide a rim."""
        clocked, staging = self._clocked, self._clocked.staging
        if not (fell := clocked.admit_losses()).any():
            return False
        need = staging.goal - staging.estimate
        beside = (
            widened(fell, math.ceil(2 * self._cell.spray.sigma / self._cell.surface.resolution))
            & ~fell
            & self._cell.surface.mask
        )
        level = float(np.median(need[beside])) if beside.any() else float(need.max())
        lack = need - level - self._cell.surface.tolerance / 2
        return clocked.mend(lack, need - level / 3, fell & (lack > 0), nozzle, last=False)

    def _mend(self, nozzle: tuple[float, float]) -> bool:
        clocked, inspection = self._clocked, self._inspection
        assert inspection is not None
        if not clocked.admit_view(inspection.heights):
            return False
        band, margin = clocked.staging.band, MEND_MARGIN * fineness(self._cell)
        seen = np.isfinite(inspection.heights)
        heights = np.where(seen, inspection.heights, clocked.staging.estimate)
        shortfall = np.nan_to_num(inspection.shortfall)
        lack = np.where(seen, band.lowest + margin - heights, 0.0)
        lack = np.where(shortfall > 0, np.maximum(lack, shortfall + margin), lack)
        most = band.aim + MOST_OVER * fineness(self._cell)
        room = np.minimum(band.highest - margin / 2, np.maximum(most, heights + margin)) - heights
        self.mends += 1
        return clocked.mend(lack, room, shortfall > 0, nozzle, last=True)


def _shut(now: float, state: State, valve: ValveLog) -> bool:
    """Whether the arm has left the run, and its last material has landed."""
    return state is not State.SPRAYING and valve.drained(now)
