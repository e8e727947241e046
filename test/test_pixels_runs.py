"""Training runs of the image learner, and `arepo pixels`, on a user's environments."""

import json
import shutil
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete
from safetensors.torch import load_file
from test_pixels_toys import TINY, Beacon

from arepo_cli.main import main
from arepo_core import InputError
from arepo_core.pixels import learner
from arepo_core.pixels.learner import Learner
from arepo_core.pixels.replay import Replay
from arepo_sim.pixels import folder
from arepo_sim.pixels.adapter import Adapter
from arepo_sim.pixels.evaluation import evaluate
from arepo_sim.pixels.folder import CARD, CHECKPOINT, POLICY, PixelCheckpoint
from arepo_sim.pixels.training import PixelRun
from arepo_sim.training import run_log
from arepo_sim.training.run_folder import claim

SET_TINY = ["--set", *(f"{name}={json.dumps(value)}" for name, value in TINY.items())]


@pytest.fixture(autouse=True)
def few_overlays(monkeypatch):
    monkeypatch.setattr(learner, "OVERLAYS", 16)


def train(out, steps, env="Beacon-v0", method="trp", report=lambda _: None, **changes):
    return PixelRun(out, env, method, steps=steps, changes=TINY | changes).train(report)


def restored(out):
    checkpoint = PixelCheckpoint.load(out)
    card = checkpoint.notes.card
    agent, replay = Learner(card.settings, card.spaces), Replay(card.settings, card.spaces)
    agent.restore(checkpoint.state)
    checkpoint.fill(replay, out)
    return agent, replay


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    train(out, 12, method="sac")
    return out


@pytest.mark.parametrize("method", ["trp", "svea", "drqv2"])
def test_a_task_that_needs_the_image_is_learnt(tmp_path, method):
    changes = {"discount": 0.3, "lookahead": 1, "warm_up": 60, "learning_rate": 0.005}
    changes |= {"noise_steps": 100, "actor_every": 1} if method == "drqv2" else {}
    train(tmp_path, 200, method=method, **changes)
    assert evaluate(tmp_path, episodes=5)["mean_return"] > 4  # of 8; blind, at most 0


@pytest.mark.parametrize(("env", "value"), [("Terminates-v0", 1), ("Truncates-v0", 1 / (1 - 0.5))])
def test_a_time_limit_bootstraps_and_a_termination_does_not(tmp_path, env, value):
    changes = {"discount": 0.5, "temperature": 1e-6, "critic_polyak": 0.5, "learning_rate": 0.01}
    train(tmp_path, 80, env, "sac", **changes)
    agent, replay = restored(tmp_path)
    batch = replay.transitions(32)
    values = agent.networks.critic(agent.encoder(batch.seen), batch.actions)
    assert values.mean().item() == pytest.approx(value, abs=0.15)


@pytest.mark.parametrize("stop", [1, 10, 60])  # in the warm-up, in its updates, after a wrap
def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path, monkeypatch, stop):
    def interrupt(now):
        clock.monotonic = lambda: now.steps  # a checkpoint every ten steps
        if now.steps == stop + 3:
            raise KeyboardInterrupt

    clock = SimpleNamespace(monotonic=lambda: 0.0)
    changes = {"capacity": 64, "encoder_polyak": 0.05, "update_every": 5}
    train(tmp_path / "whole", 70, **changes)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_log, "time", clock)
        patch.setattr(folder, "PART_BYTES", 5000)
        train(tmp_path / "broken", 70, report=interrupt, **changes)
    assert PixelCheckpoint.load(tmp_path / "broken").notes.card.steps == stop
    assert PixelRun(tmp_path / "broken").train().steps == 70
    whole, resumed = (PixelCheckpoint.load(tmp_path / name) for name in ("whole", "broken"))
    torch.testing.assert_close(resumed.state, whole.state, rtol=0, atol=0)
    assert resumed.notes.returns == whole.notes.returns
    buffers = [restored(tmp_path / name)[1].since(np.array([0])) for name in ("whole", "broken")]
    torch.testing.assert_close(*buffers, rtol=0, atol=0)


def test_overwritten_frames_leave_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "PART_BYTES", 0)
    for steps in (40, 80, 120):
        train(tmp_path, steps, method="sac", capacity=64, warm_up=500)
    parts = [load_file(path) for path in (tmp_path / folder.PARTS).iterdir()]
    assert 64 <= sum(len(part["frames"]) for part in parts) <= 64 + 45  # of 135, 45 at a time


def test_an_episode_that_cannot_be_played_again_is_not_joined_to_the_next(tmp_path):
    train(tmp_path, 3, "Forgetful-v0")
    train(tmp_path, 5, "Forgetful-v0")
    assert restored(tmp_path)[1].ages[:7].tolist() == [0, 1, 2, 3, 0, 1, 2]


def test_the_horizon_fits_short_episodes(tmp_path):
    assert train(tmp_path / "eight", 1).settings.horizon == 4
    assert train(tmp_path / "one", 12, "Terminates-v0").settings.horizon == 1


def test_divergence_keeps_the_last_checkpoint(tmp_path):
    with pytest.raises(InputError, match="diverged"):
        train(tmp_path, 30, temperature=1e38)
    assert all(values.isfinite().all() for values in load_file(tmp_path / POLICY).values())


class Shows(gymnasium.Env):
    def __init__(self, image, high=255, actions=Beacon.action_space):
        self.image, self.action_space = image, actions
        self.observation_space = Box(0, high, image.shape, image.dtype)

    def reset(self, *, seed=None, options=None):
        return self.image, {}

    def step(self, action):
        self.received = action
        return self.image, 0, False, False, {}


PLANES = np.random.default_rng(0).integers(256, size=(12, 16, 16), dtype=np.uint8)


@pytest.mark.parametrize(
    ("image", "channels"),
    [
        (PLANES[0], 1),
        (PLANES[0, ..., None], 1),
        (PLANES[:3], 3),
        (PLANES[:3].transpose(1, 2, 0), 3),
        (PLANES[:4], 4),
        (PLANES[:9].transpose(1, 2, 0), 9),
        (PLANES.reshape(4, 3, 16, 16), 12),
        (PLANES.reshape(4, 3, 16, 16).transpose(0, 2, 3, 1), 12),
        (PLANES[:3] / np.float32(255), 3),
    ],
)
def test_every_layout_gives_the_same_planes(image, channels):
    adapter = Adapter(Shows(image, 255 if image.dtype == np.uint8 else 1), 16)
    assert np.array_equal(adapter.reset(0)[0].image[0], PLANES[:channels])
    assert (adapter.spaces.channels, adapter.stacked) == (channels, image.ndim == 4)


def test_shrinking_keeps_a_thin_line():
    image = np.zeros((160, 90, 3), np.uint8)
    image[41] = 255
    assert Adapter(Shows(image), 16).reset(0)[0].image.float().mean() == pytest.approx(1.6, abs=0.1)


def test_actions_reach_their_bounds():
    low, high = np.float32([[-3, 0.1], [5, 2]]), np.float32([[7, 0.3], [6, 2]])
    env = Shows(PLANES[0], actions=Box(low, high))
    Adapter(env, 16).step(np.array([-0.5, 1, -1, 0.3]))
    assert np.array_equal(env.received, np.float32([[-0.5, 0.3], [5, 2]]))


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Shows(PLANES[0], actions=Box(-np.inf, np.inf)), "finite bounds"),
        (Shows(PLANES[0], actions=MultiDiscrete([2, 2])), "actions must be"),
        (Shows(PLANES[0] / 2, np.inf), "images must be bytes"),
        (Shows(np.zeros((70, 80, 80), np.uint8)), "limit is 64"),
    ],
)
def test_unusable_spaces_are_refused(env, cause):
    with pytest.raises(InputError, match=cause):
        Adapter(env, 16)


def test_the_commands_print_only_json_though_the_environment_talks(tmp_path, capsys):
    start = ["--env", "test_pixels_toys:TalkingBeacon-v0", "--method", "rad", "--steps", "12"]
    assert main(["pixels", "train", "--out", str(tmp_path), *start, *SET_TINY, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 12
    scores = []
    for seed in "001":
        assert (
            main(["pixels", "evaluate", str(tmp_path), "--episodes", "2", "--json", "--seed", seed])
            == 0
        )
        figures = json.loads(capsys.readouterr().out)
        assert figures["mean_return"] == pytest.approx(sum(figures["returns"]) / 2)
        scores.append(figures["mean_return"])
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train --out {new}", "give --env"),
        ("train --out {new} --env Nothing-v0", "cartpole-swingup"),
        ("train --out {new} --env nowhere:Thing-v0", "PYTHONPATH"),
        ("train --out {new} --env Pendulum-v1", "must be images"),
        ("train --out {new} --env Beacon-v0 --method curl", "svea"),
        ("train --out {new} --env Beacon-v0 --preset huge", "small"),
        ("train --out {new} --env Beacon-v0 --steps 0", "steps"),
        ("train --out {new} --env Beacon-v0 --set bach=3", "bach: unknown key"),
        ("train --out {new} --env Beacon-v0 --set layers=[[8,16,16],[8,3,1]]", "larger than"),
        ("train --out {new} --env Beacon-v0 --set size=256 capacity=10000000", "GB"),
        ("train --out {new} --env Beacon-v0 --overlays {new}", "no images"),
        ("train --out {old} --method drq", "other method"),
        ("train --out {old} --set batch=3", "other settings"),
        ("evaluate {new}", "arepo pixels train"),
        ("evaluate {old} --variant color_hard", "only train"),
        ("evaluate {old} --variant foggy", "video_easy"),
        ("evaluate {old} --episodes 0", "episodes"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(tmp_path, trained, capsys, words, cause):
    before = (trained / CHECKPOINT).read_bytes()
    arguments = [word.format(new=tmp_path / "new", old=trained) for word in words.split()]
    assert main(["pixels", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "new").exists()
    assert (trained / CHECKPOINT).read_bytes() == before


@pytest.mark.parametrize("pattern", [CARD, POLICY, CHECKPOINT, "replay/*"])
def test_a_damaged_file_is_named(tmp_path, trained, pattern):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=path.name):
        evaluate(tmp_path) if pattern in (CARD, POLICY) else PixelRun(tmp_path, steps=20).train()


def test_a_folder_in_use_or_with_another_model_is_refused(tmp_path, trained):
    with claim(trained), pytest.raises(InputError, match="another training run"):
        PixelRun(trained, steps=20).train()
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(InputError, match="holds a model"):
        train(tmp_path, 5)
