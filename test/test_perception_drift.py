"""Drift, on border heights given by formulas and on rendered images."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from arepo_core.perception.camera import CameraPose
from arepo_core.perception.drift.tracker import DriftState, DriftTracker
from arepo_core.perception.pipeline import Perception
from arepo_core.workcell import Workcell
from arepo_sim.rendering import Dust, Renderer

PANEL = Workcell.load(Path(__file__).parents[1] / "config/panel.yaml")
X, Y = np.meshgrid(PANEL.surface.x, PANEL.surface.y)
OUT, ALONG = np.meshgrid(0.475 + 0.05 * np.arange(6), PANEL.surface.x, indexing="ij")
SIDES = [(-OUT, ALONG), (1.6 + OUT, ALONG), (ALONG, -OUT), (ALONG, 1.6 + OUT)]


def nothing(x, y):
    return 0 * x


def drift(x, y):
    return 0.003 + 0.001 * x - 0.0008 * y


def follow(drifted=drift, sides=(0, 1, 2, 3), ground=nothing, laid=nothing, seen=0.35, seed=0):
    """Learn in clear air, then look for a minute in dust while drift and material build up."""
    rng, strips = np.random.default_rng(seed), [SIDES[side] for side in sides]
    tracker = DriftTracker(PANEL, [np.stack(xy, -1) for xy in strips])

    def look(strip, share, seen):
        x, y = strips[strip]
        heights = (
            ground(x, y) + share * (drifted(x, y) + laid(x, y)) + rng.normal(0, 0.001, x.shape)
        )
        heights += (rng.random(x.shape) < 0.03) * rng.uniform(0, 0.1, x.shape)  # puffs
        return np.where(rng.random(x.shape) < seen, heights, np.nan)

    for _ in range(8):
        tracker.update(0, {strip: look(strip, 0, 0.95) for strip in range(len(strips))})
    for step in range(120):
        strip = step % len(strips)
        tracker.update(step / 2, {strip: look(strip, min(step / 50, 1), seen)})
    return tracker, np.abs(tracker.correct(np.float32(drifted(X, Y)))).max()


@pytest.mark.parametrize("sides", [(0, 1, 2, 3), (0, 1), (1, 2)])
@pytest.mark.parametrize("seed", range(2))
def test_offset_and_tilt_are_corrected_in_dust(sides, seed):
    tracker, left = follow(sides=sides, seed=seed, ground=lambda x, y: -0.1 + 0.01 * np.sin(3 * y))
    assert tracker.status.state == DriftState.TRACKING
    assert tracker.status.drift == pytest.approx(0.0046, abs=0.0006)
    assert left < (0.001 if sides == (1, 2) else 0.0005)  # the far corner is extrapolated


@pytest.mark.parametrize("seed", range(4))
def test_no_drift_changes_nothing(seed):
    tracker, left = follow(nothing, seed=seed)
    assert (left, tracker.status.drift, tracker.status.level) == (0, 0, 0)


def distance(x, y):
    return np.maximum(np.abs(x - 0.8), np.abs(y - 0.8)) - 0.8


@pytest.mark.parametrize(
    "laid",
    [
        lambda x, y: 0.02 * (y < 0),
        lambda x, y: 0.03 * np.exp(-((x - 2.1) ** 2 + (y - 0.5) ** 2) / 0.1),
        lambda x, y: 0.05 * np.exp(-distance(x, y) / 0.3) * (np.abs(x - 0.8) > 1),
    ],
    ids=["a bed below a wall", "a heap", "overspray on two sides"],
)
def test_material_on_part_of_the_border_is_not_drift(laid):
    tracker, left = follow(laid=laid)
    assert tracker.status.state == DriftState.TRACKING
    assert left < 0.0008


def test_rebound_all_around_is_flagged():
    tracker, left = follow(nothing, laid=lambda x, y: 0.06 * np.exp(-distance(x, y) / 0.3))
    assert (tracker.status.state, tracker.status.level) == (DriftState.DISTURBED, 1)
    assert left < 0.0015  # 8 mm lies on the border


@pytest.mark.parametrize(
    ("arguments", "state", "level"),
    [
        ({"seen": 0}, DriftState.HIDDEN, 1),
        ({"ground": lambda x, y: 0.4 * distance(x, y)}, DriftState.NO_BORDER, 1),
        ({"ground": lambda x, y: x * np.nan}, DriftState.NO_BORDER, 1),
        ({"sides": (0,)}, DriftState.ONE_SIDED, 1),
        ({"drifted": lambda x, y: -0.02 + 0 * x}, DriftState.TOO_LARGE, 2),
    ],
)
def test_what_cannot_be_corrected_is_flagged(arguments, state, level):
    status = follow(**arguments)[0].status
    assert (status.state, status.level) == (state, level)


def test_relearning_keeps_the_correction():
    tracker, _ = follow()
    tracker.relearn()
    for step in range(20):
        tracker.update(step, {i: drift(x, y) + 0.05 * i for i, (x, y) in enumerate(SIDES)})
    assert np.abs(tracker.correct(np.float32(drift(X, Y)))).max() < 0.0006


def perceive(stereo, margin=0.6, drop=0.0):
    """The status, and the errors after the camera has sunk 3 mm and turned, over a new layer."""
    renderer, rng = Renderer(PANEL, margin=margin, drop=drop), np.random.default_rng(0)
    turn = Rotation.from_rotvec([0.0008, -0.0005, 0]).as_matrix()
    cameras = [renderer.left, renderer.right][: 1 + stereo]
    perception = Perception(PANEL, cameras, renderer.pose)

    def render(*scene):
        return renderer.stereo(*scene) if stereo else [renderer.depth(*scene)]

    bare = render(0 * X)
    for _ in range(8):
        perception(0, *bare)
    renderer.move(CameraPose(renderer.pose.position - [0, 0, 0.003], turn @ renderer.pose.rotation))
    for step in range(6):
        dust = Dust(rng.random(X.shape) < 0.3, (0.8, 0.8))
        heights = perception(step, *render(0 * X + 0.04, (0.8, 0.8), dust))
    return perception.drift.status, heights - 0.04


@pytest.mark.parametrize("stereo", [True, False])
def test_drift_is_taken_out_of_rendered_images(stereo):
    status, errors = perceive(stereo)
    assert status.state == DriftState.TRACKING
    assert status.drift == pytest.approx(0.004, abs=0.0006)
    assert abs(np.nanmedian(errors)) < 0.0003


def test_a_distant_background_is_no_border():
    status, errors = perceive(False, drop=0.8)
    assert (status.state, status.drift) == (DriftState.NO_BORDER, 0)
    assert np.nanmedian(errors) == pytest.approx(0.003, abs=0.0002)
