"""The TRP paper's five DeepMind Control tasks as Gymnasium environments, drawn without a screen."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from xml.etree import ElementTree

import cv2
import gymnasium
import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_sim.pixels.looks import Clip, Colours, GeneratedClip, replace_green

# For each task, the simulator's steps that one action lasts.
TASKS = {
    "cartpole-swingup": 8,
    "cheetah-run": 4,
    "finger-spin": 2,
    "walker-run": 4,
    "walker-walk": 4,
}
GREEN = [0.2, 0.8, 0.2]
DRAFT_SIZE = 84  # px; a draft is drawn at least this large, and averaged down


@cache
def _suite() -> ModuleType:
    if not find_spec("dm_control"):
        raise InputError("the control tasks need the pixels extra: pip install '.[pixels]'")
    backend = os.environ.setdefault("MUJOCO_GL", "egl")
    os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's threads cost more than small images do
    try:
        import_module("dm_control._render").Renderer(1, 1).free()
        return import_module("dm_control.suite")
    except (ImportError, AttributeError, OSError, RuntimeError) as error:
        raise InputError(
            f"no headless renderer with MUJOCO_GL={backend} ({error!s:.80}); "
            "apt-get install libegl1 libgl1 libgl1-mesa-dri, and leave MUJOCO_GL unset"
        ) from None


def _painted(assets: dict[str, bytes], look: Colours, green: bool) -> dict[str, bytes]:
    """dm_control's shared model files, in other colours."""
    sky = dict.fromkeys(("rgb1", "rgb2", "markrgb"), GREEN) if green else {"rgb1": look.skybox_rgb}
    changes = [
        ("skybox", "texture[@name='skybox']", sky),
        ("materials", "texture[@name='grid']", {"rgb1": look.grid_rgb1, "rgb2": look.grid_rgb2}),
        ("materials", "material[@name='self']", {"rgba": [*look.self_rgb, 1]}),
    ]
    assets = dict(assets)
    for file, path, attributes in changes:
        root = ElementTree.fromstring(assets[f"./common/{file}.xml"])
        for element in root.iterfind(f"asset/{path}"):
            element.attrib |= {key: " ".join(map(str, rgb)) for key, rgb in attributes.items()}
        assets[f"./common/{file}.xml"] = ElementTree.tostring(root)
    return assets


class ControlTask(gymnasium.Env):
    """One control task, observed as RGB bytes [size, size, 3] from camera 0.

    Each episode draws one of `colours`, or plays the next of `clips` in place of the sky. A
    `draft` has no shadows and coarser curves, and takes a twentieth of the time on a CPU.
    """

    def __init__(
        self,
        name: str,
        size: int = 84,
        repeat: int | None = None,
        draft: bool = False,
        colours: Sequence[Colours] = (),
        clips: Sequence[Clip | GeneratedClip] = (),
    ) -> None:
        domain, task = name.split("-")
        self.size, self.repeat, self.draft = size, repeat or TASKS[name], draft
        self.colours, self.clips, self.episodes = colours, clips, 0
        self.drawn_size = size * -(-DRAFT_SIZE // size) if draft else size
        self.env = _suite().load(domain, task)
        self.xml, self.assets = getattr(_suite(), domain).get_model_and_assets()
        self.backgrounds: Iterator[NDArray] | None = None
        self._paint(Colours())
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, self.env.action_spec().shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        self.env.task.random.seed(self.np_random.integers(1 << 32))
        info = {}
        if self.colours:
            self._paint(self.colours[int(self.np_random.integers(len(self.colours)))])
        if self.clips:
            clip = self.clips[self.episodes % len(self.clips)]
            self.backgrounds, info["clip"] = clip.frames(self.drawn_size), clip.name
        self.episodes += 1
        self.env.reset()
        return self._image(), info

    def step(self, action: NDArray) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        for _ in range(self.repeat):
            step = self.env.step(action)
            reward += step.reward
            if step.last():
                break
        return self._image(), float(reward), False, step.last(), {}  # only time ends these tasks

    def close(self) -> None:
        self.env.physics.free()

    def _paint(self, look: Colours) -> None:
        physics = self.env.physics
        physics.reload_from_xml_string(self.xml, _painted(self.assets, look, bool(self.clips)))
        visual = physics.model.vis
        visual.global_.offwidth = visual.global_.offheight = self.drawn_size
        if self.draft:
            quality = visual.quality
            quality.shadowsize = quality.offsamples = 0
            quality.numslices, quality.numstacks, quality.numquads = 8, 4, 1
        engine = import_module("dm_control.mujoco.engine")
        self.camera = engine.Camera(physics, self.drawn_size, self.drawn_size, camera_id=0)

    def _image(self) -> NDArray:
        image = np.ascontiguousarray(self.camera.render())
        if self.backgrounds:
            image = replace_green(image, next(self.backgrounds))
        return cv2.resize(image, (self.size, self.size), interpolation=cv2.INTER_AREA)
