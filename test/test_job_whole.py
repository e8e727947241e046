"""Whole jobs through the graph's plain objects, on a made-up clock."""

from collections import deque

import numpy as np
import pytest

from arepo_core import InputError, Workcell
from arepo_core.arrays import shorten
from arepo_core.job.layer_store import LayerStore
from arepo_core.job.machine import SETTLING_TIMEOUT
from arepo_core.job.session import Session
from arepo_core.job.states import State
from arepo_core.job.supervisor import Supervisor
from arepo_core.policy.arbiter import Arbiter
from arepo_core.safety.limits import TICK

METHOD = "raster-paced"  # it needs no model
TARGET, SIGMA, FLOW = 0.03, 0.08, 0.0008
CELL = Workcell(
    surface={
        "width": 0.96,
        "height": 0.64,
        "resolution": 0.04,
        "target_thickness": TARGET,
        "tolerance": 0.003,
    },
    spray={"sigma": SIGMA, "flow": FLOW},
    nozzle={"max_speed": 0.8, "max_acceleration": 4, "overtravel": 0.06, "standoff": 0.7},
    control={"period": 0.24},
)
LAYER = CELL.changed(surface={"mode": "layer"})
X, Y = np.meshgrid(CELL.surface.x, CELL.surface.y)
RELIEF = 0.01 * np.sin(5 * X) * np.cos(4 * Y)


class Job:
    def __init__(
        self,
        cell=CELL,
        substrate=0 * X,
        valve_delay=0.0,
        dry_run=False,
        position=(0.2, 0.2, 0.7),
        starts=True,
    ):
        self.cell, self.dry_run = cell, dry_run
        self.rng = np.random.default_rng(0)
        self.now, self.ticks = 100.0, 0
        self.surface, self.position = substrate.astype(float), np.array(position)
        self.hose = deque([False] * round(valve_delay / TICK))
        self.hidden, self.hidden_at_rest = 0.65, 0.0  # shares of the cells
        self.links = {"pose", "status", "camera"}
        self.flow, self.meter, self.leaks = (
            1.1 * FLOW,
            None,
            False,
        )  # the meter as a factor on the truth
        self.arm, self.attitude = np.eye(3), None  # from a command to a velocity
        self.pump, self.pump_lag = 0.0, 0.8  # a share of FLOW, and s
        self.cap = 10.0  # m/s
        self.shown = lambda frame: frame
        self.states, self.valves, self.path = [], [], []
        self.boot(starts=starts)

    def boot(self, unfinished=None, starts=True):
        """Start every node anew."""
        self.supervisor = Supervisor(self.cell, self.dry_run)
        self.session = Session(self.cell, METHOD, self.dry_run, unfinished)
        self.arbiter = Arbiter(self.cell, METHOD)
        return self.start() if starts else self

    def start(self):
        self.run(2.5)
        assert self.supervisor.start(self.now) == (True, "started")
        return self

    @property
    def state(self):
        return self.supervisor.state

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.tick()
        return self

    def until(self, condition):
        for _ in range(round(240 / TICK)):
            if condition():
                return self
            self.tick()
        raise AssertionError(f"{self.state}: {self.supervisor.reason}")

    def until_progress(self, share):
        return self.until(lambda: self.supervisor.outlook.progress > share)

    def finish(self):
        return self.until(lambda: self.state is State.DONE).run(2)

    def tick(self):
        self.now, self.ticks = self.now + TICK, self.ticks + 1
        now, supervisor = self.now, self.supervisor
        if "pose" in self.links:
            supervisor.hear_pose(now, now, self.position, self.attitude)
            self.session.hear_pose(now, now, self.position)
        if self.ticks % 12 == 0:
            self.decide()
        command = supervisor.command(now)
        if "status" in self.links:
            self.session.hear_status(
                now,
                self.state,
                supervisor.started,
                command.valve_open,
                supervisor.arm.speed,
                supervisor.cancelled,
                command.flow,
            )
        self.hose.append(command.valve_open)
        velocity, flowing = (
            shorten(self.arm @ command.velocity, self.cap),
            self.hose.popleft() or self.leaks,
        )
        self.pump += (command.flow / FLOW - self.pump) * TICK / self.pump_lag
        flow = self.flow * (self.pump if self.cell.spray.min_flow else 1.0)
        if self.meter is not None and self.ticks % 3 == 0:
            self.session.hear_flow(now, self.meter * flow * flowing)
        if flowing:
            x, y, _ = self.position + velocity * TICK / 2
            bell = np.exp(-((X - x) ** 2 + (Y - y) ** 2) / (2 * SIGMA**2))
            self.surface += flow * TICK * bell / (2 * np.pi * SIGMA**2)
        self.position = self.position + velocity * TICK
        self.states.append(self.state)
        self.valves.append(command.valve_open)
        if self.state is State.SPRAYING:
            self.path.append(self.position[:2])

    def photograph(self):
        frame = np.float32(self.surface + self.rng.normal(0, 0.001, X.shape))
        hidden = self.hidden if any(self.valves[-50:]) else self.hidden_at_rest
        frame[self.rng.random(X.shape) < hidden] = np.nan
        return frame

    def decide(self):
        now, session = self.now, self.session
        if "camera" in self.links:
            self.supervisor.camera.feed(now, now)
            session.hear_frame(now, now, self.shown(self.photograph()))
        session.prepare(now)
        self.belief, outlook = session.update(now)
        velocity = np.zeros(2)
        if self.belief:
            decision = self.arbiter.decide(self.belief.course, [])
            velocity = decision.velocity.astype(float)
            session.hear_decision(now, decision.advance, velocity)
        self.supervisor.hear_decision(now, now, velocity, outlook)


def assert_even(layer, roughness=0.1 * TARGET):
    assert layer.mean() == pytest.approx(TARGET, abs=0.0015)
    assert layer.std() < roughness


def test_heavy_dust_does_not_stop_a_job():
    job = Job()
    job.hidden = 1 - 0.05 * 0.15  # dust-3
    assert_even(job.finish().surface)
    assert not {State.PAUSED, State.FAULT} & set(job.states)


def test_a_blackout_pauses_the_job_for_a_look_and_it_carries_on_by_itself():
    job = Job().until_progress(0.1)
    job.hidden = 1.0
    assert job.run(3).state is State.SPRAYING
    job.until(lambda: job.state is State.PAUSED)
    assert "dust" in job.supervisor.reason
    assert not job.valves[-1]
    blind = job.belief.uncertainty.max()
    job.until(lambda: job.state is State.SPRAYING)
    assert job.belief.uncertainty.max() < blind / 2
    assert np.abs(job.belief.estimate - job.surface).max() < 0.003
    assert_even(job.finish().surface)
    assert State.FAULT not in job.states


def blinded():
    job = Job().until_progress(0.1)
    job.hidden = job.hidden_at_rest = 1.0
    return job.until(lambda: job.state is State.PAUSED).run(1)


def test_dust_that_never_settles_ends_in_a_fault():
    job = blinded()
    resting_at = job.position
    assert job.run(SETTLING_TIMEOUT - 2).state is State.PAUSED
    assert job.run(2).state is State.FAULT
    job.hidden_at_rest = 0.0
    assert job.run(5).position == pytest.approx(resting_at)


def test_stop_during_a_pause_for_dust_is_final():
    job = blinded()
    assert job.supervisor.stop() == "stopped"
    job.hidden_at_rest = 0.0
    assert set(job.run(5).states[-250:]) == {State.PAUSED}


@pytest.mark.parametrize(("delay", "period"), [(0.4, 0.24), (1.5, 0.24), (1.5, 0.2)])
def test_a_valve_delay_is_allowed_for(delay, period):
    cell = CELL.changed(spray={"valve_delay": delay}, control={"period": period})
    told = Job(cell, valve_delay=delay).finish()
    assert_even(told.surface, roughness=0.06 * TARGET)
    assert State.FAULT not in told.states
    assert told.surface.max() < 1.2 * TARGET  # no mound where the valve shut
    assert told.belief.estimate == pytest.approx(told.surface, abs=0.002)


def test_a_dry_run_takes_the_path_of_the_job_with_the_valve_shut():
    dry, wet = Job(dry_run=True).finish(), Job().finish()
    assert not any(dry.valves)
    assert "dry run" in dry.supervisor.reason
    assert len(dry.path) == pytest.approx(1.1 * len(wet.path), rel=0.05)
    gaps = np.linalg.norm(np.array(wet.path)[::5, None] - dry.path, axis=-1).min(1)
    assert gaps.max() < SIGMA


@pytest.mark.parametrize("cell", [CELL, LAYER], ids=["level", "layer"])
def test_a_job_carries_on_after_every_node_has_restarted(tmp_path, cell):
    substrate = RELIEF * (cell is LAYER)
    job, store = Job(cell, substrate), LayerStore(tmp_path, "0", cell)
    for share in (0.3, 0.9):
        store.save(job.until_progress(share).session.unfinished)
        job.run(0.5).boot(store.load()).run(1)
        assert job.supervisor.outlook.progress == pytest.approx(share, abs=0.05)
    assert_even(job.finish().surface - substrate, roughness=0.06 * TARGET)


def test_a_level_job_carries_on_from_a_scan_alone():
    job = Job().until_progress(0.3)
    assert_even(job.boot().finish().surface, roughness=0.15 * TARGET)


def test_a_bare_panel_is_begun_at_the_start_though_it_looks_like_one_just_begun():
    job = Job().until_progress(0.03)
    job.surface = np.zeros(X.shape)
    assert_even(job.boot(job.session.unfinished).finish().surface, roughness=0.04 * TARGET)


@pytest.mark.parametrize("panel", [RELIEF, 0.012 - RELIEF], ids=["alike", "different"])
def test_another_panel_is_not_taken_for_the_unfinished_one(panel):
    job = Job(LAYER, RELIEF).until_progress(0.3)
    job.surface = panel.astype(float)
    job.boot(job.session.unfinished).finish()
    assert not job.session.resumed
    assert_even(job.surface - panel)


def test_a_damaged_record_of_a_layer_is_refused_where_its_substrate_matters(tmp_path):
    LayerStore(tmp_path, "0", CELL).path.write_bytes(b"cut short")
    assert LayerStore(tmp_path, "0", CELL).load() is None
    with pytest.raises(InputError, match="delete it"):
        LayerStore(tmp_path, "0", LAYER).load()


def test_a_clock_that_jumps_back_resets_the_estimator_but_keeps_the_substrate():
    job = Job(LAYER, RELIEF).until_progress(0.4)
    job.now -= 50
    assert job.run(TICK).supervisor.reason == "the clock jumped back"
    assert_even(job.start().finish().surface - RELIEF, roughness=0.06 * TARGET)


@pytest.mark.parametrize("lost", [{"pose"}, {"status"}, {"pose", "status"}])
def test_no_material_is_imagined_while_the_estimator_hears_nothing(lost):
    job = Job().until_progress(0.3)
    job.hidden = job.hidden_at_rest = 1.0
    job.links -= lost
    job.supervisor.abort("killed")
    job.run(8)
    job.links |= lost
    job.run(2)
    assert job.belief.estimate.mean() == pytest.approx(job.surface.mean(), abs=0.001)
