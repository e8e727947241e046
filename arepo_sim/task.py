"""Spraying as a learning problem: features in, an action out, a reward back."""

import torch
from torch import Tensor

from arepo_core.control.pilot import Pilot
from arepo_core.control.tracker import Tracker
from arepo_core.footprint import shaped
from arepo_core.methods import Method
from arepo_sim.plant import Plant

REWARD_SCALE = 100  # for learners that do not normalise rewards, so that they count in percent
USUAL_COST = 1.3  # volume sprayed for a volume laid, where no guide says better
ROUGHNESS_FLOOR = 0.03  # of the target
WASTE_PRICE = 0.12  # metres of roughness that are worth a metre of mean height lost


def price_scale(method: Method) -> float:
    """An agent without a guide learns to spray beside the surface unless waste is dear."""
    return 5.0 if method.course == "free" else 1.0


def start_pilot(plant: Plant, method: Method) -> Pilot:
    return Pilot(Tracker(plant.cell, method, plant.scan(), plant.scan_variance), plant.position)


class Task:
    def __init__(self, plant: Plant, method: Method) -> None:
        self.plant, self.pilot = plant, start_pilot(plant, method)
        self.waste_price = torch.full_like(
            plant.sprayed, WASTE_PRICE * price_scale(method)
        )  # [jobs]

    def features(self) -> Tensor:
        return self.pilot.features()

    def truth(self) -> Tensor:
        """[jobs, PIXELS] the true windows."""
        pilot = self.pilot
        return pilot.tracker.view.target(pilot.now, pilot.course, self.plant.surface)

    def restart(self, where: Tensor) -> None:
        plant = self.plant
        plant.restart(where)
        self.pilot.restart(where, plant.scan(), plant.scan_variance, plant.position)

    def step(self, action: Tensor) -> Tensor:
        """Spray for a period. Returns the reward [jobs]: the fall in the job's predicted cost.

        The step is scored at the flow that the agent expected. A jump in flow is luck, and would
        drown what the action did. The fall counts relative to the roughness, so that a ruined job
        does not drown the good ones.
        """
        plant, pilot, cell = self.plant, self.pilot, self.plant.cell
        error, flow = plant.error, pilot.now.flow
        roughness, material = self._forecast(error)
        plant.move(pilot.steer(action), cell.control.period)
        modes = pilot.observe(plant.position, plant.look(), plant.metered_flow())
        deposit = shaped(pilot.tracker.state.shape, modes)
        used = flow * (cell.spray.placed_flow * cell.control.period / plant.panel.area)
        rougher, more = self._forecast(error + flow[:, None, None] * deposit)
        gain = roughness - rougher + self.waste_price * (material - more - used)
        if pilot.tracker.method.course == "free":  # it would build a mound to dull the penalties
            roughness = 0 * roughness
        return gain / (roughness + ROUGHNESS_FLOOR * cell.surface.target_thickness)

    def _forecast(self, error: Tensor) -> tuple[Tensor, Tensor]:
        """The roughness at the guide's end, and the mean height sprayed until then. [jobs] m."""
        tracker, panel = self.pilot.tracker, self.plant.panel
        guide, memory, planned = tracker.guide, tracker.memory, 0.0
        error = error + self.pilot.now.coming
        if tracker.method.course != "free":
            remaining = tracker.remaining()
            scale = tracker.thickening(-error, remaining)
            error = error + scale[:, None, None] * remaining
            planned = scale * (guide.end - memory.progress).clip(min=0) * guide.volume / panel.area
        to_spray = planned - USUAL_COST * panel.mean(error)
        return panel.roughness(error), to_spray
