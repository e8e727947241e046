"""One iteration of Algorithm 1: every agent sprays in its own environment, then learns."""

import torch
from torch import Tensor

from arepo_core.learning.learner import AgentLearner, Hyperparameters, Rollout
from arepo_core.methods import Method
from arepo_core.optimisation import cuda_graph
from arepo_core.policy.linker import consult
from arepo_core.policy.losses import log_likelihood
from arepo_core.policy.networks import initial_weights
from arepo_sim.plant import Plant
from arepo_sim.training.practice import Practice
from arepo_sim.training.team import Team


class Trainer:
    """Trains VAE agents by reward. `plant` holds `settings.jobs` jobs for each, agent by agent."""

    def __init__(self, plant: Plant, method: Method, settings: Hyperparameters, seed: int) -> None:
        self.method, self.settings = method, settings
        self.learner = AgentLearner(
            method, initial_weights(method, seed), settings, plant.generator
        )
        self.practice = Practice(plant, method)
        self._run, self._wants_graph = self._iterate, plant.device.startswith("cuda")

    def iterate(self, iteration: int, progress: float) -> dict[str, Tensor]:
        """One rollout and one update, `progress` of the way through. Returns figures [agents]."""
        self.learner.schedule(iteration, progress)
        figures = self._run()
        if self._wants_graph:
            holders = self.practice.holders
            self._run = cuda_graph.capture(self._iterate, holders, self.learner.generator)
            self._wants_graph = False
        return figures

    def agree(self, team: Team) -> None:
        """Average what the processes have each learnt from their own jobs in this iteration."""
        if team.size > 1:
            team.average([*self.learner.state().values(), self.practice.task.waste_price])

    def state(self) -> dict[str, Tensor]:
        """Everything that resuming needs."""
        return self.learner.state() | self.practice.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        self.learner.restore(state)
        self.practice.restore(state)

    def _iterate(self) -> dict[str, Tensor]:
        practice = self.practice
        with torch.no_grad():
            steps = [self._step() for _ in range(self.settings.horizon)]
            rollout = Rollout(*(torch.stack(field, 1) for field in zip(*steps, strict=True)))
            last_features = practice.by_agent(practice.task.features())
            practice.renew(self.settings.horizon)
        figures = self.learner.update(rollout, last_features)
        return figures | practice.review() | {"reward": rollout.rewards.mean((1, 2))}

    def _step(self) -> tuple[Tensor, ...]:
        """One step of every job, as the fields of a Rollout."""
        task, by_agent = self.practice.task, self.practice.by_agent
        features, truth = by_agent(task.features()), by_agent(task.truth())
        opinions = consult(self.learner.networks, features)
        action = opinions.mean + opinions.deviation * self.learner.noise(opinions.mean)
        return (
            features,
            truth,
            opinions.state,
            action,
            log_likelihood(action, opinions.mean, opinions.deviation),
            opinions.variance,
            *(by_agent(values.float()) for values in self.practice.step(action.flatten(0, 1))),
        )
