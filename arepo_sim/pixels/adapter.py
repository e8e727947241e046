"""Puts any Gymnasium environment with images into the learner's terms."""

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from numpy.typing import NDArray
from torch import Tensor

from arepo_core.errors import InputError
from arepo_core.pixels.settings import Spaces

MAX_CHANNELS, MAX_VECTOR = 64, 1024
MAX_EPISODE = 100_000  # steps; a longer episode is cut, as by a time limit


class ObservedFrame(NamedTuple):
    image: Tensor  # [1, channels, size, size] bytes
    numbers: Tensor  # [1, numbers]


def make(name: str, tasks: str) -> gymnasium.Env:
    try:
        return gymnasium.make(name, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot make the environment {name!r}: {' '.join(str(error).split())} "
            f"Give a Gymnasium id, module:Id with the module on PYTHONPATH, or one of {tasks}"
        ) from None


def channels_first(image: NDArray) -> NDArray:
    """[channels, rows, columns] of a grey, HWC or CHW image, or of a stack of such."""
    if image.ndim == 2:
        return image[None]
    first, _, last = image.shape[-3:]
    if last in (1, 3) or (last <= first and first not in (1, 3)):
        image = np.moveaxis(image, -1, -3)
    return image.reshape(-1, *image.shape[-2:])


def _is_image(space: gymnasium.Space) -> bool:
    return isinstance(space, Box) and 2 <= len(space.shape) <= 4 and min(space.shape) > 0


class Adapter:
    """Lets the learner see and act in one Gymnasium environment.

    It resizes images to `size` px each way, and scales actions from [-1, 1] to their bounds.
    Of a Dict observation, the images are joined as channels and the other entries become numbers.
    A Discrete action is the largest of as many scores.
    """

    def __init__(self, env: gymnasium.Env, size: int) -> None:
        self.env, self.size, self.steps = env, size, 0
        seen = env.observation_space
        parts: dict[Any, Any] = dict(seen.spaces) if isinstance(seen, Dict) else {None: seen}
        self.images = {key: space for key, space in parts.items() if _is_image(space)}
        self.others = {key: space for key, space in parts.items() if key not in self.images}
        if not self.images or not all(isinstance(s, Box | Discrete) for s in self.others.values()):
            raise InputError(
                f"observations must be images, alone or in a Dict with vectors; got {seen!s:.100}. "
                "gymnasium.wrappers.AddRenderObservation makes images of an environment's own"
            )
        for space in self.images.values():
            if space.dtype != np.uint8 and not space.is_bounded():
                raise InputError(f"images must be bytes or have finite bounds; got {space!s:.100}")
        self.stacked = any(len(space.shape) == 4 for space in self.images.values())
        self.spaces = Spaces(
            channels=sum(len(channels_first(space.low)) for space in self.images.values()),
            numbers=sum(gymnasium.spaces.flatdim(space) for space in self.others.values()),
            actions=self._count_actions(),
        )
        for name, limit in (
            ("channels", MAX_CHANNELS),
            ("numbers", MAX_VECTOR),
            ("actions", MAX_VECTOR),
        ):
            if (found := getattr(self.spaces, name)) > limit:
                raise InputError(f"the environment has {found} {name}; the limit is {limit}")

    def reset(self, seed: int) -> tuple[ObservedFrame, dict[str, Any]]:
        seen, info = self.env.reset(seed=seed)
        self.steps = 0
        return self._frame(seen), info

    def step(self, action: NDArray) -> tuple[ObservedFrame, float, bool, bool]:
        """The next frame, the reward, whether the episode terminated, and whether it is over."""
        space: Any = self.env.action_space
        if isinstance(space, Discrete):
            sent = space.start + action.argmax()
        else:
            share = (action.reshape(space.shape).astype(np.float64) + 1) / 2
            sent = np.clip(space.low * (1 - share) + space.high * share, space.low, space.high)
            sent = sent.astype(space.dtype)
        seen, given, terminated, truncated, _ = self.env.step(sent)
        reward, self.steps = float(np.asarray(given).item()), self.steps + 1
        if not math.isfinite(reward):
            raise InputError(f"the environment gave a reward of {reward}")
        over = bool(terminated or truncated) or self.steps >= MAX_EPISODE
        return self._frame(seen), reward, bool(terminated), over

    def close(self) -> None:
        self.env.close()

    def _count_actions(self) -> int:
        space = self.env.action_space
        bounded = isinstance(space, Box) and space.is_bounded() and space.low.dtype.kind == "f"
        if not (bounded or isinstance(space, Discrete)):
            raise InputError(
                f"actions must be Discrete, or floats with finite bounds; got {space!s:.100}"
            )
        return gymnasium.spaces.flatdim(space)

    def _frame(self, seen: Any) -> ObservedFrame:
        parts = {None: seen} if None in self.images else seen
        images = [self._image(np.asarray(parts[key]), box) for key, box in self.images.items()]
        vectors = [gymnasium.spaces.flatten(box, parts[key]) for key, box in self.others.items()]
        numbers = np.concatenate([np.zeros(0), *map(np.asarray, vectors)], dtype=np.float32)
        if not np.isfinite(numbers).all():
            raise InputError("the environment gave an observation that is not finite")
        return ObservedFrame(torch.cat(images, 1), torch.from_numpy(numbers)[None])

    def _image(self, image: NDArray, space: Box) -> Tensor:
        if image.shape != space.shape:
            raise InputError(
                f"the environment declares images {space.shape} but gave {image.shape}"
            )
        if space.dtype != np.uint8:
            if not np.isfinite(image).all():
                raise InputError("the environment gave an image that is not finite")
            low, high = float(space.low.min()), float(space.high.max())
            image = np.interp(image, (low, high), (0, 255)).round()
        planes = torch.from_numpy(channels_first(image).astype(np.uint8, order="C"))[None]
        if planes.shape[2:] == (self.size, self.size):
            return planes
        return torch.nn.functional.interpolate(planes, self.size, mode="bilinear", antialias=True)
