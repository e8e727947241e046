"""The state machine and its limits, against a modelled arm on a made-up clock."""

from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arepo_core import Workcell
from arepo_core.job.states import Outlook, State
from arepo_core.job.supervisor import Supervisor
from arepo_core.safety.limits import TICK
from arepo_core.storage.user_files import shipped

CELL = Workcell.load(shipped("config/panel.yaml"))
TICKS_A_PERIOD = 12


class Rig:
    """A supervisor, with an arm and inputs that a test can switch off."""

    def __init__(self, position=(0.8, 0.8, 1.0), lag=1e-6, gain=1.0, delay=0, entry=(0.8, 0.8)):
        self.job = Supervisor(CELL)
        self.now, self.ticks = 100.0, 0
        self.position, self.velocity = np.array(position, float), np.zeros(3)
        self.lag, self.gain, self.entry = lag, gain, entry
        self.in_transit = deque([np.zeros(3)] * delay)
        self.inputs = {"pose", "camera", "decisions"}
        self.attitude = None
        self.wish, self.done, self.verdict = None, False, ""
        self.commands, self.positions = [], []
        self.run(0.5)

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.now, self.ticks = self.now + TICK, self.ticks + 1
            self.feed()
            self.commands.append(self.job.command(self.now))
            self.in_transit.append(self.commands[-1].velocity)
            wanted = self.gain * self.in_transit.popleft()
            self.velocity += (wanted - self.velocity) * -np.expm1(-TICK / self.lag)
            self.position = self.position + self.velocity * TICK
            self.positions.append(self.position)
        return self

    def feed(self):
        if "pose" in self.inputs:
            self.job.hear_pose(self.now, self.now, self.position, self.attitude)
        if self.ticks % TICKS_A_PERIOD:
            return
        if "camera" in self.inputs:
            self.job.camera.feed(self.now, self.now)
        if "decisions" in self.inputs:
            circling = 0.4 * np.array([np.cos(2 * self.now), np.sin(2 * self.now)])
            wish = circling if self.wish is None else np.array(self.wish)
            outlook = Outlook(
                self.job.started,
                self.entry,
                done=self.done,
                arm_speed=self.job.arm.speed,
                verdict=self.verdict,
            )
            self.job.hear_decision(self.now, self.now, wish, outlook)

    def spray(self):
        assert self.job.start(self.now)[0]
        for _ in range(1000):
            if self.run(TICK).commands[-1].valve_open:
                return self
        raise AssertionError(f"never sprayed: {self.job.state} {self.job.reason}")

    @property
    def safe(self):
        last = self.commands[-1]
        return not (last.valve_open or last.velocity.any() or last.turn.any())


def test_nothing_moves_before_start():
    rig = Rig(position=(0.1, 0.2, 1.4)).run(3)
    assert rig.job.state is State.READY
    assert not any(c.valve_open or c.velocity.any() for c in rig.commands)


def test_start_names_each_missing_input():
    job = Supervisor(CELL)
    assert job.start(1.0) == (False, "no nozzle pose yet")
    job.hear_pose(1.0, 1.0, np.ones(3))
    assert job.start(1.0) == (False, "no heightmap from the camera yet")
    job.camera.feed(1.0, 1.0)
    job.hear_decision(1.0, 1.0, np.zeros(2), Outlook(problem="no agent answers"))
    assert job.start(1.0) == (False, "no usable decision: no agent answers")
    job.hear_decision(1.0, 1.0, np.zeros(2), Outlook())
    assert job.start(1.0) == (True, "started")
    assert job.start(1.0) == (False, "already approaching")


@pytest.mark.parametrize("position", [(1.5, 0.2, 1.0), (-0.9, 2.5, 1.5), (1.0, 1.0, 0.3)])
def test_approach_reaches_the_entry_before_the_valve_opens(position):
    rig = Rig(position, lag=0.2, gain=0.7, entry=(-0.05, -0.05)).spray()
    assert rig.position == pytest.approx([-0.05, -0.05, 1.0], abs=0.04)


def test_a_nozzle_behind_the_surface_means_a_wrong_frame():
    rig = Rig((0.8, 0.8, -1.0))
    assert "1.00 m behind the surface" in rig.job.start(rig.now)[1]
    assert rig.run(1).safe


def test_a_nozzle_that_is_too_close_backs_off_before_it_travels():
    rig = Rig((1.0, 1.0, 0.3), entry=(0.0, 0.0)).spray()
    assert all(z > 0.85 for x, _, z in rig.positions if x < 0.999)


@pytest.mark.parametrize(
    ("lost", "limit", "word"),
    [("pose", 0.3, "pose"), ("camera", 2.0, "camera"), ("decisions", 0.74, "decision")],
)
def test_silence_is_a_fault_that_only_start_clears(lost, limit, word):
    rig = Rig().spray().run(1)
    rig.inputs.remove(lost)
    assert rig.run(limit).safe
    assert rig.job.state is State.FAULT
    assert word in rig.job.reason
    assert not rig.job.start(rig.now)[0]
    rig.inputs.add(lost)
    assert rig.run(1).safe
    assert rig.spray().job.state is State.SPRAYING


@pytest.mark.parametrize("offset", [-1.0, 1.0, None])
def test_old_future_and_repeated_stamps_count_as_silence(offset):
    rig = Rig().spray()
    rig.inputs.remove("pose")
    frozen = rig.now
    for _ in range(15):
        rig.job.hear_pose(rig.now, frozen if offset is None else rig.now + offset, rig.position)
        rig.run(TICK)
    assert rig.safe
    assert "stamp" in rig.job.reason


def test_a_clock_that_jumps_back_disarms():
    rig = Rig().spray().run(0.5)
    rig.now -= 50
    assert rig.run(TICK).safe
    assert rig.run(1).spray().job.state is State.SPRAYING


def test_a_slow_chain_does_not_hide_that_its_source_has_stopped():
    rig = Rig().spray()
    rig.inputs.remove("camera")
    rig.job.camera.feed(rig.run(1).now, rig.now - 0.9)
    assert rig.run(1.1).safe


def test_an_interlock_ends_a_job_and_bars_the_next():
    rig = Rig().spray()
    rig.job.interlock = "the watchdog does not answer"
    assert rig.run(TICK).safe
    assert rig.job.start(rig.now) == (False, "the watchdog does not answer")


def test_stop_is_immediate():
    rig = Rig().spray().run(1)
    rig.job.stop()
    assert rig.run(TICK).safe
    assert rig.run(1).job.state is State.PAUSED


def test_done_shuts_the_valve_and_comes_to_rest():
    rig = Rig().spray().run(1)
    rig.done = True
    assert not rig.run(0.26).commands[-1].valve_open
    assert rig.run(0.2).safe
    assert (rig.job.state, rig.job.verdict) == (State.INSPECTING, "")
    rig.verdict = "rejected"
    assert rig.run(0.26).safe
    assert (rig.job.state, rig.job.verdict) == (State.DONE, "rejected")


def test_the_valve_never_opens_over_an_arm_that_does_not_follow():
    rig = Rig(gain=0.0)
    rig.job.start(rig.now)
    assert "does not follow" in rig.run(3).job.reason
    assert not any(command.valve_open for command in rig.commands)


def test_an_arm_that_stalls_loses_the_valve_then_faults():
    rig = Rig().spray().run(2)
    rig.gain = 0.0
    assert not rig.run(0.3).commands[-1].valve_open
    assert rig.run(0.3).job.state is State.FAULT


@pytest.mark.parametrize("wish", [(0.0, 0.0), (np.nan, 0.3), (np.inf, 0.0)])
def test_useless_decisions_shut_the_valve_and_end_in_a_fault(wish):
    rig = Rig().spray().run(1)
    rig.wish = wish
    assert rig.run(0.74).safe
    assert rig.run(10).job.state is State.FAULT


@pytest.mark.parametrize(("gain", "words"), [(-1.0, "180 degrees"), (2.7, "2.7 times")])
def test_an_arm_that_runs_backwards_or_too_fast_is_stopped(gain, words):
    rig = Rig(gain=gain, entry=(0.0, 0.0))
    rig.job.start(rig.now)
    assert rig.run(1.2).safe
    assert words in rig.job.reason


def test_the_standoff_is_held_against_drift_and_a_jump_is_a_fault():
    rig = Rig().spray()
    for _ in range(100):
        rig.position = rig.position + np.array([0, 0, -0.002])
        rig.run(0.1)
    assert rig.position[2] == pytest.approx(1.0, abs=0.01)
    rig.position = rig.position - [0, 0, 0.3]
    assert rig.run(TICK).safe


def test_the_arms_lag_and_gain_are_measured():
    rig = Rig(lag=0.15, gain=0.8).spray().run(5)
    assert rig.job.arm.response.lag == pytest.approx(0.15, abs=0.03)
    assert rig.job.arm.response.gain == pytest.approx(0.8, abs=0.03)


def test_a_new_estimator_cannot_take_over_a_running_job():
    rig = Rig().spray()
    rig.job.hear_decision(rig.now, rig.now + 0.01, np.ones(2), Outlook(started=0.0))
    assert rig.run(TICK).safe


speeds = st.floats(-1, 1) | st.floats()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    wishes=st.lists(st.tuples(speeds, speeds, st.floats(0.2, 2.5)), min_size=1, max_size=6),
    arm=st.sampled_from([(1e-6, 1.0, 0), (0.15, 0.8, 0), (0.3, 1.0, 0), (0.05, 1.0, 5)]),
)
@pytest.mark.filterwarnings("ignore:overflow")  # a speed too great to square counts as zero
def test_speed_acceleration_and_fence_hold_whatever_is_decided(wishes, arm):
    rig = Rig((0.2, 0.3, 1.1), *arm).spray()
    for *rig.wish, seconds in wishes:
        rig.run(seconds)
    velocities = np.array([command.velocity for command in rig.commands])
    assert np.linalg.norm(velocities, axis=1).max() <= 0.8 + 1e-9
    changes = np.linalg.norm(np.diff(velocities, axis=0), axis=1)
    stopping = ~velocities[1:].any(axis=1) & (rig.job.state is State.FAULT)
    assert changes[~stopping].max() <= 4.0 * TICK + 1e-9
    assert np.abs(np.array(rig.positions)[:, :2] - 0.8).max() <= 0.85 + 0.002
