"""The valve, the pump and the stages of a finish, against independent simulators."""

from itertools import groupby

import numpy as np
import pytest
from reference import PANEL, panel
from reference import Job as Reference
from test_job_whole import CELL, FLOW, LAYER, RELIEF, TARGET, Job, X, Y

from arepo_core import Controller, InputError
from arepo_core.estimation.filter import PUMP_LAG, FilterSettings, SurfaceFilter
from arepo_core.job.inspection import judge
from arepo_core.job.states import State
from arepo_core.job.unfinished import UnfinishedLayer
from arepo_core.planning.mend import plan_mend
from arepo_core.planning.stages import BLIND, FinishDesign, band_over, size_coat
from arepo_core.spray.pump import PumpLog
from arepo_core.spray.valve import ValveLog

SMALL = panel(1.0, 1.0, target_thickness=0.04)
VARIABLE = {"spray": {"min_flow": FLOW / 4}, "surface": {"tolerance": 0.004}}
DENT = np.exp(-((X - 0.6) ** 2 + (Y - 0.3) ** 2) / (2 * 0.11**2))


def spells(valves):
    return [(is_open, len(list(ticks))) for is_open, ticks in groupby(valves)]


def test_a_lagging_pump_follows_the_closed_form():
    pump = PumpLog(PANEL.spray)
    pump.note(0.0, 0.0016)
    pump.note(10.0, 0.0004)
    assert pump.speeds([9.0, 11.0, 30.0]) == pytest.approx([1, 0.25 + 0.75 / np.e, 0.25])
    before, slope = pump.speeds([11.0]), pump.lagging([11.0])
    pump.lag *= 1.001
    assert slope == pytest.approx((pump.speeds([11.0]) / before - 1)[0] / 0.001, rel=0.01)


@pytest.mark.parametrize("lag", [0.4, 2.5])
def test_the_filter_learns_the_pumps_lag_from_a_meter(lag):
    model, real, nothing = PumpLog(PANEL.spray), PumpLog(PANEL.spray), np.zeros((1, 4), "f4")
    real.lag, estimator = lag, SurfaceFilter(0.001, nothing, FilterSettings(shape_deviation=0))
    state = estimator.start(nothing, nothing + 1e-6)
    for period in range(240):
        for pump in (model, real):
            pump.note(period / 4, 0.0016 if period // 20 % 2 else 0.0004)
        middle = [(period + 0.5) / 4]
        meter = np.float32(1.2 * real.speeds(middle) / model.speeds(middle))
        state = estimator.step(state, nothing[None], nothing + np.nan, meter, model.lagging(middle))
        model.lag = np.exp(state.mean[0, PUMP_LAG])
    assert model.lag == pytest.approx(lag, rel=0.15)
    assert state.flow.item() == pytest.approx(1.2, rel=0.1)


def test_the_time_that_material_lands_is_the_commanded_time_made_late():
    valve = ValveLog(0.5)
    for time, is_open in [(1.0, True), (2.0, False), (2.2, True)]:
        valve.note(time, is_open)
    assert valve.open_time(0.0, 1.5) == 0
    assert valve.open_time(2.0, 3.0) == pytest.approx(0.5 + 0.3)


def coats(cell, blindness):
    left, found = cell.surface.target_thickness, []
    while left:
        found.append(coat := size_coat(cell, left, blindness, FinishDesign()))
        left = coat.reserve
    return found


def test_thicker_dust_calls_for_more_stages_and_more_reserve():
    clear, dusty = coats(PANEL, 0.05), coats(PANEL, BLIND)
    assert len(clear) < len(dusty)
    assert dusty[0].reserve > 2 * clear[0].reserve
    assert dusty[-1].share < 0.5
    assert all(coat.reserve > 3 * coat.error for coat in dusty[:-1])
    assert len(coats(PANEL.changed(surface={"tolerance": 0.04}), BLIND)) == 1


def test_a_least_thickness_raises_the_goal_over_high_rock_and_is_part_of_the_verdict():
    cell = panel(0.4, 0.4, min_thickness=0.03)
    rock = np.zeros(cell.surface.shape)
    rock[:, 4:] = 0.04
    lowest, aim, highest = (heights[0, [0, 7]] for heights in band_over(cell, rock))
    assert (lowest, highest) == (pytest.approx([0.045, 0.07]), pytest.approx([0.055, 0.075]))
    assert aim[0] == pytest.approx(0.05)
    assert 0.071 < aim[1] <= 0.0725
    assert judge(cell, np.maximum(0.05, rock + 0.031), rock).verdict == "accepted"
    assert "32 of 64 cells are too thin" in judge(cell, np.maximum(0.05, rock + 0.029), rock).reason


@pytest.mark.parametrize("seed", range(4))
def test_a_mend_fills_a_dent_anywhere_and_its_nozzle_never_rests(seed):
    x, y = np.meshgrid(PANEL.surface.x, PANEL.surface.y)
    at = np.random.default_rng(seed).uniform(-0.1, 1.7, 2).clip(0, 1.6)
    dent = 0.012 * np.exp(-((x - at[0]) ** 2 + (y - at[1]) ** 2) / (2 * 0.14**2))
    raster, _ = plan_mend(PANEL, dent - 0.003, dent + 0.004, dent > 0.005, (0.0, 0.0))
    laid = 0 * dent
    for a, b in zip(
        raster.knots[:-1][raster.pump > 0], raster.knots[1:][raster.pump > 0], strict=True
    ):
        assert np.hypot(*(b - a)) > 0.02
        for share in (0.17, 0.5, 0.83):
            px, py = a + share * (b - a)
            laid += raster.volume / 3 * np.exp(-((x - px) ** 2 + (y - py) ** 2) / 0.02) / 0.0628
    assert abs(laid - dent).max() < 0.005


def test_no_mend_is_planned_for_a_crack_that_any_puff_would_overfill():
    lack, room = np.full((2, 32, 32), [[[-0.004]], [[0.0002]]])
    lack[16, 16], room[16, 16] = 0.001, 0.01
    assert plan_mend(PANEL, lack, room, lack > 0, (0.0, 0.0)) is None


@pytest.mark.parametrize(("dropped", "plume", "lag"), [(0.0, 0.0, 0.3), (0.8, 0.5, 2.0)])
def test_a_job_looks_turns_the_pump_down_and_passes(dropped, plume, lag):
    job = Reference(SMALL, 0, dropped, plume)
    job.pump_lag = lag
    commands = job.finish(Controller(SMALL, switches_valve=True))
    flows = [command.flow_command for command in commands[:-1]]
    assert commands[-1].verdict == "accepted"
    assert abs(job.surface - 0.04).max() < 0.005
    assert sum(is_open for is_open, _ in spells(command.valve for command in commands)) > 1
    assert 0.0004 <= min(flows) < 0.001 < max(flows) <= 0.0016
    assert commands[-1].flow_command == 0


def test_a_least_thickness_is_met_with_a_slow_valve_that_may_seldom_switch():
    cell = LAYER.changed(
        surface={"min_thickness": 0.028, "tolerance": 0.015},
        spray={"valve_delay": 0.4, "valve_interval": 1.5, "min_flow": FLOW / 4},
    )
    job = Job(cell, RELIEF, valve_delay=0.4)
    job.until(lambda: job.state is State.INSPECTING).surface -= 0.012 * DENT
    assert job.finish().supervisor.verdict == "accepted"
    assert (job.surface - RELIEF).min() > 0.028
    assert len(spells(job.valves)) > 3
    assert min(ticks for _, ticks in spells(job.valves)[:-1]) >= 1.5 / 0.02 - 1


def test_a_window_is_left_nearly_bare():
    cell = panel(2.0, 1.6, openings=[{"x": 0.5, "y": 0.4, "width": 1.0, "height": 0.8}])
    cell = cell.changed(surface={"target_thickness": 0.03, "tolerance": 0.01})
    job = Reference(cell, 0)
    commands = job.finish(Controller(cell, switches_valve=True))
    assert commands[-1].verdict == "accepted"
    # Beyond three sigmas from its edges, only a pass with the valve open could leave anything.
    assert (job.surface - job.substrate)[14:18, 16:24].max() < 0.001


@pytest.mark.parametrize("cell", [CELL, LAYER], ids=["level", "layer"])
def test_start_on_a_finished_layer_mends_it(cell):
    substrate = RELIEF * (cell is LAYER)
    job = Job(cell.changed(**VARIABLE), substrate).finish()
    job.surface -= 0.012 * DENT
    assert job.run(2).supervisor.verdict == "rejected"
    assert not any(job.valves[-100:])
    assert job.start().run(1).finish().supervisor.verdict == "accepted"
    assert abs(job.surface - substrate - TARGET).max() < 0.005


def test_a_layer_of_which_half_has_fallen_is_not_taken_for_a_new_panel():
    job = Job(LAYER.changed(surface={"tolerance": 0.008}), RELIEF).finish()
    job.surface = np.where(X < 0.48, RELIEF, job.surface)
    layer = job.start().run(1).finish().surface - RELIEF
    assert layer[(X < 0.3) | (X > 0.7)] == pytest.approx(TARGET, abs=0.01)


def test_a_second_layer_takes_a_word_from_the_operator():
    job = Job(LAYER.changed(surface={"tolerance": 0.008})).finish()
    first = job.surface.copy()
    assert "`cancel`" in job.start().run(1).finish().supervisor.reason
    assert job.surface == pytest.approx(first)
    job.supervisor.cancel()
    assert job.start().finish().surface.mean() == pytest.approx(2 * TARGET, abs=0.003)


def test_a_job_is_taken_up_after_a_restart_in_a_look_and_in_a_later_coat():
    job = Job(LAYER.changed(**VARIABLE), RELIEF)
    job.until(lambda: job.supervisor.outlook.waiting).boot(job.session.unfinished)
    job.run(1).until_progress(0.9)
    job.boot(UnfinishedLayer.unpack(job.session.unfinished.pack(), X.shape)).finish()
    assert abs(job.surface - RELIEF - TARGET).max() < 0.005


def test_a_pump_that_ignores_its_command_is_a_fault():
    job = Job(CELL.changed(**VARIABLE))
    job.until(lambda: job.supervisor.outlook.stage == "the last coat")
    job.pump, job.pump_lag = 1.0, np.inf
    job.until(lambda: job.state in (State.FAULT, State.DONE))
    assert "does not slow down" in job.supervisor.reason
    assert job.supervisor.flow_command == 0


def test_a_flow_that_only_a_slowed_pump_can_spread_is_refused_for_an_open_valve():
    cell = PANEL.changed(spray={"flow": 0.01})
    Controller(cell, switches_valve=True)
    with pytest.raises(InputError, match="cannot be sprayed evenly"):
        Controller(cell)
