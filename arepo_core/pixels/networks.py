"""The encoder, the actor and the two Q functions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from arepo_core.pixels.augmentations import as_floats, centre_crop
from arepo_core.pixels.settings import Settings, Spaces

LOG_DEVIATION = (-10.0, 2.0)  # the bounds that are usual for SAC
CONTRAST = 4.0  # with `differences`; brings a scene's variation nearer to 1


class Observation(NamedTuple):
    images: Tensor  # [batch, frames * channels, rows, columns], oldest frame first
    numbers: Tensor  # [batch, numbers]


def linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def mlp(
    layer: Callable[[int, int], nn.Module], inputs: int, hidden: int, outputs: int
) -> nn.Sequential:
    first, second, last = layer(inputs, hidden), layer(hidden, hidden), layer(hidden, outputs)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)


def projection(settings: Settings, spaces: Spaces, wanted: bool) -> nn.Module:
    """From the convolutions' output and the numbers to the features."""
    if not wanted:
        return nn.Identity()
    inputs = settings.layers[-1][0] * settings.sides[-1] ** 2 + spaces.numbers
    return nn.Sequential(
        linear(inputs, settings.features), nn.LayerNorm(settings.features), nn.Tanh()
    )


def _convolution(inputs: int, outputs: int, kernel: int, stride: int, centred: bool) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride)
    layer.weight, layer.bias = (nn.Parameter(torch.zeros_like(p)) for p in layer.parameters())
    taps = layer.weight.data[..., kernel // 2, kernel // 2] if centred else layer.weight.data
    taps.copy_(nn.init.orthogonal_(torch.empty(taps.shape), math.sqrt(2)))
    return layer


class Encoder(nn.Module):
    """What the actor, the critic and the auxiliary task share."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.settings = settings
        inputs = [settings.frames * spaces.channels, *(layer[0] for layer in settings.layers[:-1])]
        self.convolutions = nn.ModuleList(
            _convolution(channels, *layer, settings.centre_taps)
            for channels, layer in zip(inputs, settings.layers, strict=True)
        )
        self.projection = projection(settings, spaces, settings.shared_projection)

    def first_layer(self) -> tuple[Tensor, Tensor]:
        """Its weight and bias. Taking differences of frames is linear, so it is done to these."""
        weight, bias = self.convolutions[0].parameters()
        if not self.settings.differences:
            return weight, bias
        by_frame = CONTRAST * weight.unflatten(1, (self.settings.frames, -1))
        earlier, newest = by_frame[:, :-1], by_frame[:, -1:]
        folded = torch.cat([earlier, newest - earlier.sum(1, keepdim=True)], 1).flatten(1, 2)
        return folded, bias - 0.5 * newest.sum((1, 2, 3, 4))  # mid grey counts as zero

    def forward(self, seen: Observation) -> Tensor:
        # Channels last. Stacking the planes gets there twice as fast as a change of format does.
        maps = as_floats(torch.stack(seen.images.unbind(1), -1)).permute(0, 3, 1, 2)
        halved = maps.is_cuda if self.settings.bfloat16 is None else self.settings.bfloat16
        with torch.autocast(maps.device.type, torch.bfloat16, halved, cache_enabled=False):
            maps = nn.functional.conv2d(maps, *self.first_layer(), self.settings.layers[0][2])
            for layer in list(self.convolutions)[1:]:
                maps = layer(maps.relu_())
        flat = maps.permute(0, 2, 3, 1).flatten(1).float()
        if self.settings.shared_projection:
            flat = flat.relu()
        return self.projection(torch.cat([flat, seen.numbers], 1) if seen.numbers.numel() else flat)


class Actor(nn.Module):
    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.projection = projection(settings, spaces, not settings.shared_projection)
        self.layers = mlp(linear, settings.features, settings.hidden, 2 * spaces.actions)

    def forward(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        """A Gaussian's mean and log deviation [batch, actions], before the tanh."""
        mean, spread = self.layers(self.projection(encoded)).chunk(2, -1)
        low, high = LOG_DEVIATION
        return mean, (high + low) / 2 + (high - low) / 2 * spread.tanh()


def squashed(mean: Tensor, log_deviation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action that standard normal `noise` draws, and its log density [batch]."""
    drawn = mean + noise * log_deviation.exp()
    log_slope = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))  # of tanh
    log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_deviation - log_slope
    return drawn.tanh(), log_density.sum(-1)


class TwinLinear(nn.Module):
    """Two independent linear layers in one call, on [2, batch, inputs]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        twins = [linear(inputs, outputs).weight.data.T for _ in range(2)]
        self.weight = nn.Parameter(torch.stack(twins).contiguous())
        self.bias = nn.Parameter(torch.zeros(2, 1, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, values, self.weight)


class Critic(nn.Module):
    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.projection = projection(settings, spaces, not settings.shared_projection)
        self.layers = mlp(TwinLinear, settings.features + spaces.actions, settings.hidden, 1)

    def forward(self, encoded: Tensor, actions: Tensor) -> Tensor:
        """Both Q values, [2, batch]."""
        inputs = torch.cat([self.projection(encoded), actions], 1)
        return self.layers(inputs.expand(2, -1, -1)).squeeze(-1)


class Policy(nn.Module):
    """All that acting needs."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.encoder, self.actor = Encoder(settings, spaces), Actor(settings, spaces)

    def forward(self, seen: Observation) -> tuple[Tensor, Tensor]:
        images = centre_crop(seen.images, self.encoder.settings.size)
        return self.actor(self.encoder(Observation(images, seen.numbers)))

    @torch.no_grad()
    def act(self, seen: Observation) -> Tensor:
        """The mean action, [batch, actions]."""
        return self(seen)[0].tanh()
