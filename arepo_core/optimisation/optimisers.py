"""Adam as both learners use it, and its state as named tensors."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Adam


def adam(parameters: Iterable[Tensor], rate: float | Tensor) -> Adam:
    parameters = list(parameters)
    return Adam(parameters, rate, fused=True, capturable=parameters[0].is_cuda)


def moments_of(optimisers: dict[str, Adam]) -> dict[str, Tensor]:
    return {
        f"{name}/{index}/{kind}": value
        for name, optimiser in optimisers.items()
        for index, moments in optimiser.state_dict()["state"].items()
        for kind, value in moments.items()
    }


@torch.no_grad()
def restore_moments(optimisers: dict[str, Adam], state: dict[str, Tensor]) -> None:
    for name, optimiser in optimisers.items():
        moments: dict[int, dict[str, Tensor]] = {}
        for key in [key for key in state if key.startswith(f"{name}/")]:
            _, index, kind = key.split("/")
            moments.setdefault(int(index), {})[kind] = state[key].clone()
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
