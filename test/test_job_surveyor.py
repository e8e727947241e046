import numpy as np
import pytest

from arepo_core import Workcell
from arepo_core.files import shipped
from arepo_core.job.scanner import SCAN_FRAMES
from arepo_core.job.states import State
from arepo_core.job.surveyor import Surveyor

CELL = Workcell.load(shipped("config/panel.yaml"))


def show(surveyor, now, height):
    surveyor.hear_pose(now, now, np.array([0.0, 0.0, 1.0]))
    for age in np.linspace(0.5, 0, SCAN_FRAMES):
        surveyor.hear_frame(now, now - age, np.full((32, 32), height, np.float32))


def tick(surveyor, now):
    surveyor.prepare(now)
    return surveyor.update(now)


def start(surveyor, now):
    surveyor.hear_status(now, State.APPROACHING, started=now, valve_open=False)
    return tick(surveyor, now)


@pytest.fixture
def surveyor():
    return Surveyor(CELL, "arepo")


def test_it_says_what_it_lacks(surveyor):
    assert "pose" in tick(surveyor, 1.0)[1].problem
    show(surveyor, 2.0, np.nan)
    assert "sees nothing" in tick(surveyor, 2.0)[1].problem
    show(surveyor, 3.0, 0.0)
    assert not tick(surveyor, 3.0)[1].problem


def test_start_scans_the_panel_that_is_there_now(surveyor):
    show(surveyor, 1.0, 0.0)
    tick(surveyor, 1.0)
    show(surveyor, 10.0, 0.002)
    belief, outlook = start(surveyor, 10.0)
    assert belief.estimate == pytest.approx(0.002, abs=1e-4)
    assert outlook.started == 10.0


def test_a_finished_panel_is_not_sprayed_again(surveyor):
    show(surveyor, 1.0, 0.0495)
    assert start(surveyor, 1.0)[1].done


def test_a_job_carries_on_from_where_the_valve_shut(surveyor):
    show(surveyor, 1.0, 0.0)
    start(surveyor, 1.0)
    surveyor.hear_status(1.0, State.SPRAYING, 1.0, valve_open=True)
    surveyor.hear_status(1.51, State.PAUSED, 1.0, valve_open=False)
    for step in range(1, 11):  # poses that arrive after the valve has shut
        surveyor.hear_pose(2.0, 1 + step / 10, np.array([step / 20, 0.3, 1.0]))
    before = tick(surveyor, 2.0)[1]
    after = start(surveyor, 2.25)[1]
    assert after.entry == pytest.approx((0.25, 0.3))
    assert after.progress == pytest.approx(before.progress)
    assert after.progress > 0
