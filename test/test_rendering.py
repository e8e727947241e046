from pathlib import Path

import cv2
import numpy as np
import pytest

from arepo_core.errors import InputError
from arepo_core.perception.depth import DepthMapper
from arepo_core.perception.pipeline import Perception
from arepo_core.perception.stereo import StereoMapper
from arepo_core.workcell import Workcell
from arepo_sim.rendering import Dust, Renderer
from arepo_sim.rendering.scene import refine

PANEL = Workcell.load(Path(__file__).parents[1] / "config/panel.yaml")
FLAT = np.zeros(PANEL.surface.shape)


@pytest.fixture
def renderer():
    return Renderer(PANEL)


def ridges(cell):
    x, y = np.meshgrid(cell.surface.x, cell.surface.y)
    return 0.03 + 0.008 * np.sin(2 * np.pi * y / 0.5) + 0.004 * x


def heightmaps(cell, renderer, *view):
    stereo = StereoMapper(cell, renderer.left, renderer.right, renderer.pose)
    depth = DepthMapper(cell, renderer.left, renderer.pose)
    return stereo(*renderer.stereo(*view)), depth(renderer.depth(*view))


def test_depth_of_a_slope_matches_its_closed_form(renderer):
    (focal, _, cx, _), *_ = renderer.left.projection
    depth = renderer.depth(FLAT + 0.05 * PANEL.surface.x)[60:660, 400:1000]
    # From (0.8, 0.8, 2), the ray x = 0.8 + t * tangent, z = 2 - t meets z = 0.05 x.
    expected = (2 - 0.05 * 0.8) / (1 + 0.05 * (np.arange(400, 1000) - cx) / focal)
    assert abs(np.mean(depth - expected)) < 2e-5
    assert np.abs(depth.mean(0) - expected).max() < 0.0004


@pytest.mark.parametrize("fineness", [1, 4])
def test_a_cliff_neither_rings_nor_hangs_a_ramp_over_the_ground(renderer, fineness):
    scene = FLAT.copy()
    scene[10:22, 10:22] = 0.3  # around the camera's foot, so that no wall is in view
    heights = 2 - renderer.depth(np.kron(scene, np.ones((fineness, fineness))))
    off_both_levels = np.minimum(np.abs(heights), np.abs(heights - 0.3))
    assert off_both_levels.max() < 0.012  # six times a pixel's noise
    assert (heights > 0.15).sum() == pytest.approx(
        (0.6 * renderer.left.projection[0, 0] / 1.7) ** 2, rel=0.1
    )


def test_disparity_matches_its_closed_form(renderer):
    assert (renderer.left.width, renderer.left.height) == (1280, 720)
    focal, tx = renderer.right.projection[0, [0, 3]]
    assert -tx / focal == pytest.approx(0.25)
    left, right = renderer.stereo(FLAT + 2 + tx / 105)  # at a disparity of 105 px
    scores = cv2.matchTemplate(right[300:400], left[300:400, 600:800], cv2.TM_CCOEFF_NORMED)[0]
    assert scores.argmax() == 600 - 105
    assert 0.9 < scores.max() < 0.999
    assert right.mean() / left.mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("factor", [2, 3, 5])
def test_refining_keeps_each_cell_mean(factor):
    heights = ridges(PANEL).astype(np.float32)
    means = refine(heights, factor).reshape(32, factor, 32, factor).mean((1, 3))
    np.testing.assert_allclose(means, heights, atol=5e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "surface": {"width": 0.9, "height": 2.4},
            "camera": {"position": None, "orientation": None},
        },
        {"camera": {"position": (0.8, -0.4, 1.8), "orientation": (0.9588, 0, 0, -0.284)}},
    ],
)
def test_the_whole_surface_can_be_measured(changes):
    cell = PANEL.changed(**changes)
    for heights in heightmaps(cell, Renderer(cell), ridges(cell)):
        errors = heights - ridges(cell)
        assert np.isfinite(errors).mean() > 0.99
        assert np.nanstd(errors) < 0.001
        assert abs(np.nanmean(errors)) < 0.0001


def test_a_camera_that_looks_away_is_refused():
    with pytest.raises(InputError, match="does not face"):
        Renderer(PANEL.changed(camera={"orientation": (0, 0, 0, 1)}))


def test_dust_blinds_the_hidden_cells_and_spares_the_rest(renderer):
    hidden = np.random.default_rng(0).random(FLAT.shape) < 0.7
    for heights in heightmaps(PANEL, renderer, ridges(PANEL), None, Dust(hidden, (0.5, 1.0))):
        assert np.isfinite(heights[hidden]).mean() < 0.01
        assert np.isfinite(heights[~hidden]).mean() > 0.88
        assert np.nanquantile(np.abs(heights - ridges(PANEL)), 0.9) < 0.0015


def test_puffs_read_as_surface_to_a_plain_matcher(renderer):
    dust = Dust(np.ones(FLAT.shape, bool), (0.8, 0.8))
    heights = 2 - renderer.depth(FLAT, None, dust)
    assert np.isfinite(heights).sum() > 1000
    assert 0.02 < np.nanmin(heights) < np.nanmax(heights) < 0.51
    matcher = cv2.StereoBM.create(160, 15)
    matcher.setTextureThreshold(3500)
    disparity = matcher.compute(*renderer.stereo(FLAT, None, dust)) / 16
    heights = 2 + renderer.right.projection[0, 3] / disparity[disparity > 0]
    assert heights.size > 500
    assert 0.02 < np.median(heights) < 0.51


def test_the_arm_is_in_view_at_the_standoff(renderer):
    _, _, cx, _, _, _, cy, *_ = renderer.left.projection.flat
    assert renderer.depth(FLAT, (0.8, 0.8))[int(cy), int(cx)] == pytest.approx(0.83, abs=0.01)
    for heights in heightmaps(PANEL, renderer, FLAT, (0.8, 0.8)):
        assert np.isnan(heights[15:17, :11]).all()
        assert np.isfinite(heights).mean() > 0.9
        assert np.nanmax(np.abs(heights)) < 0.005


@pytest.mark.parametrize("stereo", [True, False])
def test_what_is_higher_than_the_nozzle_is_reported(stereo):
    cell = PANEL.changed(nozzle={"standoff": 0.3}, camera={"height_range": (-0.05, 0.5)})
    renderer = Renderer(cell)
    # A housing too broad to be taken for a puff.
    scene = np.zeros((128, 128))
    scene[40:90, 30:90] = 0.32
    images = renderer.stereo(scene, (0.3, 1.3)) if stereo else [renderer.depth(scene, (0.3, 1.3))]
    perception = Perception(cell, [renderer.left, renderer.right][: len(images)], renderer.pose)
    heights = perception(0, *images)
    assert np.abs(heights[12:20, 10:20] - 0.32).max() < 0.002
    assert np.isfinite(heights).mean() > 0.5
    assert np.nanmax(heights[24:]) < 0.005


def test_the_arm_and_dust_leave_no_cell_high_for_long(renderer):
    rng, frames = np.random.default_rng(0), []
    for nozzle in rng.uniform(0, 1.6, (7, 2)):
        dust = Dust(rng.random(FLAT.shape) < 0.4, nozzle)
        frames.append(heightmaps(PANEL, renderer, FLAT, nozzle, dust))
    high, seen = np.array(frames) > 0.005, np.isfinite(frames)
    assert seen.mean() > 0.5
    assert high.sum() < 0.004 * seen.sum()
    assert high.sum(0).max() <= 1


def test_the_floor_does_not_rise_with_the_surface(renderer):
    assert np.median(renderer.depth(FLAT + 0.05)[:, :50]) == pytest.approx(2, abs=1e-4)


def test_frames_repeat_by_seed(renderer):
    view = FLAT, (0.4, 0.4), Dust(np.eye(32, dtype=bool), (0.4, 0.4))
    first = renderer.stereo(*view)
    assert np.array_equal(first, Renderer(PANEL).stereo(*view))
    assert not np.array_equal(first, renderer.stereo(*view))
    assert not np.array_equal(first, Renderer(PANEL, seed=1).stereo(*view))
