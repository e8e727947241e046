"""The folder of a run: a policy, a checkpoint to resume from, and the replay buffer in parts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors.torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from torch import Tensor

from arepo_core.errors import InputError, describe
from arepo_core.pixels.networks import Policy
from arepo_core.pixels.replay import Replay
from arepo_core.pixels.settings import Settings, Spaces
from arepo_core.policy import model
from arepo_core.storage.sealed import check_weights, seal, unseal
from arepo_core.storage.writing import replace_file
from arepo_sim.training.run_folder import as_torch, under

CARD, POLICY, CHECKPOINT = "policy.json", "policy.safetensors", "learner.safetensors"
RETURNS, PARTS = "returns.json", "replay"
PART_BYTES = 1 << 24  # a smaller last part is written again with the new frames


class PolicyCard(BaseModel):
    """What a policy is, and how it was made."""

    format: Literal[1] = 1
    env: str
    method: str
    preset: str
    seed: int
    steps: int = 0
    planned_steps: int
    cpu_seconds: float = 0.0  # of training so far
    repeat: int | None = None  # a control task's simulator steps for each action
    overlays: Path | None = None
    spaces: Spaces
    settings: Settings


class Part(BaseModel):
    """The slots of the replay buffer between two counts of those written."""

    first: int
    last: int

    def path(self, folder: Path) -> Path:
        return folder / PARTS / f"frames-{self.first}-{self.last}.safetensors"


class CheckpointNotes(BaseModel):
    """All of a checkpoint that is not a tensor."""

    card: PolicyCard
    parts: list[Part] = []
    returns: list[tuple[int, float]] = []  # of each training episode, with the step that ended it
    random: str = ""  # the state of the buffer's generator, as JSON


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error):.300}") from None
    except (FileNotFoundError, SafetensorError, LookupError, RuntimeError):
        raise InputError(f"{path} is missing or damaged; train into another folder") from None


@dataclass
class PixelCheckpoint:
    """All that an image learner's run needs to resume, but for the frames that its notes list."""

    notes: CheckpointNotes
    state: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None if no run has begun in `folder`."""
        if not (folder / CHECKPOINT).exists():
            if any((folder / name).exists() for name in (CARD, POLICY, RETURNS, model.CARD)):
                raise InputError(
                    f"{folder} holds a model that cannot resume; choose another folder"
                )
            return None
        with _reading(folder / CHECKPOINT):
            stored = unseal(folder / CHECKPOINT)
            return cls(
                CheckpointNotes.model_validate_json(stored.notes["notes"]), as_torch(stored.tensors)
            )

    def fill(self, replay: Replay, folder: Path) -> None:
        for part in self.notes.parts:
            with _reading(part.path(folder)):
                replay.restore(safetensors.torch.load_file(part.path(folder)))
        replay.random.bit_generator.state = json.loads(self.notes.random)

    def save(self, replay: Replay, folder: Path) -> None:
        """Parts are written before the checkpoint that lists them, and removed after it."""
        notes, written = self.notes, int(replay.written[0])
        first = notes.parts[-1].last if notes.parts else 0
        if notes.parts and notes.parts[-1].path(folder).stat().st_size < PART_BYTES:
            first = notes.parts.pop().first
        if first < written:
            notes.parts.append(Part(first=first, last=written))
            (folder / PARTS).mkdir(exist_ok=True)
            rows = replay.since(np.array([first]))
            replace_file(notes.parts[-1].path(folder), safetensors.torch.save(rows))
        notes.parts = [part for part in notes.parts if part.last > written - replay.length]
        notes.random = json.dumps(replay.random.bit_generator.state)
        replace_file(folder / CHECKPOINT, seal(self.state, notes=notes.model_dump_json()))
        self.export(folder)
        listed = {part.path(folder) for part in notes.parts}
        for path in set((folder / PARTS).glob("frames-*-*.safetensors*")) - listed:
            path.unlink()

    def export(self, folder: Path) -> None:
        """Write the files that can be made again from the checkpoint."""
        replace_file(folder / POLICY, seal(under("networks/policy.", self.state)))
        replace_file(folder / RETURNS, json.dumps(self.notes.returns).encode())
        replace_file(folder / CARD, (self.notes.card.model_dump_json(indent=2) + "\n").encode())


def load_policy(folder: Path) -> tuple[PolicyCard, Policy]:
    if not (folder / CARD).is_file():
        raise InputError(f"{folder} has no {CARD}; give a folder that `arepo pixels train` wrote")
    with _reading(folder / CARD):
        card = PolicyCard.model_validate_json((folder / CARD).read_text("utf-8-sig", "replace"))
    policy = Policy(card.settings, card.spaces)
    with _reading(folder / POLICY):
        weights = unseal(folder / POLICY).tensors
        policy.load_state_dict(as_torch(weights))
    check_weights(folder / POLICY, weights, sparse=("encoder.convolutions",))
    return card, policy
