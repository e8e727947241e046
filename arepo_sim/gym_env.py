"""The task as a Gymnasium environment: `gymnasium.make("arepo_sim:Spray-v0")`."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.methods import method_named
from arepo_core.planning.course import ACTION_LIMIT, ACTIONS
from arepo_core.planning.raster import check_sprayable
from arepo_core.policy.features import FEATURE_LIMIT
from arepo_core.spray.metrics import job_metrics
from arepo_core.storage.user_files import shipped
from arepo_core.workcell import Workcell
from arepo_sim.scenarios import scenario_named
from arepo_sim.simulator import Simulator
from arepo_sim.task import REWARD_SCALE, Task


class SprayEnv(gymnasium.Env[NDArray, NDArray]):
    """The spraying task for any Gymnasium learner.

    One episode is one job, and one step is one control period.
    The observation, the action and the reward are those of an agent of `method`. With "arepo" the
    action corrects the guide; with "arepo-paper" it is the velocity. `info` holds the period's
    `heightmap` (0 where not `seen`) and `nozzle_xy`, and on the last step the job's metrics.
    An episode terminates at the target, and is truncated at twice the target's volume.
    """

    def __init__(
        self,
        workcell: Workcell | str | Path | None = None,
        scenario: str = "dust-1",
        method: str = "arepo",
        render_mode: None = None,
    ) -> None:
        if not isinstance(workcell, Workcell):
            workcell = Workcell.load(workcell or shipped("config/panel.yaml"))
        check_sprayable(workcell, open_valve=True)
        self.cell, self.scenario, self.method = (
            workcell,
            scenario_named(scenario),
            method_named(method),
        )
        self._task = Task(Simulator(self.cell, self.scenario), self.method)
        shape = self._task.features().shape[1:]
        self.observation_space = gymnasium.spaces.Box(-FEATURE_LIMIT, FEATURE_LIMIT, shape)
        self.action_space = gymnasium.spaces.Box(-1, 1, (ACTIONS,))

    @torch.inference_mode()
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        simulator = Simulator(self.cell, self.scenario, seed=int(self.np_random.integers(1 << 31)))
        self._task = Task(simulator, self.method)
        return self._task.features()[0].numpy(), self._info()

    @torch.inference_mode()
    def step(self, action: NDArray) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, np.float32)
        if action.shape != (ACTIONS,) or not np.isfinite(action).all():
            raise InputError(f"an action is {ACTIONS} numbers from -1 to 1; got {action}")
        reward = REWARD_SCALE * self._task.step(ACTION_LIMIT * torch.tensor(action[None])).item()
        plant, info = self._task.plant, self._info()
        reached, finished = bool(plant.reached), bool(plant.finished)
        if finished:
            surface, substrate = plant.surface[0].numpy(), plant.world.substrate[0].numpy()
            info |= job_metrics(self.cell, surface, plant.sprayed.item(), substrate)
        return self._task.features()[0].numpy(), reward, reached, finished and not reached, info

    def _info(self) -> dict[str, Any]:
        now = self._task.lockstep.now
        return {
            "heightmap": now.frames[0, 0].nan_to_num().numpy(),
            "seen": now.frames[0, 0].isfinite().numpy(),
            "nozzle_xy": now.position[0].numpy().copy(),
        }
