"""Updates a second of the image learner, against a plain eager PyTorch one of the same sizes.

    python benchmarks/pixels_speed.py [--preset paper --updates 2] [--device cuda]

The two take turns in one process, on the same buffer and the same schedule of updates.
"""

import math
import time
from copy import deepcopy

import numpy as np
import torch
import tyro
from torch import Tensor, distributions, nn
from torch.nn import functional

from arepo_core.pixels.learner import Learner
from arepo_core.pixels.networks import mlp
from arepo_core.pixels.replay import Replay
from arepo_core.pixels.settings import HEADS, Settings, Spaces, settings_for
from arepo_core.pixels.trp import sinusoids

SPACES = Spaces(channels=3, actions=1)


class Plain(nn.Module):
    """Stock layers and optimisers, two Q networks, and an encoder pass for each loss."""

    def __init__(self, settings: Settings, device: str) -> None:
        super().__init__()
        self.settings, self.updates, width = settings, 0, settings.features
        layers, channels = [], settings.frames * SPACES.channels
        for layer in settings.layers:
            layers, channels = [*layers, nn.Conv2d(channels, *layer), nn.ReLU()], layer[0]
        flat, shared = channels * settings.sides[-1] ** 2, settings.shared_projection

        def projection(wanted: bool) -> list[nn.Module]:
            return [nn.Linear(flat, width), nn.LayerNorm(width), nn.Tanh()] if wanted else []

        self.encoder = nn.Sequential(*layers, nn.Flatten(), *projection(shared))
        self.actor = nn.Sequential(
            *projection(not shared), mlp(nn.Linear, width, settings.hidden, 2)
        )
        twins = [mlp(nn.Linear, width + 1, settings.hidden, 1) for _ in range(2)]
        self.critic = nn.ModuleList([nn.Sequential(*projection(not shared)), *twins])
        block = nn.TransformerEncoderLayer(
            width, HEADS, 2 * width, 0, "gelu", batch_first=True, norm_first=True
        )
        self.predictor = nn.ModuleDict(
            {
                "projection": nn.Sequential(*projection(not shared)),
                "token": nn.Embedding(1, width),
                "embed": nn.Linear(1, width),
                "blocks": nn.Sequential(block, deepcopy(block)),
                "head": mlp(nn.Linear, width, width, 1),
            }
        )
        self.target_encoder, self.target_critic = deepcopy(self.encoder), deepcopy(self.critic)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.temperature)))
        self.register_buffer("positions", sinusoids(settings.horizon + 2, width))
        self.register_buffer("pictures", torch.rand(256, 3, settings.size, settings.size))
        self.to(device)
        groups = {
            "critic": [*self.encoder.parameters(), *self.critic.parameters()],
            "actor": self.actor.parameters(),
            "temperature": [self.log_temperature],
            "trp": [*self.encoder.parameters(), *self.predictor.parameters()],
        }
        self.optimisers = {name: torch.optim.Adam(group) for name, group in groups.items()}

    def shifted(self, images: Tensor) -> Tensor:
        if self.settings.weak == "none":
            return images
        size, pad = self.settings.size, self.settings.shift
        padded = functional.pad(images, [pad] * 4, "replicate")
        corners = torch.randint(2 * pad + 1, (len(images), 2)).tolist()
        return torch.stack(
            [padded[n, :, y : y + size, x : x + size] for n, (y, x) in enumerate(corners)]
        )

    def with_overlaid(self, images: Tensor) -> Tensor:
        pictures = self.pictures[torch.randint(len(self.pictures), (len(images),))]
        return torch.cat(
            [images, 0.5 * images + 0.5 * pictures.repeat(1, self.settings.frames, 1, 1)]
        )

    def draw(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.actor(encoded).chunk(2, 1)
        normal = distributions.Normal(mean, (6 * spread.tanh() - 4).exp(), validate_args=False)
        drawn = normal.rsample()
        action = drawn.tanh()
        return action, (normal.log_prob(drawn) - (1 - action**2 + 1e-6).log()).sum(1)

    def values(self, critic: nn.ModuleList, encoded: Tensor, actions: Tensor) -> list[Tensor]:
        inputs = torch.cat([critic[0](encoded), actions], 1)
        return [critic[1](inputs)[:, 0], critic[2](inputs)[:, 0]]

    def descend(self, name: str, loss: Tensor) -> None:
        self.optimisers[name].zero_grad()
        loss.backward()
        self.optimisers[name].step()

    def update(self, replay: Replay) -> None:
        settings, batch = self.settings, replay.transitions(self.settings.batch)
        seen, later = self.shifted(batch.seen.images / 255), batch.later.images / 255
        with torch.no_grad():
            later = self.shifted(later) if settings.weak_next else later
            encoded = self.encoder(later)
            action, log_density = self.draw(encoded)
            encoded = self.target_encoder(later) if settings.encoder_polyak < 1 else encoded
            value = torch.minimum(*self.values(self.target_critic, encoded, action))
            target = batch.returns + batch.discounts * (
                value - self.log_temperature.exp() * log_density
            )
        copies = 1 + settings.strong_critic
        encoded = self.encoder(self.with_overlaid(seen) if settings.strong_critic else seen)
        values = self.values(self.critic, encoded, batch.actions.repeat(copies, 1))
        self.descend("critic", sum(functional.mse_loss(q, target.repeat(copies)) for q in values))
        if self.updates % settings.actor_every == 0:
            self.update_actor(seen)
        if settings.auxiliary == "trp" and self.updates % settings.auxiliary_every == 0:
            self.update_predictor(replay)
        self.updates += 1

    def update_actor(self, seen: Tensor) -> None:
        with torch.no_grad():
            encoded = self.encoder(seen)
        action, log_density = self.draw(encoded)
        value = torch.minimum(*self.values(self.critic, encoded, action))
        temperature = self.log_temperature.exp()
        self.descend("actor", (temperature.detach() * log_density - value).mean())
        self.descend("temperature", (temperature * (1 - log_density.detach())).mean())
        pairs = [(self.target_critic, self.critic, self.settings.critic_polyak)]
        if self.settings.encoder_polyak < 1:
            pairs.append((self.target_encoder, self.encoder, self.settings.encoder_polyak))
        for target, online, rate in pairs:
            for old, new in zip(target.parameters(), online.parameters(), strict=True):
                old.data.copy_(rate * new.data + (1 - rate) * old.data)

    def update_predictor(self, replay: Replay) -> None:
        settings, parts = self.settings, self.predictor
        seen, actions, rewards = replay.windows(settings.auxiliary_batch, settings.horizon)
        weights = settings.discount ** torch.arange(settings.horizon, device=rewards.device)
        features = parts.projection(self.encoder(self.with_overlaid(seen.images / 255)))[:, None]
        tokens = [
            parts.token.weight.expand_as(features),
            features,
            parts.embed(actions.repeat(2, 1, 1)),
        ]
        predicted = parts.head(parts.blocks(torch.cat(tokens, 1) + self.positions)[:, 0])[:, 0]
        self.descend("trp", functional.mse_loss(predicted, (rewards * weights).sum(1).repeat(2)))


def noise_buffer(settings: Settings, device: str) -> Replay:
    lanes, side = 10, settings.frame_size
    replay, numbers = Replay(settings, SPACES, lanes, device), torch.zeros(lanes, 0)
    frames = torch.randint(256, (201, lanes, 3, side, side), dtype=torch.uint8)
    replay.begin(frames[0], numbers)
    for frame in frames[1:]:
        replay.add(torch.rand(lanes, 1), np.ones(lanes), np.zeros(lanes, bool), frame, numbers)
    return replay


def main(
    preset: str = "small",
    methods: tuple[str, ...] = ("sac", "drq", "svea", "trp"),
    updates: int = 20,
    turns: int = 7,
    batch: int | None = None,
    device: str = "cpu",
) -> None:
    """Args:
    updates: Updates in one turn; even, so that each turn has its share of the actor's.
    turns: Turns of each learner. The first warms up, and the median of the others counts.
    batch: Size of all batches, in place of the preset's.
    device: cpu, timed in CPU seconds on one thread; or cuda, timed by the wall clock.
    """
    torch.set_num_threads(1)

    def clock() -> float:
        if device == "cpu":
            return time.process_time()
        torch.cuda.synchronize(device)
        return time.perf_counter()

    print("| Method | Plain, updates/s | Ours, updates/s | Ratio |\n|---|---|---|---|")
    for method in methods:
        sizes = {"batch": batch, "auxiliary_batch": batch} if batch else {}
        settings = settings_for(method, preset, capacity=4000, warm_up=1, **sizes)
        if preset == "paper":  # as on cartpole, once the run has compiled
            settings = settings.model_copy(update={"horizon": 25, "compile_after": 1})
        replay = noise_buffer(settings, device)
        learners = Plain(settings, device), Learner(settings, SPACES, device=device)
        seconds = np.zeros((turns, 2))
        for turn, which in np.ndindex(turns, 2):
            start = clock()
            for _ in range(updates):
                learners[which].update(replay)
            seconds[turn, which] = clock() - start
        plain, ours = updates / np.median(seconds[1:], 0)
        print(f"| `{method}` | {plain:.3g} | {ours:.3g} | {ours / plain:.2f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
