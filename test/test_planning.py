import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import PANEL, panel
from scipy.optimize import linprog

from arepo_core import InputError
from arepo_core.geometry.panel import Panel
from arepo_core.planning.course import Course
from arepo_core.planning.guide import Guide
from arepo_core.planning.lattice import Lattice
from arepo_core.planning.path_fit import PathCost, cost_gradient, subdivide
from arepo_core.planning.raster import RasterDesign, check_sprayable, plan_raster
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


def test_a_pump_that_can_be_turned_down_is_judged_at_its_lowest():
    strong = PANEL.changed(spray={"flow": 0.02, "min_flow": 0.002})
    check_sprayable(strong)
    with pytest.raises(InputError, match=r"lower spray\.flow"):
        check_sprayable(strong, open_valve=True)
    with pytest.raises(InputError, match=r"lower spray\.min_flow"):
        check_sprayable(strong.changed(spray={"min_flow": 0.01}))
    with pytest.raises(InputError, match=r"valve_interval of 20 s .* than the 16 s"):
        check_sprayable(strong.changed(spray={"min_flow": 0.008, "valve_interval": 20}))


def spots(cell, points):
    """[rows, columns, n]: the heights from a unit of volume at each point."""
    grid = np.stack(np.meshgrid(cell.surface.x, cell.surface.y), -1)[:, :, None]
    return np.exp(-((grid - points) ** 2).sum(-1) / 0.02) / (0.02 * np.pi)


def laid_by(cell, raster):
    points = np.concatenate([subdivide(run[None], 4)[0] for run in raster.runs])
    return spots(cell, points).sum(-1) * raster.volume / 4


def test_little_more_lands_in_an_opening_than_must():
    cell = panel(
        2.0, 1.6, resolution=0.1, openings=[{"x": 0.6, "y": 0.5, "width": 0.8, "height": 0.6}]
    )
    mask, need = cell.surface.mask, np.full(cell.surface.shape, 0.05)
    raster = plan_raster(cell, need, RasterDesign(), hops=True)
    laid = laid_by(cell, raster)
    assert abs(laid - need)[mask].max() < 0.0025
    assert (abs(raster.headings).sum(1) == 1).all()

    places = np.stack(np.meshgrid(np.arange(41), np.arange(33)), -1).reshape(-1, 2) * 0.05
    dwell = (spots(cell, places) * 0.05**2).round(6)
    bounds = np.repeat([0.0525, -0.0475], mask.sum())
    least = linprog(dwell[~mask].sum(0), np.concatenate([dwell[mask], -dwell[mask]]), bounds).fun
    assert least < laid[~mask].sum() < 1.5 * least


def test_a_coat_over_two_pockets_hops_between_them_unless_the_valve_is_too_slow():
    cell = PANEL.changed(spray={"flow": 0.0004})
    distances = np.hypot(GRID.x - np.array([[[0.35]], [[1.25]]]), GRID.y[:, None] - 0.8)
    need = np.tensordot([0.02, 0.01], np.exp(-((distances / 0.2) ** 2)), 1)
    raster = plan_raster(cell, need, RasterDesign(), (1.6, 0.8), True, need > 0.002)
    first, second = raster.runs
    assert first[:, 0].min() > 0.8 > second[:, 0].max()
    assert len(second) / len(first) == pytest.approx(2, rel=0.2)
    assert abs(laid_by(cell, raster) - need).max() < 0.003
    slow = cell.changed(spray={"valve_interval": 3})  # the smaller pocket fills in 3.1 s
    assert plan_raster(slow, need, RasterDesign(), hops=True, region=need > 0.002).pump.all()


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
