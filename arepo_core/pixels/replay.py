"""The replay buffer. It holds each frame once, and stacks frames as it samples.

Every environment has a lane, which is a ring of slots. A slot holds a frame, its age in its
episode, and the action and reward that led to it, so a slot never changes once written. A
position counts the slots that its lane has ever been given.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arepo_core.pixels.networks import Observation
from arepo_core.pixels.settings import Settings, Spaces

Indices = NDArray[np.int64]


class Transitions(NamedTuple):
    """A batch for the critic: what was seen and done, and what came of it."""

    seen: Observation
    actions: Tensor  # [batch, actions]
    returns: Tensor  # [batch]; the discounted rewards on the way to `later`
    discounts: Tensor  # [batch]; of the value of `later`, and 0 if the episode terminated there
    later: Observation


class ReturnWindows(NamedTuple):
    """A batch for TRP: what was seen, and the actions and rewards that followed."""

    seen: Observation
    actions: Tensor  # [batch, horizon, actions]
    rewards: Tensor  # [batch, horizon]


class Replay:
    """Keeps past steps to learn from. Frames and actions stay on `device`, the rest in numpy."""

    def __init__(
        self, settings: Settings, spaces: Spaces, lanes: int = 1, device: str = "cpu", seed: int = 0
    ) -> None:
        self.settings, self.device, self.length = settings, device, settings.capacity // lanes
        self.random = np.random.default_rng(seed)
        self.written = np.zeros(lanes, np.int64)
        slots, side, dtype = lanes * self.length, settings.frame_size, getattr(torch, spaces.dtype)
        self.frames = torch.empty(slots, spaces.channels, side, side, dtype=dtype, device=device)
        self.numbers = torch.zeros(slots, spaces.numbers, device=device)
        self.actions = torch.zeros(slots, spaces.actions, device=device)
        self.rewards = np.zeros(slots, np.float32)
        self.terminal = np.zeros(slots, np.bool_)
        self.ages = np.zeros(slots, np.int64)

    def begin(self, frames: Tensor, numbers: Tensor, lanes: Indices | None = None) -> None:
        """Start an episode in each of `lanes`, by default all. This ends the one before."""
        slots = self._write(frames, numbers, self._all if lanes is None else lanes)
        self.ages[slots], self.terminal[slots], self.rewards[slots] = 0, False, 0

    def add(
        self, actions: Tensor, rewards: NDArray, terminal: NDArray, frames: Tensor, numbers: Tensor
    ) -> None:
        """One step of every lane, with the frames that it led to. A time limit is not terminal."""
        ages = self.ages[self._slots(self._all, self.written - 1)] + 1
        slots = self._write(frames, numbers, self._all)
        scaled = self.settings.reward_scale * rewards
        self.actions[self._tensor(slots)] = actions.to(self.actions)
        self.ages[slots], self.terminal[slots], self.rewards[slots] = ages, terminal, scaled

    def latest(self) -> Observation:
        """What each lane's agent sees now."""
        return self._observe(self._all, self.written - 1)

    def transitions(self, batch: int) -> Transitions | None:
        """Up to `lookahead` steps each, fewer where the episode ends; None if there are none."""
        lanes, starts = self._draw(batch, 1)
        if not len(lanes):
            return None
        ahead, discount = np.arange(1, self.settings.lookahead + 1), self.settings.discount
        inside = self._continues(lanes[:, None], starts[:, None], ahead)  # [batch, lookahead]
        slots, steps = self._slots(lanes[:, None], starts[:, None] + ahead), inside.sum(1)
        returns = (self.rewards[slots] * inside) @ discount ** (ahead - 1)
        discounts = discount**steps * ~self.terminal[self._slots(lanes, starts + steps)]
        return Transitions(
            self._observe(lanes, starts),
            self.actions.index_select(0, self._tensor(slots[:, 0])),
            self._tensor(returns.astype(np.float32)),
            self._tensor(discounts.astype(np.float32)),
            self._observe(lanes, starts + steps),
        )

    def windows(self, batch: int, horizon: int) -> ReturnWindows | None:
        """Runs of `horizon` steps within one episode, all equally likely; None if none is held."""
        lanes, starts = self._draw(batch, horizon)
        if not len(lanes):
            return None
        slots = self._slots(lanes[:, None], starts[:, None] + np.arange(1, horizon + 1))
        actions, rewards = self.actions[self._tensor(slots)], self._tensor(self.rewards[slots])
        return ReturnWindows(self._observe(lanes, starts), actions, rewards)

    def since(self, written: Indices) -> dict[str, Tensor]:
        """The slots filled since `self.written` was `written`, for `restore`."""
        slots = torch.from_numpy(self._slots(*self._held(written)))
        rows = {name: column[slots].cpu() for name, column in self._columns().items()}
        return rows | {"slots": slots, "written": torch.tensor(self.written)}

    def restore(self, rows: dict[str, Tensor]) -> None:
        for name, column in self._columns().items():
            column[rows["slots"]] = rows[name].to(column)
        self.written[:] = rows["written"].numpy()

    @property
    def _all(self) -> Indices:
        return np.arange(len(self.written))

    def _columns(self) -> dict[str, Tensor]:
        names = "frames", "numbers", "actions", "rewards", "terminal", "ages"
        return {name: torch.as_tensor(getattr(self, name)) for name in names}

    def _tensor(self, values: NDArray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def _slots(self, lanes: Indices, positions: Indices) -> Indices:
        return lanes * self.length + positions % self.length

    def _write(self, frames: Tensor, numbers: Tensor, lanes: Indices) -> Indices:
        slots = self._slots(lanes, self.written[lanes])
        self.frames.index_copy_(0, self._tensor(slots), frames.to(self.frames))
        self.numbers.index_copy_(0, self._tensor(slots), numbers.to(self.numbers))
        self.written[lanes] += 1
        return slots

    def _observe(self, lanes: Indices, positions: Indices) -> Observation:
        newest = self._slots(lanes, positions)
        back = np.minimum(np.arange(self.settings.frames)[::-1], self.ages[newest][:, None])
        slots = self._slots(lanes[:, None], positions[:, None] - back)
        images = self.frames.index_select(0, self._tensor(slots.ravel()))
        return Observation(
            images.view(len(lanes), -1, *images.shape[2:]),
            self.numbers.index_select(0, self._tensor(newest)),
        )

    def _held(self, first: Indices | int = 0) -> tuple[Indices, Indices]:
        """The lane and position of every slot from `first` on that is not yet overwritten."""
        first = np.maximum(first, self.written - self.length)
        positions = [np.arange(*span) for span in zip(first, self.written, strict=True)]
        return np.repeat(self._all, self.written - first), np.concatenate(positions)

    def _continues(self, lanes: Indices, starts: Indices, steps: Indices | int) -> NDArray:
        """Whether the slot `steps` later is written, and of the same episode."""
        ends = starts + steps
        return (ends < self.written[lanes]) & (self.ages[self._slots(lanes, ends)] >= steps)

    def _usable(self, lanes: Indices, starts: Indices, steps: int) -> Indices:
        history = np.minimum(self.ages[self._slots(lanes, starts)], self.settings.frames - 1)
        whole = starts - history >= self.written[lanes] - self.length
        return np.flatnonzero(whole & self._continues(lanes, starts, steps))

    def _draw(self, batch: int, steps: int) -> tuple[Indices, Indices]:
        """Lanes and positions that have their whole stack behind them and `steps` ahead."""
        held = np.minimum(self.written, self.length).cumsum()
        picks = self.random.integers(max(held[-1], 1), size=3 * batch)
        lanes = held[:-1].searchsorted(picks, "right")
        starts = self.written[lanes] - held[lanes] + picks
        kept = self._usable(lanes, starts, steps)[:batch]
        if len(kept) < batch:  # too rare to hit by chance, so list them
            lanes, starts = self._held()
            kept = self._usable(lanes, starts, steps)
            kept = self.random.choice(kept, batch if len(kept) else 0)
        return lanes[kept], starts[kept]
