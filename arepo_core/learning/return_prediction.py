"""The TRP paper's equation 10, as a third loss on each agent's encoder."""

import torch
from torch import Generator, Tensor, nn

from arepo_core.learning.augmentations import SensorFaults
from arepo_core.pixels.trp import TransformerPredictor, trp_loss, truncated_return
from arepo_core.planning.course import ACTIONS
from arepo_core.policy.features import CHANNELS, number_count
from arepo_core.policy.networks import EMBEDDING, Networks
from arepo_core.policy.windows import PIXELS, PLACES

HORIZON, WIDTH = 4, 32  # H, in periods, and the size of a token


def return_windows(
    actions: Tensor, rewards: Tensor, running: Tensor, discount: float
) -> dict[str, Tensor]:
    """From a rollout [agents, steps, jobs, ...], what follows each of its samples.

    A window is `whole` unless it passes the end of its job or of the rollout.
    """

    def following(values: Tensor) -> Tensor:
        padded = torch.cat([values, 0 * values[:, : HORIZON - 1]], 1)
        return padded.unfold(1, HORIZON, 1).flatten(1, 2)  # [agents, samples, ..., HORIZON]

    return {
        "following_actions": following(actions).mT,
        "truncated_returns": truncated_return(following(rewards), discount),
        "whole": following(running).amin(-1),
    }


class ReturnPrediction(nn.Module):
    """A projection of d and a predictor for each agent. Only training needs them."""

    def __init__(self, networks: Networks, generator: Generator) -> None:
        super().__init__()
        self.networks, self.generator = networks, generator
        self.faults = SensorFaults(PLACES, generator.device)
        agents, state = range(networks.method.agents), EMBEDDING + number_count(networks.method)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(generator.initial_seed())
            self.projections = nn.ModuleList(
                nn.Sequential(nn.Linear(state, WIDTH), nn.LayerNorm(WIDTH), nn.Tanh())
                for _ in agents
            )
            self.predictors = nn.ModuleList(
                TransformerPredictor(WIDTH, ACTIONS, HORIZON) for _ in agents
            )
        self.to(generator.device)

    def forward(self, samples: dict[str, Tensor], part: Tensor) -> Tensor:
        """[agents] the loss on the samples `part`."""
        clean, pixels = samples["features"][:, part], CHANNELS["belief"] * PIXELS
        faulty = self.faults(clean[..., :pixels].flatten(0, 1), self.generator)
        faulty = torch.cat([faulty.unflatten(0, clean.shape[:2]), clean[..., pixels:]], -1)
        states = self.networks.encode(torch.cat([clean, faulty], 1))
        windows = [samples[k][:, part] for k in ("following_actions", "truncated_returns", "whole")]
        agents = zip(self.predictors, self.projections, states, *windows, strict=True)
        return torch.stack(
            [
                trp_loss(predict, project(state), *window)
                for predict, project, state, *window in agents
            ]
        )
