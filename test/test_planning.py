import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import PANEL, panel

from arepo_core import InputError
from arepo_core.geometry.panel import Panel
from arepo_core.planning.course import Course
from arepo_core.planning.guide import Guide
from arepo_core.planning.lattice import Lattice
from arepo_core.planning.path_fit import PathCost, cost_gradient, subdivide
from arepo_core.planning.raster import RasterDesign, check_sprayable
from arepo_core.policy.windows import WINDOWS, Windows
from arepo_core.spray.deposit import deposit
from arepo_core.spray.footprint import Footprint
from arepo_core.steering.steering import level_raster

GRID = Panel(PANEL, np.zeros(0))
HEADINGS = [
    np.float32(axes) * [[u], [v]]
    for axes in (np.eye(2), 1 - np.eye(2))
    for u in (1, -1)
    for v in (1, -1)
]


@pytest.fixture(scope="module")
def guide():
    return Guide(Footprint(GRID, flexible=False), level_raster(PANEL, 0.05, RasterDesign()))


def test_the_path_gradient_matches_automatic_differentiation():
    torch.manual_seed(0)
    grid, cost = Panel(PANEL, torch.zeros(0)), PathCost()
    knots, need = (1.6 * torch.rand(1, 12, 2)).requires_grad_(), 0.01 * torch.rand(1, 32, 32)
    laid = deposit(grid, subdivide(knots, 2), torch.full((1, 22), 0.001))
    segments = knots.diff(dim=1) / 0.1
    total = (
        (((laid - need - (laid - need).mean()) / 0.05) ** 2 - cost.waste * laid / 0.05).sum() * 0.25
        + cost.speeding * ((segments.norm(dim=-1) - 9).clip(min=0) ** 2).sum()
        + cost.bending * (segments.diff(dim=1) ** 2).sum()
    )
    total.backward()
    volumes, exact = torch.full((1, 11), 0.002), 0.1 * knots.grad.numpy()
    gradient, spread = cost_gradient(Lattice(grid), knots.detach(), volumes, need, 0.9, cost)
    assert spread.numpy() == pytest.approx(laid.detach().numpy(), abs=0.003 * laid.max().item())
    assert gradient.numpy() == pytest.approx(exact, abs=0.01 * abs(exact).max().item())


def test_the_raster_lays_an_even_layer_within_the_fence_and_the_speed_limit(guide):
    knots, period = guide.raster.knots, guide.raster.volume / PANEL.spray.flow
    assert guide.total.mean() == pytest.approx(0.05, rel=0.005)
    assert guide.total.std() < 0.0007
    assert knots.min() >= -0.0501
    assert knots.max() <= 1.6501
    assert np.linalg.norm(np.diff(knots, axis=0), axis=1).max() / period < 0.8 / 1.3


def test_a_small_footprint_gets_fewer_and_slower_coats_than_the_top_speed_allows():
    small = panel(0.96, 0.64, target_thickness=0.03).changed(spray={"sigma": 0.08, "flow": 0.0008})
    assert level_raster(small, 0.03, RasterDesign()).coat == pytest.approx(0.03 / 2)
    quick = small.changed(control={"period": 0.1})
    assert level_raster(quick, 0.03, RasterDesign()).coat == pytest.approx(0.03 / 3)


def test_what_remains_of_the_guide_does_not_depend_on_the_strides(guide):
    ends = []
    for strides in ([2.5] * 80, [10.0] * 20, [0.3, 9.7] * 20):
        progress, remaining = np.zeros(1, np.float32), guide.total
        for stride in strides:
            progress, remaining = guide.advance(progress, remaining, np.float32([stride]))
        ends.append(remaining)
    assert ends[1] == pytest.approx(ends[0], abs=1e-6)
    assert ends[2] == pytest.approx(ends[0], abs=1e-6)


def test_the_guide_runs_on_without_a_jump(guide):
    progress, remaining, points = np.float32([guide.end - 20]), guide.total, []
    for _ in range(600):
        progress, remaining = guide.advance(progress, remaining, np.float32([6]))
        points.append(guide.points(progress)[0])
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    assert steps.max() < 0.25
    assert np.median(steps) > 0.1
    assert not remaining.any()


def test_a_flow_that_cannot_be_spread_is_refused_with_one_that_can():
    with pytest.raises(InputError, match="cannot be sprayed evenly") as refusal:
        check_sprayable(PANEL.changed(spray={"flow": 0.02}), open_valve=True)
    suggested = float(str(refusal.value).split()[-2])
    assert suggested == pytest.approx(0.8 * 0.21 * 0.05 / 5, rel=0.05)


def test_a_surface_too_large_to_plan_is_refused_with_the_largest():
    with pytest.raises(InputError, match="jobs of 400 m"):
        check_sprayable(panel(30.0, 20.0, resolution=0.1))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(-50, 50), min_size=3, max_size=3), st.floats(0, 1.6), st.floats(-3, 3))
def test_no_action_breaks_the_speed_limit_or_aims_beyond_the_fence(action, place, step):
    position = np.float32([[place, 1.6 - place]])
    course = Course.straight(position, HEADINGS[5][None], np.float32([[step, 0.1]]), 0.05)
    velocity, _ = course.steer(GRID, np.float32([action]))
    assert np.linalg.norm(velocity) <= 0.8 + 1e-6
    assert abs(position + 0.25 * velocity - 0.8).max() <= 0.85 + 1e-6


def test_the_windows_look_the_same_whichever_way_the_nozzle_heads():
    windows, position = Windows(GRID), np.float32([0.8, 0.8])
    offsets = np.stack(np.meshgrid(GRID.x, GRID.y), -1) - position
    views = []
    for heading in HEADINGS:
        along, across = np.moveaxis(offsets @ heading.T, -1, 0)
        views.append(
            windows.sample((along + 3 * across)[None, None], position[None], heading[None])
        )
        assert views[-1] == pytest.approx(views[0], abs=1e-5)
    assert views[0][0, 0, : WINDOWS[0][0] ** 2].max() == pytest.approx(4 * 0.55, rel=0.02)


@pytest.mark.parametrize("heading", HEADINGS)
def test_painting_a_window_puts_it_back_where_it_came_from(heading):
    grid, position = Panel(panel(4.0, 3.0), np.zeros(0)), np.float32([1.5, 1.4])
    slope = grid.x + 2 * grid.y[:, None]
    pixels = Windows(grid).sample(slope[None, None], position[None], heading[None])[0, 0]
    painted = Windows(grid).paint(pixels, position, heading)
    assert painted[18:38, 20:40] == pytest.approx(slope[18:38, 20:40], rel=0.03)
    assert np.isnan(painted[:, 55:]).all()
    assert np.isfinite(painted[5:51, 7:53]).all()
