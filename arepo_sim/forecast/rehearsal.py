"""One job, a stage at a time. The real code plans each stage, inspects the layer and mends it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from arepo_core.job.approach import Approach
from arepo_core.job.closeout import Closeout
from arepo_core.job.inspection import Inspection, Judgement, Verdict
from arepo_core.job.sequence import SURE_SHARE, Phase, Sequence
from arepo_core.job.states import State
from arepo_core.planning.stages import Stage
from arepo_core.safety.site import objection
from arepo_core.spray.valve import ValveLog
from arepo_core.steering.clocked import ClockedSteering
from arepo_core.workcell import Workcell
from arepo_sim.forecast.laying import Layer
from arepo_sim.scenarios import Scenario
from arepo_sim.troubled_cell import TroubledCell

HANDSHAKE = 2  # periods between a run and the travel before it, and again after it


@dataclass(frozen=True)
class Rehearsed:
    """How one job went. Maps are [rows, columns] in m."""

    seconds: float
    sprayed: float  # m^3
    judgement: Judgement
    substrate: NDArray
    heights: NDArray
    stages: list[Stage]
    refusal: str  # why `start` would not begin it; empty if it would


class Rehearsal:
    """A job on `substrate`, by default a random one. `doubt` is that of `flow_doubt`."""

    def __init__(
        self, cell: Workcell, scenario: Scenario, doubt: float, seed: int, substrate: NDArray | None
    ) -> None:
        self._cell, self._scenario, self._doubt = cell, scenario, doubt
        self._plant = TroubledCell(cell, scenario, seed, substrate=substrate)
        self._layer = Layer(cell, scenario, doubt, np.random.default_rng(seed))
        self._heights = self._substrate = self._plant.surface[0].numpy()
        self._clocked = ClockedSteering(cell, finishes=True)
        self._now, self._sprayed, self._nozzle = 0.0, 0.0, np.zeros(2)

    def run(self) -> Rehearsed:
        clocked, scan, stages = self._clocked, self._plant.first_scan(), []
        clocked.begin(scan, self._nozzle, 0.0)
        staging, shut = clocked.staging, ValveLog(0.0)
        sequence = Sequence(clocked, not staging.wants_coat(clocked.staging.estimate))

        def goes_on() -> bool:
            return sequence.prepare(self._now, State.APPROACHING, shut, self._nozzle)

        while True:
            if sequence.phase is Phase.LAYING:
                stages.append(stage := staging.stage)
                self._lay(stage)
                sequence.phase = Phase.PLANNING if stage.coat and stage.coat.reserve else Phase.LAID
            if sequence.phase is Phase.PLANNING:
                self._look()
                sequence.entry = (self._nozzle[0], self._nozzle[1])
                goes_on()
            else:
                inspection, judgement = self._inspect(scan)
                if not (sequence.consider(inspection) and goes_on()):
                    break
        refusal = objection(self._cell, scan, np.array([0, 0, self._cell.nozzle.standoff]))
        judgement = Judgement(Verdict.REJECTED, refusal) if refusal else judgement
        return Rehearsed(
            self._now, self._sprayed, judgement, self._substrate, self._heights, stages, refusal
        )

    def _lay(self, stage: Stage) -> None:
        for run in stage.raster.runs:
            self._travel(run[0])
            self._nozzle = run[-1].astype(float)
        self._heights, seconds, sprayed = self._layer.lay(stage, self._heights)
        self._now, self._sprayed = self._now + seconds, self._sprayed + sprayed
        state = self._clocked.staging.steering.state
        state.estimate = state.height = self._heights.reshape(1, -1)
        # The checks saw none of this growth, and would take it for something in the way.
        self._clocked.audit.ledger.rebase(self._cell.surface.mask, self._heights)
        state.flow_variance = np.full(1, self._doubt**2, np.float32)
        self._clocked.staging.note_spraying()

    def _travel(self, entry: NDArray) -> None:
        cell, place = self._cell, (float(entry[0]), float(entry[1]))
        period, position = cell.control.period, np.append(self._nozzle, cell.nozzle.standoff)
        approach, periods = Approach(cell, 0.0, 0.0, period, test=False, brisk=True), HANDSHAKE
        while not approach.arrived(place, position):
            position, periods = position + period * approach.velocity(place, position), periods + 1
        self._wait(max(periods * period + 2 * cell.spray.valve_delay, cell.spray.valve_interval))

    def _look(self) -> None:
        """A look lasts until the plume hides hardly any cells."""
        self._wait(self._plant.settling * math.log(max(self._scenario.plume / (1 - SURE_SHARE), 1)))

    def _wait(self, seconds: float) -> None:
        self._now += seconds
        self._layer.wait(seconds)

    def _inspect(self, scan: NDArray) -> tuple[Inspection, Judgement]:
        cell, plant, period = self._cell, self._plant, self._cell.control.period
        closeout = Closeout(inspection := Inspection(cell, scan, self._now))
        approach = Approach(cell, 0.0, 0.0, period, test=False, brisk=True)
        plant.world.surface, plant.dust = torch.from_numpy(self._heights)[None], 1.0
        while closeout.judgement is None:
            if closeout.vantage:
                position = np.append(self._nozzle, cell.nozzle.standoff)
                self._nozzle += period * approach.velocity(closeout.vantage, position)[:2]
            self._wait(period)
            plant.world.position = torch.tensor(self._nozzle[None], dtype=torch.float32)
            plant.dust *= math.exp(-period / plant.settling)
            inspection.add(self._now, plant.frame())
            closeout.update(self._now, self._nozzle, np.zeros(1))
        return inspection, closeout.judgement
