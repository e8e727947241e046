"""The colours and background clips of the DMControl Generalization Benchmark, or stand-ins."""

import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from arepo_core.errors import InputError, describe

VARIANTS = ("train", "color_hard", "video_easy")
OFFICIAL_COLOURS, OFFICIAL_CLIPS = 100, 10
# Floor 2 is floor 1 plus 0.1, so it can pass 1.
Rgb = Annotated[list[Annotated[float, Field(ge=0, le=1.5)]], Field(min_length=3, max_length=3)]


class Colours(BaseModel):
    """One look of the scene, under the benchmark's keys. The defaults are dm_control's."""

    grid_rgb1: Rgb = [0.1, 0.2, 0.3]  # the floor's two squares
    grid_rgb2: Rgb = [0.2, 0.3, 0.4]
    self_rgb: Rgb = [0.7, 0.5, 0.3]  # the body
    skybox_rgb: Rgb = [0.4, 0.6, 0.8]  # the top of the sky


def read_colours(folder: Path) -> list[Colours]:
    path = folder / "color_hard.json"
    if not path.is_file():
        raise InputError(
            f"{path} is missing; put the benchmark's colours there as JSON (docs/pixels.md), "
            "or leave out --data to have some generated"
        )
    try:
        looks = TypeAdapter(list[Colours]).validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error):.200}") from None
    if not looks or any(look.model_fields_set != set(Colours.model_fields) for look in looks):
        raise InputError(f"{path} must list entries with {', '.join(Colours.model_fields)}")
    return looks


def generated_colours() -> list[Colours]:
    """As many as the benchmark has, and spread as widely."""
    plain = Colours()
    centres = np.array([plain.grid_rgb1, plain.self_rgb, plain.skybox_rgb])
    drawn = np.random.default_rng(0).normal(centres, 0.2, (OFFICIAL_COLOURS, 3, 3)).clip(0, 1)
    return [
        Colours(grid_rgb1=floor, grid_rgb2=[c + 0.1 for c in floor], self_rgb=body, skybox_rgb=sky)
        for floor, body, sky in drawn.tolist()
    ]


class Clip:
    """A background that is played from a video file."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.stem
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: a refusal is one line
        next(self.frames(8))

    def frames(self, size: int) -> Iterator[NDArray]:
        """RGB bytes [size, size, 3], from the first frame on, looping."""
        while True:
            video = cv2.VideoCapture(str(self.path))
            read, frame = video.read()
            if not read:
                raise InputError(f"cannot read the clip {self.path}")
            while read:
                yield cv2.resize(frame, (size, size))[..., ::-1]
                read, frame = video.read()


class GeneratedClip:
    """Drifting waves of colour, which are unlike the pictures that training overlays."""

    def __init__(self, number: int) -> None:
        self.number, self.name = number, f"generated{number}"

    def frames(self, size: int) -> Iterator[NDArray]:
        random, waves = np.random.default_rng(self.number), 6
        places = np.moveaxis(np.mgrid[:size, :size], 0, -1) / size
        phases = places @ random.normal(0, 10, (2, waves)) + random.uniform(0, 2 * np.pi, waves)
        speeds, tints = random.normal(0, 0.1, waves), random.normal(0, 22, (waves, 3))
        mean = random.uniform(20, 200, 3)
        for step in count():
            yield (mean + np.sin(phases + step * speeds) @ tints).clip(0, 255).astype(np.uint8)


def read_clips(folder: Path) -> list[Clip]:
    paths = [path for path in (folder / "video_easy").glob("*.mp4") if path.name[0] != "."]
    if not paths:
        raise InputError(
            f"found no .mp4 clips in {folder / 'video_easy'}; copy the benchmark's there "
            "(docs/pixels.md), or leave out --data to have some generated"
        )
    paths.sort(key=lambda path: ([int(n) for n in re.findall(r"\d+", path.stem)], path.name))
    return [Clip(path) for path in paths]


def replace_green(image: NDArray, background: NDArray) -> NDArray:
    """The benchmark's key: hue from 100 to 185 degrees, saturation from 80, value from 70."""
    hsv = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
    green = cv2.inRange(hsv, np.array([100, 80 / 255, 70 / 255]), np.array([185.0, 1, 1]))
    return np.where(green[..., None], background, image)
