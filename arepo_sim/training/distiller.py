"""Carries a model that knows only the benchmark's dust over to every visibility.

Clearer air misleads such a model only through the inputs that say how much was seen. So it is
shown those as they would be in the dust that it knows, while it keeps the better estimate, and
the agents learn to give its answers from the inputs as they are.
"""

import numpy as np
import torch
from torch import Tensor

from arepo_core.errors import InputError
from arepo_core.learning.learner import Hyperparameters
from arepo_core.learning.pupil import Lesson, Pupil, answers
from arepo_core.methods import Method, method_named
from arepo_core.policy.features import conditions
from arepo_core.policy.linker import consult, vote
from arepo_core.policy.model import Model, choose
from arepo_core.policy.networks import Networks
from arepo_core.policy.windows import PIXELS
from arepo_core.workcell import Workcell
from arepo_sim.scenarios import BENCHMARK, Scenario
from arepo_sim.simulator import Simulator
from arepo_sim.training.practice import Practice
from arepo_sim.training.team import Team

SIGHTINGS = slice(3 * PIXELS, 5 * PIXELS)  # of the features: the residual, and the share seen
LIGHT_PLUME = 0.22  # up to which a job is most like one in dust-1
JITTER = 0.05  # of the action, so that the agents also learn their way back from an error


def _visibility(scenario: Scenario) -> float:
    return (1 - scenario.dropped) * (1 - scenario.plume)


def disguise(scenario: Scenario) -> tuple[float, float]:
    """The factors on the visibility for the teacher's agents, and for its linker.

    Such a linker knows the benchmark's scenarios by their exact visibility, and takes anything
    between them for a wrongly described cell.
    """
    light, *heavy = (BENCHMARK[name] for name in ("dust-1", "dust-2", "dust-3"))
    visible = _visibility(scenario)
    if scenario.plume <= LIGHT_PLUME:
        known = _visibility(light) if visible > _visibility(light) / 2 else visible
    else:
        plumes, visibilities = [s.plume for s in heavy], [_visibility(s) for s in heavy]
        known = min(visible, float(np.interp(scenario.plume, plumes, visibilities)))
    linked = _visibility(BENCHMARK["metered"]) if scenario.metered else known
    return min(known / visible, 1.0), linked / visible


def check_teacher(teacher: Model, method: Method, cell: Workcell) -> None:
    choose(cell, teacher, method.name)
    if method.linker != "recognition" or method.agents < 2:
        raise InputError(f"a teacher must be an ensemble like arepo; this one is {method.name}")


class Distiller:
    """Trains agents on a teacher's answers. They start as the teacher's, and steer by vote."""

    def __init__(self, plant: Simulator, teacher: Model, settings: Hyperparameters) -> None:
        self.method, self.settings = method_named(teacher.method), settings
        self.practice = Practice(plant, self.method, full_filter=True)
        self.pupil = Pupil(self.method, teacher.weights, plant.generator)
        weights = {n: w.detach().clone() for n, w in self.pupil.networks.weights.items()}
        self.teacher = Networks(self.method, weights)
        factors = torch.tensor([disguise(s) for s in plant.scenarios], device=plant.device)
        self._for_agents, self._for_linker = factors.split(1, 1)

    def iterate(self, iteration: int, progress: float) -> dict[str, Tensor]:
        """One rollout and its updates, `progress` of the way through. Returns figures [agents]."""
        with torch.no_grad():
            steps = [self._step() for _ in range(self.settings.horizon)]
            lesson = Lesson(*map(torch.cat, zip(*steps, strict=True)))
            self.practice.renew(self.settings.horizon)
        return self.pupil.update(lesson, progress) | self.practice.review()

    def agree(self, team: Team) -> None:
        team.average(self.pupil.state().values())

    def state(self) -> dict[str, Tensor]:
        """Everything that resuming needs."""
        return self.pupil.state() | {f"teacher/{n}": w for n, w in self.teacher.weights.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.pupil.restore(state)

    def _step(self) -> Lesson:
        features = self.practice.task.features()
        opinions = consult(self.pupil.networks, features[None])
        action = vote(opinions.mean, opinions.gap, self.method)[0]
        jitter = torch.randn(action.shape, generator=self.pupil.generator, device=action.device)
        running = self.practice.step(action + JITTER * jitter)[1]

        dimmed, linked = features.clone(), conditions(features, self.method)
        dimmed[:, SIGHTINGS] *= self._for_agents
        dimmed[:, -1:] *= self._for_agents.sqrt()  # the last feature is the visibility's root
        linked[:, -1:] *= self._for_linker.sqrt()
        votes = self.teacher.recognition(linked[None]).softmax(0) * running
        wanted = answers(self.teacher, dimmed[None]).transpose(0, 1)
        return Lesson(features.half(), conditions(features, self.method), wanted, votes.T)
