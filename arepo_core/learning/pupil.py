"""Distillation: agents learn to answer as another model's agents did."""

from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import huber_loss

from arepo_core.learning.trainee import Trainee
from arepo_core.methods import Method
from arepo_core.policy.networks import RECOGNITION_LIMIT, Networks

MEMORY = 32  # rollouts that are learnt from; a resumed run gathers them anew
BATCH = 256  # of each agent, in one update
REHEARSALS = 10  # samples that an agent learns from, for each step that it makes
RATES = {"answer": 4e-4, "recognition": 3e-3}  # they fall to zero over the run
LAYERS = {"answer": ("encoder", "latent", "policy"), "recognition": ("recognition",)}
OUTVOTED_WEIGHT = 0.1  # of a sample in which the agent has no vote, since it may yet be left alone
DEVIATION_WEIGHT, LATENT_WEIGHT = 0.1, 0.005  # against the action's mean
SATURATION_WEIGHT = 0.02  # of the pull on a recognition score that lies beyond its limit


def answers(networks: Networks, features: Tensor) -> Tensor:
    """[agents, samples, n]: the policy and the posterior, each scaled by how much it matters."""
    state = networks.encode(features)
    (mean, deviation), posterior = networks.policy(state), networks.posterior(state)
    latent = LATENT_WEIGHT**0.5 * torch.cat(posterior, -1)
    return torch.cat([mean, DEVIATION_WEIGHT**0.5 * deviation.log(), latent], -1)


class Lesson(NamedTuple):
    """What the teacher did in some steps of the pupil's jobs. Each field starts [samples]."""

    features: Tensor  # as the pupil sees them
    conditions: Tensor  # those of the features that the linker reads
    answers: Tensor  # [samples, agents, n], the teacher's
    votes: Tensor  # [samples, agents], the teacher's weights; 0 once the job has ended


class Pupil(Trainee):
    """Learns a teacher's answers. The teacher's decoders still fit, as it learns the posterior."""

    def __init__(self, method: Method, weights: dict[str, NDArray], generator: Generator) -> None:
        super().__init__(method, weights, generator)
        for part, layers in LAYERS.items():
            self._add_part(part, layers)
        self._memory: Lesson | None = None
        self._lessons = 0

    def update(self, lesson: Lesson, progress: float) -> dict[str, Tensor]:
        """Remember `lesson`, and rehearse, `progress` of the way through. Figures are [agents]."""
        memory, agents = self._remember(lesson), self.method.agents
        # A lesson is one stage of few jobs, so the rates rise only as the memory fills.
        self._set_rates(RATES, (1 - progress) * min(self._lessons / MEMORY, 1))
        updates = max(REHEARSALS * len(lesson.votes) // (agents * BATCH), 1)
        odds = memory.votes + OUTVOTED_WEIGHT * memory.votes.sum(1, keepdim=True) + 1e-9
        chosen = torch.multinomial(odds.T, updates * BATCH, True, generator=self.generator)
        losses = torch.stack([self._descend(memory, batch) for batch in chosen.split(BATCH, 1)])
        return dict(zip(("answer_loss", "recognition_loss"), losses.mean(0), strict=True))

    def _remember(self, lesson: Lesson) -> Lesson:
        """Put `lesson` in the place of the oldest, and return all that are held."""
        size = len(lesson.votes)
        if self._memory is None:
            self._memory = Lesson(*(p.new_empty(MEMORY * size, *p.shape[1:]) for p in lesson))
        first = self._lessons % MEMORY * size
        for held, part in zip(self._memory, lesson, strict=True):
            held[first : first + size] = part
        self._lessons += 1
        return Lesson(*(held[: self._lessons * size] for held in self._memory))

    def _descend(self, memory: Lesson, batch: Tensor) -> Tensor:
        """One step on the samples `batch` [agents, BATCH]. Returns the losses [2, agents]."""
        features, agents = memory.features[batch].float(), torch.arange(len(batch))[:, None]
        given, wanted = answers(self.networks, features), memory.answers[batch, agents]
        answer = huber_loss(given, wanted, reduction="none", delta=0.2).sum(-1).mean(1)
        losses = torch.stack([answer, self._recognition_loss(memory)])
        for optimiser in self.optimisers.values():
            optimiser.zero_grad()
        losses.sum().backward()
        for optimiser in self.optimisers.values():
            optimiser.step()
        return losses.detach()

    def _recognition_loss(self, memory: Lesson) -> Tensor:
        """[agents], on samples drawn evenly, so that no agent's share of them is inflated."""
        random = self.generator
        drawn = torch.randint(
            len(memory.votes), (4 * BATCH,), generator=random, device=random.device
        )
        seen, votes = memory.conditions[drawn][None], memory.votes[drawn].T
        divergence = votes.xlogy(votes) - votes * self.networks.recognition(seen).log_softmax(0)
        # In conditions that are new to it, a score lies so far out that it has no gradient.
        excess = self.networks.unbounded_recognition(seen).abs() - 2 * RECOGNITION_LIMIT
        return (divergence + SATURATION_WEIGHT * excess.clip(min=0)).mean(1)
