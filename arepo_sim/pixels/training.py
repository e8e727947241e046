"""The loop of the TRP paper's algorithm 1, with its logs and checkpoints."""

import math
import os
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from arepo_core.errors import InputError, check_seed
from arepo_core.pixels.learner import Learner, strong_augmentation
from arepo_core.pixels.replay import Replay
from arepo_core.pixels.settings import DEFAULT_STEPS, validated
from arepo_sim.pixels.adapter import Adapter
from arepo_sim.pixels.environments import fit, open_environment
from arepo_sim.pixels.folder import Card, Checkpoint, Notes
from arepo_sim.plant import check_device
from arepo_sim.training.run_folder import claim

CHECKPOINT_INTERVAL = 10.0  # s, or longer so that saving takes at most SAVING_SHARE of the time
SAVING_SHARE = 0.05
LOG_EVERY = 100  # updates


@dataclass(frozen=True)
class Progress:
    steps: int
    total: int
    recent_return: float  # over the last ten training episodes; NaN until one has ended
    saved: bool  # the folder holds this step


class Trainer:
    """One environment, its replay buffer and the learner."""

    def __init__(self, notes: Notes, env: Adapter, device: str) -> None:
        card, settings, strong = notes.card, notes.card.settings, None
        if settings.augments_strongly:
            strong = strong_augmentation(settings, card.spaces, card.seed, device, card.overlays)
        self.card, self.returns, self.env = card, notes.returns, env
        self.learner = Learner(settings, card.spaces, card.seed, device, strong)
        self.replay = Replay(settings, card.spaces, device=device, seed=card.seed)
        self.actions: list[list[float]] = []  # of the episode under way
        self.earned, self.playing = 0.0, False

    @property
    def update_due(self) -> bool:
        """The warm-up's updates fall due together at its end."""
        settings, steps = self.card.settings, self.card.steps
        return steps >= settings.warm_up and self.learner.updates < steps // settings.update_every

    def step(self) -> bool:
        """Act once. True if that ended an episode."""
        if not self.playing:
            self.replay.begin(*self.env.reset(self._episode_seed())[0])
        if self.card.steps < self.card.settings.warm_up:
            action = torch.tensor(self.replay.random.uniform(-1, 1, (1, self.card.spaces.actions)))
        else:
            action = self.learner.explore(self.replay.latest()).cpu()
        if not action.isfinite().all():
            raise FloatingPointError
        self.actions.append(action[0].tolist())
        frame, reward, terminated, over = self.env.step(np.array(self.actions[-1]))
        self.replay.add(action, np.array([reward]), np.array([terminated]), *frame)
        self.card.steps += 1
        self.earned, self.playing = self.earned + reward, not over
        if over:
            self.returns.append((self.card.steps, self.earned))
            self.actions, self.earned = [], 0.0
        return over

    def state(self) -> dict[str, Tensor]:
        state = self.learner.state()
        if not all(values.isfinite().all() for values in state.values()):
            raise FloatingPointError
        return state | {"episode": torch.tensor(self.actions, dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Environments cannot be saved, so play the episode's actions again from its seed.

        If that does not lead to the last stored frame, the next step starts a new episode.
        """
        self.learner.restore(state)
        actions, earned, over = state["episode"].tolist(), 0.0, False
        if not actions:
            return
        self.env.reset(self._episode_seed())
        for action in actions:
            frame, reward, _, over = self.env.step(np.array(action))
            earned += reward
            if over:
                return
        if torch.equal(frame.image, self.replay.latest().images[:, -frame.image.shape[1] :].cpu()):
            self.actions, self.earned, self.playing = actions, earned, True

    def _episode_seed(self) -> int:
        """Above every seed that evaluation uses."""
        return (1 << 31) + (self.card.seed * 1_000_003 + len(self.returns)) % (1 << 31)


@dataclass(frozen=True)
class Run:
    """What to train. A field left None is the checkpoint's if `out` has one, else the default."""

    out: Path
    env: str | None = None
    method: str | None = None
    preset: str | None = None
    steps: int | None = None  # counting those already made
    seed: int | None = None
    device: str = "cpu"
    overlays: Path | None = None  # a folder of images, in place of generated ones
    changes: dict[str, Any] = field(default_factory=dict)  # to the preset's settings

    def train(self, report: Callable[[Progress], None] = lambda _: None) -> Card:
        """Train or resume, calling `report` after every step and update."""
        check_device(self.device)
        if self.steps is not None and self.steps < 1:
            raise InputError(f"steps must be 1 or more; got {self.steps}")
        # All that can be refused comes before the claim, which makes the folder.
        found = Checkpoint.load(self.out)
        notes = found.notes.model_copy(deep=True) if found else Notes(card=self._new_card())
        self._check(notes.card)
        notes.card.planned_steps = self.steps or notes.card.planned_steps
        with closing(open_environment(notes.card)) as env:
            trainer = Trainer(notes, env, self.device)
            with claim(self.out):
                latest = Checkpoint.load(self.out)
                if (latest and latest.notes) != (found and found.notes):
                    raise InputError(f"another training run has just used {self.out}")
                if found:
                    found.fill(trainer.replay, self.out)
                    trainer.restore(found.state)
                    found.export(self.out)
                try:
                    self._learn(trainer, notes, report)
                except FloatingPointError:
                    raise InputError(
                        f"training diverged; {self.out} keeps its last checkpoint"
                    ) from None
        return notes.card

    def _new_card(self) -> Card:
        if not self.env:
            raise InputError(f"{self.out} holds no run to resume; give --env to start one")
        method, preset, seed = (
            self.method or "trp",
            self.preset or "small",
            check_seed(self.seed or 0),
        )
        settings, spaces, repeat = fit(self.env, method, preset, self.changes)
        if self.overlays and not (settings.augments_strongly and settings.strong == "overlay"):
            raise InputError(f"{method} with these settings overlays no images; drop --overlays")
        return Card(
            env=self.env,
            method=method,
            preset=preset,
            seed=seed,
            planned_steps=DEFAULT_STEPS[preset],
            repeat=repeat,
            overlays=self.overlays and self.overlays.resolve(),
            spaces=spaces,
            settings=settings,
        )

    def _check(self, card: Card) -> None:
        given = {name: getattr(self, name) for name in ("env", "method", "preset", "seed")}
        given["overlays"] = self.overlays and self.overlays.resolve()
        given["settings"] = validated(card.settings.model_dump() | self.changes)
        for name, value in given.items():
            if value is not None and value != getattr(card, name):
                raise InputError(f"{self.out} holds a run with other {name}; choose a new folder")
        needed = card.settings.capacity * card.spaces.channels * card.settings.frame_size**2
        if self.device == "cpu":
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        else:
            memory = torch.cuda.get_device_properties(self.device).total_memory
        if needed > 0.8 * memory:
            raise InputError(
                f"the replay buffer needs {needed / 1e9:.1f} GB of the {memory / 1e9:.1f} GB "
                "that there are; lower it with --set capacity=FRAMES"
            )

    def _learn(self, trainer: Trainer, notes: Notes, report: Callable[[Progress], None]) -> None:
        card, save_at, recent = notes.card, 0.0, _recent(notes)
        cpu_origin = time.process_time() - card.cpu_seconds

        def unfinished() -> bool:
            return trainer.update_due or card.steps < card.planned_steps

        with SummaryWriter(self.out / "tensorboard", purge_step=card.steps + 1) as writer:
            while unfinished():
                if trainer.update_due:
                    losses = trainer.learner.update(trainer.replay)
                    if trainer.learner.updates % LOG_EVERY == 1:
                        for name, loss in losses.items():
                            writer.add_scalar(f"loss/{name}", loss, card.steps)
                elif trainer.step():
                    writer.add_scalar("return", notes.returns[-1][1], card.steps)
                    recent = _recent(notes)
                now = time.monotonic()
                if due := now >= save_at or not unfinished():
                    card.cpu_seconds = round(time.process_time() - cpu_origin, 1)
                    Checkpoint(notes, trainer.state()).save(trainer.replay, self.out)
                    writer.flush()
                    save_at = now + max(
                        CHECKPOINT_INTERVAL, (time.monotonic() - now) / SAVING_SHARE
                    )
                report(Progress(card.steps, card.planned_steps, recent, due))


def _recent(notes: Notes) -> float:
    returns = [earned for _, earned in notes.returns[-10:]]
    return sum(returns) / len(returns) if returns else math.nan
