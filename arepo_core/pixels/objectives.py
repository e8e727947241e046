"""All the learner's networks, and their losses. Noise comes in as an argument, so they compile."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from arepo_core.pixels.augmentations import as_floats
from arepo_core.pixels.networks import Critic, Observation, Policy, projection, squashed
from arepo_core.pixels.replay import ReturnWindows, Transitions
from arepo_core.pixels.settings import Settings, Spaces
from arepo_core.pixels.trp import make_predictor, trp_loss, truncated_return
from arepo_core.pixels.vae import ImageDecoder

NOISE_CLIP = 0.3  # of DrQ-v2's noise in updates


def td_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Equation 1, summed over both Q functions [2, batch] and without its half."""
    return (values - targets).square().mean(1).sum()


@torch.no_grad()
def follow(target: nn.Module, online: nn.Module, rate: float) -> None:
    """Equation 2."""
    if target is not online:
        for old, new in zip(target.parameters(), online.parameters(), strict=True):
            old.lerp_(new, rate)


class Objectives(nn.Module):
    """Gives the loss of each of the learner's networks.

    `noise` is [batch, actions] and standard normal, or for DrQ-v2 at its present deviation.
    """

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.settings = settings
        self.policy, self.critic = Policy(settings, spaces), Critic(settings, spaces)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.temperature)))
        self.target_critic = deepcopy(self.critic).requires_grad_(False)
        self.target_encoder = self.policy.encoder
        if settings.encoder_polyak < 1:
            self.target_encoder = deepcopy(self.policy.encoder).requires_grad_(False)
        else:
            self.target_critic.projection = self.critic.projection
        if settings.auxiliary == "trp":
            self.projection = projection(settings, spaces, not settings.shared_projection)
            self.predictor = make_predictor(
                settings.predictor, settings.features, spaces.actions, settings.horizon
            )
        elif settings.auxiliary == "vae":
            self.projection, self.decoder = self.critic.projection, ImageDecoder(settings, spaces)

    def draw(
        self, mean: Tensor, log_deviation: Tensor, noise: Tensor, clip: float = NOISE_CLIP
    ) -> tuple[Tensor, Tensor]:
        """Actions and their log densities, which are zero for DrQ-v2: it rewards no entropy."""
        if not self.settings.noise_steps:
            return squashed(mean, log_deviation, noise)
        actions = mean.tanh() + noise.clip(-clip, clip)
        excess = (actions - actions.clip(-1, 1)).detach()  # the gradient passes the limit
        return actions - excess, mean.new_zeros(len(mean))

    @torch.no_grad()
    def targets(self, batch: Transitions, noise: Tensor) -> Tensor:
        """Equation 1's y [batch], with SAC's entropy bonus."""
        encoded = self.policy.encoder(batch.later)
        mean, log_deviation = self.policy.actor(encoded)
        actions, log_density = self.draw(mean, log_deviation, noise)
        if self.target_encoder is not self.policy.encoder:
            encoded = self.target_encoder(batch.later)
        value = self.target_critic(encoded, actions).amin(0)
        return batch.returns + batch.discounts * (value - self.log_temperature.exp() * log_density)

    def critic_loss(self, batch: Transitions, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Also gives the clean observations' encoding, which spares the actor a pass.

        For SVEA, `batch.seen` goes on with the observations' strongly augmented copies.
        """
        copies, encoded = 1 + self.settings.strong_critic, self.policy.encoder(batch.seen)
        values = self.critic(encoded, batch.actions.repeat(copies, 1))
        loss = td_loss(values, self.targets(batch, noise).repeat(copies))
        return loss, encoded.detach()[: len(batch.actions)]

    def actor_loss(self, encoded: Tensor, noise: Tensor) -> Tensor:
        """The temperature's is added to it."""
        mean, log_deviation = self.policy.actor(encoded)
        actions, log_density = self.draw(mean, log_deviation, noise)
        temperature = self.log_temperature.exp()
        loss = (temperature.detach() * log_density - self.critic(encoded, actions).amin(0)).mean()
        spare_entropy = actions.shape[1] - log_density.detach().mean()
        return loss + (temperature - temperature.detach()) * spare_entropy

    def trp_loss(self, windows: ReturnWindows) -> Tensor:
        """`windows.seen` goes on with the observations' strongly augmented copies."""
        returns = truncated_return(windows.rewards, self.settings.discount)
        features = self.projection(self.policy.encoder(windows.seen))
        return trp_loss(self.predictor, features, windows.actions, returns)

    def vae_loss(self, seen: Observation, noise: Tensor) -> Tensor:
        """`noise` is [batch, features]."""
        mean = self.projection(self.policy.encoder(seen))
        return self.decoder.loss(mean, as_floats(seen.images), noise)

    def move_targets(self) -> None:
        settings = self.settings
        follow(self.target_critic.layers, self.critic.layers, settings.critic_polyak)
        follow(self.target_critic.projection, self.critic.projection, settings.encoder_polyak)
        follow(self.target_encoder, self.policy.encoder, settings.encoder_polyak)
