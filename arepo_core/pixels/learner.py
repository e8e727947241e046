"""The updates of the TRP paper's algorithm 1, which its baselines share."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Generator, Tensor, nn

from arepo_core.optimisation.cuda_graph import Graphed
from arepo_core.optimisation.optimisers import adam, moments_of, restore_moments
from arepo_core.pixels import augmentations, pictures
from arepo_core.pixels.networks import Observation
from arepo_core.pixels.objectives import Objectives
from arepo_core.pixels.replay import Replay, ReturnWindows, Transitions
from arepo_core.pixels.settings import Settings, Spaces

Augmentation = Callable[..., Tensor]  # called with images, and `random`, a torch generator
OVERLAYS = 2048  # pictures; too many to learn by heart, and few enough to keep on the device
NOISE = 1.0, 0.1  # DrQ-v2's deviation at first and at last
TEMPERATURE_BETAS = 0.5, 0.999  # Adam's; with little momentum, the temperature does not overshoot


def strong_augmentation(
    settings: Settings, spaces: Spaces, seed: int, device: str, folder: Path | None = None
) -> Augmentation:
    """Channels that do not come in threes are each treated as a grey image."""
    colours = 1 if spaces.channels % 3 else 3
    if settings.strong == "convolution":
        return partial(augmentations.convolution, colours=colours)
    source = partial(pictures.from_folder, folder) if folder else pictures.generated
    bank = torch.from_numpy(source(OVERLAYS, settings.size, np.random.default_rng(seed)))
    bank = bank.permute(0, 3, 1, 2)[:, :colours].contiguous().to(device)
    return partial(augmentations.overlay, pictures=bank)


class Learner:
    """Learns to act from images, by whichever method `settings` describe.

    `strong` replaces the settings' strong augmentation, and `weak` their shift.
    """

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        seed: int = 0,
        device: str = "cpu",
        strong: Augmentation | None = None,
        weak: Augmentation | None = None,
    ) -> None:
        self.settings, self.spaces, self.updates = settings, spaces, 0
        self.random = Generator(device).manual_seed(seed)
        if strong is None and settings.augments_strongly:
            strong = strong_augmentation(settings, spaces, seed, device)
        self.strong = strong
        self.shift = weak or partial(augmentations.shift, pixels=settings.shift)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.networks = nets = Objectives(settings, spaces).to(device)
        self.policy, self.encoder, self.actor = nets.policy, nets.policy.encoder, nets.policy.actor
        self.optimisers = {
            "critic": _adam([self.encoder, nets.critic], settings.learning_rate),
            "actor": _adam([self.actor], settings.learning_rate),
        }
        if not settings.noise_steps:
            own = {"lr": settings.temperature_rate, "betas": TEMPERATURE_BETAS}
            self.optimisers["actor"].add_param_group({"params": [nets.log_temperature], **own})
        if settings.auxiliary != "none":
            head = nets.predictor if settings.auxiliary == "trp" else nets.decoder
            parts = [self.encoder, nets.projection, head]
            self.optimisers["auxiliary"] = _adam(parts, settings.auxiliary_rate)
        self._deviation = torch.ones((), device=device)
        self._prepare(compiled=False)

    @torch.no_grad()
    def explore(self, seen: Observation) -> Tensor:
        """Actions [batch, actions] drawn from the policy."""
        return self._graphed(self._explore)(seen).clone()

    def update(self, replay: Replay) -> dict[str, Tensor]:
        """One update of the critic, and of whatever else is due. Gives the losses."""
        settings, losses = self.settings, {}
        catching_up = self.updates < settings.warm_up // settings.update_every
        if batch := replay.transitions(settings.batch):
            losses["critic"], encoded = self._graphed(self._update_critic)(batch)
            if catching_up or self.updates % settings.actor_every == 0:
                losses["actor"] = self._graphed(self._update_actor)(encoded)
        due = catching_up or self.updates % settings.auxiliary_every == 0
        if due and settings.auxiliary != "none":
            horizon = settings.horizon if settings.auxiliary == "trp" else 1
            if windows := replay.windows(settings.auxiliary_batch, horizon):
                losses[settings.auxiliary] = self._graphed(self._update_auxiliary)(windows)
        self._reach(self.updates + 1)
        return {name: loss.clone() for name, loss in losses.items()}  # a graph reuses its own

    def state(self) -> dict[str, Tensor]:
        state = {"random": self.random.get_state(), "updates": torch.tensor(self.updates)}
        state |= {f"networks/{name}": value for name, value in self.networks.named_parameters()}
        state |= moments_of(self.optimisers)
        return {name: value.detach().cpu().clone() for name, value in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, parameter in self.networks.named_parameters():
            parameter.data.copy_(state[f"networks/{name}"])
        restore_moments(self.optimisers, state)
        self._prepare(compiled=False)
        self._reach(int(state["updates"]))
        if state["random"].shape == self.random.get_state().shape:
            self.random.set_state(state["random"])
        else:  # saved on another kind of device
            self.random.manual_seed(self.random.initial_seed() + self.updates)

    def _reach(self, updates: int) -> None:
        """Set all that goes by the count of updates."""
        self.updates, settings = updates, self.settings
        if settings.noise_steps:
            steps = updates * settings.update_every
            self._deviation.fill_(np.interp(steps, (0, settings.noise_steps), NOISE))
        due = updates >= (settings.compile_after or math.inf)
        if due and self._deviation.is_cuda and not self._compiled:  # a CPU gains nothing by it
            self._prepare(compiled=True)

    def _prepare(self, compiled: bool) -> None:
        """Forget every graph. A step or loss is wrapped once, when it is first used."""
        self._compiled, on_gpu = compiled, self._deviation.is_cuda
        self._fused = cache(lambda loss: torch.compile(loss, dynamic=False) if compiled else loss)
        self._graphed = cache(lambda step: Graphed(step, self.random) if on_gpu else step)

    def _explore(self, seen: Observation) -> Tensor:
        mean, log_deviation = self.policy(seen)
        return self.networks.draw(mean, log_deviation, self._action_noise(len(mean)), math.inf)[0]

    def _update_critic(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        settings, seen = self.settings, self._weak(batch.seen)
        batch = batch._replace(
            later=self._weak(batch.later) if settings.weak_next else self._centred(batch.later),
            seen=self._paired(seen) if settings.strong_critic else seen,
        )
        noise = self._action_noise(settings.batch)
        loss, encoded = self._fused(self.networks.critic_loss)(batch, noise)
        return self._descend("critic", loss), encoded

    def _update_actor(self, encoded: Tensor) -> Tensor:
        loss = self._fused(self.networks.actor_loss)(encoded, self._action_noise(len(encoded)))
        loss = self._descend("actor", loss)
        self.networks.move_targets()
        return loss

    def _update_auxiliary(self, windows: ReturnWindows) -> Tensor:
        seen = self._centred(windows.seen)
        if self.settings.auxiliary == "trp":
            loss = self._fused(self.networks.trp_loss)(windows._replace(seen=self._paired(seen)))
        else:
            noise = self._normal(len(windows.actions), self.settings.features)
            loss = self._fused(self.networks.vae_loss)(seen, noise)
        return self._descend("auxiliary", loss)

    def _action_noise(self, batch: int) -> Tensor:
        return self._deviation * self._normal(batch, self.spaces.actions)

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.random, device=self.random.device)

    def _weak(self, seen: Observation) -> Observation:
        images, settings = seen.images, self.settings
        if settings.weak == "shift":
            images = self.shift(images, random=self.random)
        elif settings.weak == "crop":
            images = augmentations.crop(images, settings.size, self.random)
        return seen._replace(images=images)

    def _centred(self, seen: Observation) -> Observation:
        return seen._replace(images=augmentations.centre_crop(seen.images, self.settings.size))

    def _paired(self, seen: Observation) -> Observation:
        """The observations, and after them their strongly augmented copies."""
        assert self.strong is not None
        clean = augmentations.as_floats(seen.images)
        images = torch.cat([clean, self.strong(clean, random=self.random)])
        return Observation(images, seen.numbers.repeat(2, 1))

    def _descend(self, name: str, loss: Tensor) -> Tensor:
        """Step one optimiser. Gradients of the parameters of others are never kept."""
        optimiser = self.optimisers[name]
        parameters = [each for group in optimiser.param_groups for each in group["params"]]
        loss.backward(inputs=parameters)
        optimiser.step()
        for parameter in parameters:
            parameter.grad = None
        return loss.detach()


def _adam(modules: list[nn.Module], rate: float) -> torch.optim.Adam:
    return adam(nn.ModuleList(modules).parameters(), rate)
