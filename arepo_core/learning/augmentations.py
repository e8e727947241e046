"""What a faulty camera would do to an agent's windows, for TRP to look past."""

import math

import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from arepo_core.policy.features import CHANNELS

# Heights are in the view's unit, a fifth of a coat, and lengths in sigmas.
SEEPAGE = 0.3  # share of the frames' error that the estimate takes on
WAVES = 6  # whose sum stands for smooth noise


class SensorFaults:
    """Spoils a belief view's windows at random. `places` [pixels, 2] are those of its pixels."""

    def __init__(self, places: NDArray, device: str | torch.device) -> None:
        self.places = torch.tensor(places, dtype=torch.float32, device=device)

    def __call__(self, windows: Tensor, random: Generator) -> Tensor:
        """`windows` is [batch, maps, pixels] in any shape. Each fault strikes half of the batch."""
        maps = windows.reshape(len(windows), CHANNELS["belief"], -1)
        inside, error, deviation, residual, seen = maps.unbind(1)

        def uniform(*shape: int) -> Tensor:
            return torch.rand(len(maps), *shape, generator=random, device=maps.device)

        def strength() -> Tensor:
            return (2 * uniform(1) - 1).clip(min=0)

        from_cloud = (self.places - (8 * uniform(1, 2) - 4)).norm(dim=-1)
        hidden = (8 * strength() - from_cloud).clip(0, 1)
        false_returns = 3 * uniform(len(self.places)) * (uniform(len(self.places)) < strength() / 4)
        drift = strength() * (2 * uniform(1) - 1 + (uniform(2) - 0.5) @ self.places.T / 6)
        phases = (3 * uniform(WAVES, 2) - 1.5) @ self.places.T + 2 * math.pi * uniform(WAVES, 1)
        correlated_noise = strength() * phases.sin().mean(1) * math.sqrt(WAVES / 2)

        wrong = false_returns + drift + correlated_noise
        faulty = [
            inside,
            error + SEEPAGE * wrong * inside * (1 - hidden),
            deviation + 0.3 * hidden * inside,
            (residual + seen * wrong.clip(-1, 1)) * (1 - hidden),
            seen * (1 - hidden),
        ]
        return torch.stack(faulty, 1).view_as(windows)
