"""Beginning or resuming a run in a folder, whether it learns to spray or learns from images."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from numpy.typing import NDArray
from torch import Tensor

from arepo_core.errors import InputError


class DivergedError(InputError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"training diverged; {folder} keeps its last checkpoint")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold `folder` against a second training run, and name it in any failure to write."""
    lock = folder / ".lock"
    try:
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        with lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                yield
            finally:  # a run that was refused leaves nothing behind
                with suppress(OSError):
                    if list(folder.iterdir()) == [lock]:
                        lock.unlink()
                        for path in made:
                            path.rmdir()
    except BlockingIOError:
        raise InputError(f"another training run is using {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None


def check_request(folder: Path, card: object, steps: int | None, **asked: object) -> None:
    """Refuse to train the run that `card` describes, unless all that is `asked` agrees with it."""
    if steps is not None and steps < 1:
        raise InputError(f"steps must be 1 or more; got {steps}")
    for name, given in asked.items():
        if given is not None and given != getattr(card, name):
            other = "other" if name.endswith("s") else "another"
            raise InputError(f"{folder} holds a run with {other} {name}; choose a new folder")


def unseen_seed(seed: int, offset: int) -> int:
    """Above every seed that `check_seed` allows, so that evaluation never meets a training job."""
    return (1 << 31) + (seed * 1_000_003 + offset) % (1 << 31)


def as_torch(arrays: Mapping[str, NDArray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


def under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, NDArray]:
    """The part of a checkpoint whose names start with `prefix`, named without it."""
    names = (name for name in state if name.startswith(prefix))
    return {name.removeprefix(prefix): state[name].numpy(force=True) for name in names}
