"""What the graph's plain objects do when the cell is not as described, on a made-up clock."""

from itertools import pairwise

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.spatial.transform import Rotation
from test_job_whole import CELL, FLOW, LAYER, RELIEF, SIGMA, TARGET, Job, X, Y, assert_even

from arepo_core.job.layer_store import LayerStore
from arepo_core.job.states import State
from arepo_core.safety.evidence.flow import FlowCheck

ROOMY = CELL.changed(surface={"tolerance": 0.008})  # the guide alone meets it
PATCH = (abs(X - 0.6) < 0.15) & (abs(Y - 0.3) < 0.15)
FACING = Rotation.from_euler("x", np.pi)


def fault_of(job, within):
    job.run(within)
    assert job.state is State.FAULT, job.supervisor.reason
    assert not job.valves[-1]
    return job.supervisor.reason


def refusal(cell=CELL, substrate=0 * X, **settings):
    job = Job(cell, substrate, starts=False, **settings).run(2.5)
    started, reason = job.supervisor.start(job.now)
    assert not started
    return reason


def frozen(job):
    frame = job.photograph()
    job.shown = lambda _: frame


def sunk(job):
    job.shown = lambda frame: frame + 0.008


# A. The evidence contradicts the description.


@pytest.mark.parametrize("share", [0.02, 0.4])
@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        (frozen, "repeats an old frame"),
        (lambda job: setattr(job, "shown", np.fliplr), "flipped"),
        (sunk, "has moved"),
        (lambda job: setattr(job, "flow", 0.0), "pump may be dry"),
        (lambda job: setattr(job, "flow", 3 * FLOW), "times spray.flow"),
        (lambda job: setattr(job, "arm", 0.1 * np.eye(3)), "times the commanded velocity"),
        (
            lambda job: setattr(job, "arm", Rotation.from_euler("z", 1.0).as_matrix()),
            "command_frame",
        ),
    ],
)
def test_the_valve_shuts_within_three_seconds_and_the_fault_names_the_cause(mishap, words, share):
    job = Job().until_progress(share)
    mishap(job)
    assert words in fault_of(job, 3.0)
    assert job.surface.max() < 1.8 * TARGET


def test_frames_that_are_flipped_along_the_lanes_show_later_and_leave_no_mound():
    job = Job().until_progress(0.4)
    job.shown = np.flipud
    job.until(lambda: job.state is State.FAULT)
    assert "flipped" in job.supervisor.reason
    assert job.surface.max() < 1.8 * TARGET


@pytest.mark.parametrize("reading", [0.0, 0.5, 6e4])
def test_a_wrong_meter_is_dropped_and_the_job_goes_on(reading):
    job = Job()
    job.meter = reading
    assert_even(job.finish().surface)
    assert "without the flow meter" in job.supervisor.outlook.notice
    assert State.FAULT not in job.states


@pytest.mark.parametrize(("meter", "ends"), [(1.0, State.DONE), (None, State.FAULT)])
def test_a_weak_pump_needs_a_second_witness(meter, ends):
    job = Job()
    job.flow, job.meter = 0.35 * FLOW, meter
    job.until(lambda: job.state in (State.DONE, State.FAULT))
    assert job.state is ends
    if meter:
        assert_even(job.surface)
    else:
        seen = job.supervisor.reason.partition(" times spray.flow")[0].split()[-1]
        assert float(seen) == pytest.approx(0.35, abs=0.02)


def test_the_budgets_end_a_job_that_every_other_check_lets_pass(monkeypatch):
    monkeypatch.setattr(FlowCheck, "hear", lambda *_, **__: None)
    job = Job()
    job.shown = lambda frame: 0.3 * frame
    job.until(lambda: job.state is State.FAULT)
    assert "check the pump" in job.supervisor.reason
    assert job.surface.max() < 2.5 * TARGET


@pytest.mark.parametrize("axis", "xyz")
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_wrong_frame_is_found_before_the_valve_opens(axis, dry_run):
    job = Job(dry_run=dry_run, position=(0.0, 0.0, 0.7))  # at the entry, with nowhere to travel
    job.arm = Rotation.from_euler(axis, np.pi / 2).as_matrix()
    assert "degrees" in fault_of(job, 3.0)
    assert State.SPRAYING not in job.states
    assert np.abs(job.position - [0.0, 0.0, 0.7]).max() < 0.2


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_arm_too_slow_for_the_flow_never_sprays(dry_run):
    job = Job(dry_run=dry_run)
    job.arm = 0.1 * np.eye(3)
    assert "0.10 times the commanded velocity" in fault_of(job, 8.0)
    assert State.SPRAYING not in job.states


@pytest.mark.parametrize(("share", "roughness"), [(None, 0.07), (0.2, 0.15)])
def test_a_slow_arm_gets_a_plan_for_its_speed(share, roughness):
    job = Job() if share is None else Job().until_progress(share)
    job.arm = 0.45 * np.eye(3)
    assert_even(job.finish().surface, roughness * TARGET)
    assert job.supervisor.arm.speed == pytest.approx(0.45, abs=0.05)


def test_an_arm_that_slows_travels_on_until_the_hose_has_drained():
    job = Job(CELL.changed(spray={"valve_delay": 0.5}), valve_delay=0.5).until_progress(0.2)
    job.arm = 0.5 * np.eye(3)
    job.until(lambda: job.state is State.APPROACHING)
    assert not any(job.hose)


def test_an_arm_whose_speed_is_capped_gets_a_plan_too():
    job = Job()
    job.cap = 0.35
    job.until(lambda: job.state is State.INSPECTING)
    assert sum(a is not b for a, b in pairwise(job.states)) < 12
    assert job.finish().surface.std() < 0.1 * TARGET
    assert job.surface.mean() == pytest.approx(TARGET, rel=0.1)  # it cannot outrun the flow


def test_a_valve_that_sticks_open_under_its_own_plume_is_soon_found():
    job = Job(ROOMY).until_progress(0.9)
    job.leaks = True
    job.shown = lambda frame: np.where(
        np.hypot(X - job.position[0], Y - job.position[1]) < 0.4, np.float32(np.nan), frame
    )
    job.until(lambda: job.state is State.INSPECTING)
    assert "stuck open" in fault_of(job, 8.0)


def test_a_valve_that_sticks_open_after_the_verdict_takes_it_back():
    job = Job(ROOMY).finish()
    assert job.supervisor.verdict == "accepted"
    job.leaks = True
    assert "stuck open" in fault_of(job, 3.0)
    assert not job.supervisor.verdict


# B. What `start` takes.


@pytest.mark.parametrize("substrate", [-0.08 * PATCH, 9 * RELIEF], ids=["hollow", "rock"])
def test_a_layer_follows_the_whole_relief(substrate):
    job = Job(LAYER, substrate).finish()
    assert_even(job.surface - substrate)


@pytest.mark.parametrize(
    ("cell", "substrate", "words"),
    [
        (CELL, 0.3 * (X > 0.7), "300 mm proud"),
        (LAYER, 0.3 * PATCH, "300 mm proud"),
        (LAYER.changed(nozzle={"standoff": 0.2}), 0.25 * (X > 0.7), "no clearance"),
        (LAYER.changed(camera={"height_range": (-0.03, 0.09)}), -0.08 * PATCH, "height_range"),
    ],
)
def test_start_refuses_a_surface_that_is_unfit(cell, substrate, words):
    assert words in refusal(cell, substrate, position=(0.2, 0.2, cell.nozzle.standoff))


def test_the_arm_in_view_is_no_obstacle_and_is_moved_to_show_what_it_hid():
    job = Job(ROOMY.changed(surface={"mode": "layer"}), starts=False)

    def with_arm(frame):
        x, y, z = job.position
        return np.where(np.hypot(X - x, Y - y) < 0.1, np.float32(z + 0.1), frame)

    job.shown = with_arm
    assert job.start().finish().supervisor.verdict == "accepted"


def test_a_board_in_the_scan_alone_is_not_built_upon():
    job = Job(CELL, 0.06 * PATCH).run(0.5)
    job.surface = np.zeros(X.shape)
    assert_even(job.finish().surface)


def test_something_put_down_during_the_test_move_is_no_leak():
    job = Job(position=(0.5, 0.3, 0.7)).run(0.5)
    job.surface += 0.012 * PATCH
    assert_even(job.finish().surface)


def test_start_refuses_a_nozzle_that_is_not_aimed_however_often_it_is_pressed():
    job = Job(starts=False)
    job.attitude = FACING.as_matrix()
    job.start().until_progress(0.1)
    job.attitude = (Rotation.from_euler("y", 0.3) * FACING).as_matrix()
    assert "turned 0.30 rad" in fault_of(job, 0.1)
    assert "aim the nozzle" in job.run(1).supervisor.start(job.now)[1]


def test_the_jet_may_leave_along_any_axis_of_the_pose():
    job = Job(CELL.changed(nozzle={"axis": (1, 0, 0)}), starts=False)
    job.attitude = Rotation.from_euler("y", np.pi / 2).as_matrix()
    assert job.start().until_progress(0.05).state is State.SPRAYING


@pytest.mark.parametrize("cell", [CELL, LAYER], ids=["level", "layer"])
@pytest.mark.parametrize("wait", [0.0, 2.5])
def test_a_fresh_panel_after_a_stop_gets_a_new_job(cell, wait):
    job = Job(cell).until_progress(0.7)
    job.supervisor.stop()
    job.run(1.5).surface = np.zeros(X.shape)
    assert job.run(wait).supervisor.start(job.now)[0]
    assert_even(job.finish().surface)
    assert job.session.jobs == 2


def test_a_layer_that_has_shifted_in_a_pause_is_refused_until_it_is_given_up():
    job = Job(LAYER, RELIEF).until_progress(0.5)
    job.supervisor.stop()
    sunk(job)
    assert "`cancel`" in job.run(3).supervisor.start(job.now)[1]
    job.supervisor.cancel()
    assert job.start().session.unfinished is None
    assert job.run(1).supervisor.outlook.progress < 0.05


def test_cancel_stops_a_running_job_for_good():
    job = Job().until_progress(0.3)
    job.supervisor.cancel()
    resting = job.run(0.02).position
    assert job.run(3).state is State.READY
    assert job.position == pytest.approx(resting)
    assert job.session.unfinished is None


@pytest.mark.parametrize("edit", [{"tolerance": 0.005}, {"resolution": 0.02}])
def test_an_edit_of_the_workcell_does_not_orphan_an_unfinished_layer(tmp_path, edit):
    LayerStore(tmp_path, "0", LAYER).save(Job(LAYER, RELIEF).until_progress(0.3).session.unfinished)
    edited = LAYER.changed(surface=edit)
    x, y = np.meshgrid(edited.surface.x, edited.surface.y)
    substrate = LayerStore(tmp_path, "0", edited).load().bookmark.substrate
    assert substrate == pytest.approx(0.01 * np.sin(5 * x) * np.cos(4 * y), abs=0.002)


def test_an_unfinished_layer_of_format_1_opens_and_is_replaced(tmp_path):
    maps = [RELIEF, np.full(X.shape, TARGET), RELIEF + 0.01]
    vector = np.concatenate([[1, 57.5], *map(np.ravel, maps)], dtype=np.float32)
    save_file({"layer": vector}, tmp_path / "layer-0-0123456789ab.safetensors")
    store = LayerStore(tmp_path, "0", LAYER)
    layer = store.load()
    assert (layer.bookmark.progress, layer.bookmark.speed) == (57.5, 1.0)
    assert layer.bookmark.first_scan == pytest.approx(RELIEF, abs=1e-8)
    assert layer.estimate == pytest.approx(RELIEF + 0.01, abs=1e-8)
    store.save(layer)
    assert list(tmp_path.iterdir()) == [store.path]


# C. The verdict.


def test_a_good_layer_is_inspected_and_accepted():
    job = Job(ROOMY).finish()
    assert list(dict.fromkeys(job.states))[-3:] == [State.SPRAYING, State.INSPECTING, State.DONE]
    assert job.supervisor.verdict == "accepted"
    assert abs(job.surface - TARGET).max() < 0.008


def test_a_slab_with_sheer_edges_is_filled_and_rejected_by_place_and_the_rest_is_not_overfilled():
    job = Job(ROOMY).until_progress(0.85)
    job.surface[PATCH] = 0
    job.finish()
    assert job.supervisor.verdict == "rejected"
    assert "fallen off around x = 0.5" in job.supervisor.outlook.notice.replace("0.6", "0.5")
    assert job.surface[PATCH].mean() > 0.7 * TARGET
    beyond = np.maximum(abs(X - 0.6), abs(Y - 0.3)) > 0.15 + SIGMA
    assert abs(job.surface[beyond] - TARGET).max() < ROOMY.surface.tolerance


def test_nothing_is_mended_while_something_stands_on_the_layer():
    job = Job(ROOMY)
    job.until(lambda: job.state is State.INSPECTING)
    job.surface += 0.1 * PATCH - 0.012 * (np.hypot(X - 0.2, Y - 0.3) < 0.12)
    ticks = len(job.valves)
    assert job.finish().supervisor.verdict == "rejected"
    assert not any(job.valves[ticks:])


def test_what_the_camera_cannot_see_is_never_accepted():
    job = Job(ROOMY).until_progress(0.8)
    job.shown = lambda frame: np.where(PATCH, np.float32(np.nan), frame)
    job.finish()
    assert job.supervisor.verdict == "unverified"
    assert f"{PATCH.sum()} of {PATCH.size} cells were not seen" in job.supervisor.reason


@pytest.mark.parametrize("failure", ["freezes", "dies"])
def test_a_camera_that_fails_as_the_valve_shuts_verifies_nothing(failure):
    job = Job(ROOMY)
    job.until(lambda: job.state is State.INSPECTING)
    frozen(job) if failure == "freezes" else job.links.remove("camera")
    assert job.finish().supervisor.verdict == "unverified"


@pytest.mark.parametrize(("change", "words"), [(-TARGET, "too thin"), (0.15, "too thick")])
def test_the_newest_clear_view_counts(change, words):
    job = Job(ROOMY).finish().run(1)
    job.surface = job.surface + change * PATCH
    assert job.run(1.5).supervisor.verdict == "rejected"
    assert f"mm {words} at" in job.supervisor.reason


def test_a_layer_that_falls_whole_before_its_verdict_is_rejected():
    job = Job(ROOMY.changed(surface={"tolerance": 0.006}, camera={"noise": 0.003}))
    job.until(lambda: job.session.closeout and job.session.closeout.inspection.frames > 4)
    job.surface = np.zeros(X.shape)
    assert job.finish().supervisor.verdict == "rejected"


def test_one_odd_frame_does_not_end_the_watch_over_a_finished_layer():
    job = Job(ROOMY).finish()
    job.shown = lambda frame: frame + 0.03
    job.run(0.3).shown = lambda frame: frame
    job.run(1).surface[PATCH] = 0
    assert job.run(2).supervisor.verdict == "rejected"


def test_a_cell_that_creeps_out_of_tolerance_takes_the_verdict_back():
    job, tolerance = Job(ROOMY), ROOMY.surface.tolerance
    job.until(lambda: job.state is State.INSPECTING).surface[5, 5] = TARGET + 0.92 * tolerance
    assert job.finish().supervisor.verdict == "accepted"
    job.surface[5, 5] += 0.46 * tolerance
    assert job.run(20).supervisor.verdict == "rejected"


def test_taking_the_finished_panel_away_leaves_its_verdict():
    job = Job(ROOMY).finish()
    job.surface = np.zeros(X.shape)
    assert job.run(5).supervisor.verdict == "accepted"
