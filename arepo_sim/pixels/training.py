"""The loop of the TRP paper's algorithm 1, with its logs and checkpoints."""

import os
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from arepo_core.errors import InputError, check_seed
from arepo_core.pixels.learner import Learner, strong_augmentation
from arepo_core.pixels.replay import Replay
from arepo_core.pixels.settings import DEFAULT_STEPS, validated
from arepo_sim.pixels.adapter import Adapter, ObservedFrame
from arepo_sim.pixels.environments import fit, open_environment
from arepo_sim.pixels.folder import CheckpointNotes, PixelCheckpoint, PolicyCard
from arepo_sim.plant import check_device
from arepo_sim.training.run_folder import DivergedError, check_request, claim, unseen_seed
from arepo_sim.training.run_log import Progress, Report, RunLog

SAVING_SHARE = 0.05  # of the time, at most; the paper's networks are slow to save
LOG_EVERY = 100  # updates; reading a loss makes a GPU wait
RECENT = 10  # episodes whose mean return is shown
MEMORY_SHARE = 0.8  # that the replay buffer may take; the networks and batches need the rest


class PixelTrainer:
    """Lets the learner act in one environment, and fills its replay buffer."""

    def __init__(self, notes: CheckpointNotes, env: Adapter, device: str) -> None:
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

    @property
    def finished(self) -> bool:
        return self.card.steps >= self.card.planned_steps and not self.update_due

    def step(self) -> bool:
        """Act once. True if that ended an episode."""
        if not self.playing:
            self.replay.begin(*self._reset())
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
        self._reset()
        for action in actions:
            frame, reward, _, over = self.env.step(np.array(action))
            earned += reward
            if over:
                return
        if torch.equal(frame.image, self.replay.latest().images[:, -frame.image.shape[1] :].cpu()):
            self.actions, self.earned, self.playing = actions, earned, True

    def _reset(self) -> ObservedFrame:
        return self.env.reset(unseen_seed(self.card.seed, len(self.returns)))[0]


@dataclass(frozen=True)
class PixelRun:
    """What to train. A field left None is the checkpoint's if `out` has one, else the default."""

    out: Path
    env: str | None = None
    method: str | None = None
    preset: str | None = None
    steps: int | None = None  # counting those already made
    seed: int | None = None
    device: str = "cpu"
    overlays: Path | None = None  # a folder of images, in place of generated ones
    changes: dict[str, object] = field(default_factory=dict)  # to the preset's settings

    def train(self, report: Report = lambda _: None) -> PolicyCard:
        """Train or resume, calling `report` after every step and update."""
        check_device(self.device)
        with claim(self.out):
            found = PixelCheckpoint.load(self.out)
            notes = found.notes if found else CheckpointNotes(card=self._new_card())
            self._check(notes.card)
            notes.card.planned_steps = self.steps or notes.card.planned_steps
            with closing(open_environment(notes.card)) as env:
                trainer = PixelTrainer(notes, env, self.device)
                if found:
                    found.fill(trainer.replay, self.out)
                    trainer.restore(found.state)
                    found.export(self.out)
                try:
                    self._learn(trainer, notes, report)
                except FloatingPointError:
                    raise DivergedError(self.out) from None
        return notes.card

    def _new_card(self) -> PolicyCard:
        if not self.env:
            raise InputError(f"{self.out} holds no run to resume; give --env to start one")
        method, preset = self.method or "trp", self.preset or "small"
        settings, spaces, repeat = fit(self.env, method, preset, self.changes)
        if self.overlays and not (settings.augments_strongly and settings.strong == "overlay"):
            raise InputError(f"{method} with these settings overlays no images; drop --overlays")
        return PolicyCard(
            env=self.env,
            method=method,
            preset=preset,
            seed=check_seed(self.seed or 0),
            planned_steps=DEFAULT_STEPS[preset],
            repeat=repeat,
            overlays=self.overlays and self.overlays.resolve(),
            spaces=spaces,
            settings=settings,
        )

    def _check(self, card: PolicyCard) -> None:
        given = {name: getattr(self, name) for name in ("env", "method", "preset", "seed")}
        given["overlays"] = self.overlays and self.overlays.resolve()
        given["settings"] = validated(card.settings.model_dump() | self.changes)
        check_request(self.out, card, self.steps, **given)
        needed = card.settings.capacity * card.spaces.channels * card.settings.frame_size**2
        if self.device == "cpu":
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        else:
            memory = torch.cuda.get_device_properties(self.device).total_memory
        if needed > MEMORY_SHARE * memory:
            raise InputError(
                f"the replay buffer needs {needed / 1e9:.1f} GB of the {memory / 1e9:.1f} GB "
                "that there are; lower it with --set capacity=FRAMES"
            )

    def _learn(self, trainer: PixelTrainer, notes: CheckpointNotes, report: Report) -> None:
        card, learner = notes.card, trainer.learner
        cpu_origin = time.process_time() - card.cpu_seconds

        def save() -> None:
            card.cpu_seconds = round(time.process_time() - cpu_origin, 1)
            PixelCheckpoint(notes, trainer.state()).save(trainer.replay, self.out)

        with RunLog(self.out, card.steps, save, SAVING_SHARE) as log:
            while not trainer.finished:
                if trainer.update_due:
                    losses = learner.update(trainer.replay)
                    if learner.updates % LOG_EVERY == 1:
                        log.note({f"loss/{k}": v.item() for k, v in losses.items()}, card.steps)
                elif trainer.step():
                    log.note({"return": notes.returns[-1][1]}, card.steps)
                saved = log.save_if_due(trainer.finished)
                recent = [earned for _, earned in notes.returns[-RECENT:]]
                score = f"return {fmean(recent):.4g}" if recent else "return -"
                report(Progress(card.steps, card.planned_steps, score, saved))
