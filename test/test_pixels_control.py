"""The control tasks and their variants, on real dm_control."""

import colorsys
import json
import os
import subprocess
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
from test_pixels_toys import TINY

from arepo_core import InputError
from arepo_sim.pixels import control, looks
from arepo_sim.pixels.control import TASKS, ControlTask
from arepo_sim.pixels.environments import fit
from arepo_sim.pixels.evaluation import evaluate
from arepo_sim.pixels.training import PixelRun

DATA = Path(__file__).parents[2] / "shared/data/dmcontrol_gb"


def first_image(name="cartpole-swingup", **options):
    with closing(ControlTask(name, **options)) as env:
        return env.reset(seed=0)[0].astype(int)


def write_clip(path, colours):
    """One plain frame for each RGB colour."""
    path.parent.mkdir(exist_ok=True)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (32, 32))
    for colour in colours:
        video.write(np.full((32, 32, 3), colour[::-1], np.uint8))
    video.release()


@pytest.mark.parametrize("name", TASKS)
def test_a_task_earns_what_dm_control_pays_for_the_same_actions(name):
    with closing(ControlTask(name, 32, draft=True)) as env:
        first, _ = env.reset(seed=3)
        plain = control._suite().load(*name.split("-"))
        plain.task.random.seed(np.random.default_rng(3).integers(1 << 32))
        plain.reset()
        for action in np.random.default_rng(0).uniform(-1, 1, (10, *env.action_space.shape)):
            image, reward, *_ = env.step(action)
            assert reward == pytest.approx(
                sum(plain.step(action).reward for _ in range(TASKS[name]))
            )
        assert np.array_equal(env.env.physics.get_state(), plain.physics.get_state())
        assert env.observation_space.contains(image)
        assert (image != first).any()


def test_a_full_picture_is_dm_controls_and_a_draft_is_close_to_it():
    with closing(ControlTask("walker-walk")) as env:
        image, plain = env.reset(seed=0)[0], control._suite().load("walker", "walk").physics
        with plain.reset_context():
            plain.set_state(env.env.physics.get_state())
    assert np.abs(image.astype(int) - plain.render(84, 84, camera_id=0)).mean() < 0.5
    plain.free()
    assert np.abs(image - first_image("walker-walk", draft=True)).mean() < 12


def test_an_episode_is_cut_by_time_after_1000_simulator_steps():
    with closing(ControlTask("cartpole-swingup", 8, repeat=250, draft=True)) as env:
        env.reset(seed=0)
        ends = [env.step(np.zeros(1))[2:4] for _ in range(4)]
    assert ends == [(False, False)] * 3 + [(False, True)]


def test_colours_reach_the_sky_the_floor_and_the_body():
    red, green, blue = np.eye(3).tolist()
    look = looks.Colours(skybox_rgb=red, grid_rgb1=green, grid_rgb2=green, self_rgb=blue)
    image = first_image(draft=True, colours=[look])
    assert [image[place].argmax() for place in ((5, 10), (75, 15), (42, 42))] == [0, 1, 2]


def test_clips_replace_only_the_sky_and_take_turns(tmp_path):
    write_clip(tmp_path / "video_easy/video10.mp4", [(0, 0, 250)])
    write_clip(tmp_path / "video_easy/video2.mp4", [(250, 0, 0), (0, 250, 0)])
    with closing(
        ControlTask("cartpole-swingup", draft=True, clips=looks.read_clips(tmp_path))
    ) as env:
        images = [env.reset(seed=0)[0], *(env.step(np.zeros(1))[0] for _ in range(2))]
        images += [env.reset()[0], env.reset()[0]]
    assert [image[5, 10].argmax() for image in images] == [0, 1, 0, 2, 0]
    plain = first_image(draft=True)
    assert np.abs(images[0][40:44, 40:44] - plain[40:44, 40:44]).max() == 0
    assert np.abs(images[0][70:] - plain[70:]).mean() < 15  # the floor mirrors a little of the sky


def test_the_green_key_agrees_with_colorsys():
    image = np.random.default_rng(0).integers(1, 256, (40, 40, 3), np.uint8)
    hue, saturation, value = np.array(
        [colorsys.rgb_to_hsv(*p) for p in image.reshape(-1, 3) / 255]
    ).T
    margins = np.min([hue * 360 - 100, 185 - hue * 360, saturation * 255 - 80, value * 255 - 70], 0)
    replaced = ~looks.replace_green(image, np.zeros_like(image)).any(2).ravel()
    clear = np.abs(margins) > 1e-3
    assert np.array_equal(replaced[clear], margins[clear] > 0)


def test_generated_looks_are_labelled(tmp_path):
    PixelRun(tmp_path, "cartpole-swingup", "sac", steps=1, changes=TINY).train()
    card = json.loads((tmp_path / "policy.json").read_text())
    (tmp_path / "policy.json").write_text(json.dumps(card | {"repeat": 500}))
    plain, colours, clips = (evaluate(tmp_path, variant, 2) for variant in looks.VARIANTS)
    assert (plain["generated"], colours["generated"], clips["generated"]) == (False, True, True)
    assert "not the official set" in colours["looks"]
    assert clips["clips"] == dict(zip(["generated0", "generated1"], clips["returns"], strict=True))


def test_the_paper_preset_follows_the_task():
    settings, spaces, repeat = fit("finger-spin", "trp", "paper", {})
    assert (settings.horizon, settings.batch, spaces.actions, repeat) == (100, 256, 2, 2)


@pytest.mark.parametrize("content", [None, "[]", "[{}]", '[{"self_rgb": [300, 0, 0]}]', "\x80"])
def test_bad_colours_are_refused(tmp_path, content):
    if content:
        (tmp_path / "color_hard.json").write_text(content)
    with pytest.raises(InputError, match=r"color_hard\.json"):
        looks.read_colours(tmp_path)


def test_missing_or_broken_clips_are_refused(tmp_path):
    with pytest.raises(InputError, match="leave out --data"):
        looks.read_clips(tmp_path)
    (tmp_path / "video_easy").mkdir()
    (tmp_path / "video_easy/video0.mp4").write_text("not a clip")
    with pytest.raises(InputError, match=r"video0\.mp4"):
        looks.read_clips(tmp_path)


def test_a_missing_extra_or_renderer_says_what_to_install(monkeypatch):
    monkeypatch.setattr(control, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install .*pixels"):
        control._suite.__wrapped__()
    script = "from arepo_sim.pixels.control import ControlTask; ControlTask('finger-spin')"
    no_driver = os.environ | {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull}
    result = subprocess.run(
        [sys.executable, "-c", script], env=no_driver, capture_output=True, text=True
    )
    assert "InputError: no headless renderer" in result.stderr
    assert "apt-get install" in result.stderr.splitlines()[-1]


@pytest.mark.skipif(not DATA.is_dir(), reason="the benchmark's colours and clips are absent")
def test_the_benchmarks_files_load_and_generated_colours_spread_as_they_do():
    official, ours = (
        np.array([list(look.model_dump().values()) for look in colours])
        for colours in (looks.read_colours(DATA), looks.generated_colours())
    )
    assert official.shape == ours.shape == (100, 4, 3)
    assert np.abs(official.mean(0) - ours.mean(0)).max() < 0.08
    assert np.abs(official.std(0) - ours.std(0)).max() < 0.06
    for clip in looks.read_clips(DATA):
        first, later = islice(clip.frames(32), 0, 11, 10)
        assert first.shape == (32, 32, 3)
        assert (first != later).any()
