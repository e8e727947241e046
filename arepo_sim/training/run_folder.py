"""The folder of a training run: a model, a checkpoint to resume from, and the learning curve."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from arepo_core.arrays import to_numpy
from arepo_core.errors import InputError
from arepo_core.policy.model import CARD, SPARSE_LAYERS, WEIGHTS, Card, Model, replace_file
from arepo_core.storage.sealed import check_weights, seal, unseal

CHECKPOINT, CURVE = "checkpoint.safetensors", "curve.json"


def as_torch(arrays: dict[str, NDArray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


@dataclass
class Checkpoint:
    card: Card
    state: dict[str, Tensor] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)  # steps, and Rrms in mm

    @classmethod
    def begin(cls, card: Card, teacher: Model | None) -> Self:
        """The teacher is kept in the checkpoint, so that resuming does not depend on its folder."""
        weights = teacher.weights if teacher else {}
        return cls(card, as_torch({f"teacher/{name}": w for name, w in weights.items()}))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None if no run has begun in `folder`."""
        if not (folder / CHECKPOINT).exists():
            if (folder / CARD).exists() or (folder / WEIGHTS).exists():
                raise InputError(f"{folder} holds a model but no checkpoint; choose another folder")
            return None
        path = folder / CHECKPOINT
        try:
            stored = unseal(path)
            card, curve = Card.model_validate_json(stored.notes["card"]), stored.notes["curve"]
            checkpoint = cls(card, as_torch(stored.tensors), json.loads(curve))
            check_weights(path, checkpoint.weights(), SPARSE_LAYERS)
        except (InputError, KeyError, ValueError):
            raise InputError(f"{path} is damaged; train into another folder") from None
        return checkpoint

    def save(self, folder: Path) -> None:
        """The checkpoint goes first, because the other files can be made again from it."""
        card, curve = self.card.model_dump_json(), json.dumps(self.curve)
        replace_file(folder / CHECKPOINT, seal(self.state, card=card, curve=curve))
        replace_file(folder / CURVE, curve.encode())
        Model(self.card, self.weights()).save(folder)

    def weights(self, whose: str = "weights") -> dict[str, NDArray]:
        """The model's, or the "teacher"'s."""
        return {
            name.removeprefix(f"{whose}/"): to_numpy(values)
            for name, values in self.state.items()
            if name.startswith(f"{whose}/")
        }


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold `folder` against a second training run, and name it in any failure to write."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
    except BlockingIOError:
        raise InputError(f"another training run is using {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
