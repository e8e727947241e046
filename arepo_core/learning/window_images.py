"""Between an agent's features and the image learner: its observation, and its policy's weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from arepo_core.methods import Method
from arepo_core.pixels.networks import Observation, Policy
from arepo_core.pixels.settings import Spaces
from arepo_core.planning.course import ACTIONS
from arepo_core.policy.features import CHANNELS, number_count
from arepo_core.policy.windows import PIXELS, PLACES, WINDOWS

SIDE = max(side for side, _ in WINDOWS)


def _image_pixels() -> np.ndarray:
    """[windows, SIDE, SIDE] indices of pixels. A smaller window repeats its edge."""
    images, first = [], 0
    for side, _ in WINDOWS:
        along, across = PLACES[first : first + side * side].T
        image = first + np.lexsort((along, across)).reshape(side, side)
        images.append(np.pad(image, (SIDE - side) // 2, "edge"))
        first += side * side
    return np.stack(images)


class WindowImages:
    """Shows an agent's windows to the image learner, each map of each as one channel."""

    def __init__(self, method: Method, device: str) -> None:
        maps, pixels = CHANNELS[method.view], _image_pixels()
        self.places = PLACES[pixels.ravel()]
        self.spaces = Spaces(
            channels=maps * len(WINDOWS),
            actions=ACTIONS,
            numbers=number_count(method),
            dtype="float16",
        )
        self._pixels = maps * PIXELS
        every_map = pixels + PIXELS * np.arange(maps)[:, None, None, None]
        self._index = torch.tensor(every_map.reshape(-1, SIDE, SIDE), device=device)

    def observe(self, features: Tensor) -> Observation:
        return Observation(features[:, self._index], features[:, self._pixels :])

    @torch.no_grad()
    def weights(self, policy: Policy) -> dict[str, Tensor]:
        """As `arepo_core.policy.image_policy` reads them."""
        parts: list[Any] = [*policy.encoder.convolutions, *policy.encoder.projection.children()]
        first, second, projection, norm, _ = parts
        *hidden, last = (each for each in policy.actor.layers if isinstance(each, nn.Linear))
        side = policy.encoder.settings.sides[1]
        pixels, maps = (
            torch.eye(size, device=self._index.device)
            for size in (self._pixels, side * side * first.out_channels)
        )
        layers = {
            "convolution.0": _as_matrix(first, self.observe(pixels).images),
            "convolution.1": _as_matrix(second, maps.unflatten(1, (side, side, -1)).movedim(3, 1)),
            "projection": (projection.weight.T, projection.bias),
            "norm": (norm.weight.diag(), norm.bias),
            **{f"policy.{n}": (layer.weight.T, layer.bias) for n, layer in enumerate(hidden)},
            "policy.2": (last.weight[:ACTIONS].T, last.bias[:ACTIONS]),
        }
        return {
            f"{name}.{kind}": values.clone(memory_format=torch.contiguous_format)
            for name, (weight, bias) in layers.items()
            for kind, values in (("weight", weight[None]), ("bias", bias[None, None]))
        }


def _as_matrix(layer: nn.Conv2d, units: Tensor) -> tuple[Tensor, Tensor]:
    """A weight and a bias, channels last. `units` is the image of each input by itself."""
    answers = torch.conv2d(units, layer.weight, None, layer.stride).movedim(1, 3).flatten(1)
    assert layer.bias is not None
    return answers, layer.bias.repeat(answers.shape[1] // layer.out_channels)
