"""The agents' networks while they learn, whether from rewards or from a teacher."""

from collections.abc import Iterable, Mapping

import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from arepo_core.methods import Method
from arepo_core.optimisation.optimisers import adam, moments_of, restore_moments
from arepo_core.policy.networks import Networks


class Trainee:
    """Holds the weights on the generator's device, and an optimiser for each part that learns."""

    def __init__(self, method: Method, weights: dict[str, NDArray], generator: Generator) -> None:
        self.method, self.generator = method, generator
        self._weights = {n: torch.tensor(w, device=generator.device) for n, w in weights.items()}
        self.networks = Networks(method, self._weights)
        self.optimisers: dict[str, torch.optim.Adam] = {}

    def state(self) -> dict[str, Tensor]:
        """Everything that resuming needs."""
        return self._learnt() | moments_of(self.optimisers)

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, values in self._learnt().items():
            values.copy_(state[name])
        restore_moments(self.optimisers, state)

    def _learnt(self) -> dict[str, Tensor]:
        return {f"weights/{name}": w.detach() for name, w in self._weights.items()}

    def _add_part(self, part: str, layers: tuple[str, ...], others: Iterable[Tensor] = ()) -> None:
        """The rate is a tensor, so that it can change inside a CUDA graph."""
        own = [w.requires_grad_() for n, w in sorted(self._weights.items()) if n.startswith(layers)]
        self.optimisers[part] = adam([*own, *others], torch.zeros((), device=self.generator.device))

    def _set_rates(self, rates: Mapping[str, float], share: float) -> None:
        for part, optimiser in self.optimisers.items():
            optimiser.param_groups[0]["lr"].fill_(rates[part] * share)
