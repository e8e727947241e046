import numpy as np
import pytest

from arepo_core import Workcell
from arepo_core.estimation.scanner import SCAN_FRAMES
from arepo_core.job.session import Session
from arepo_core.job.states import State
from arepo_core.storage.user_files import shipped

CELL = Workcell.load(shipped("config/panel.yaml"))


def show(session, now, height):
    session.hear_pose(now, now, np.array([0.0, 0.0, 1.0]))
    for age in np.linspace(0.5, 0, SCAN_FRAMES):
        session.hear_frame(now, now - age, np.full((32, 32), height, np.float32))


def tick(session, now):
    session.prepare(now)
    return session.update(now)


def start(session, now):
    session.hear_status(now, State.APPROACHING, started=now, valve_open=False)
    return tick(session, now)


@pytest.fixture
def session():
    return Session(CELL, "arepo")


def test_it_says_what_it_lacks(session):
    assert "pose" in tick(session, 1.0)[1].problem
    show(session, 2.0, np.nan)
    assert "sees nothing" in tick(session, 2.0)[1].problem
    show(session, 3.0, 0.0)
    assert not tick(session, 3.0)[1].problem


def test_start_scans_the_panel_that_is_there_now(session):
    show(session, 1.0, 0.0)
    tick(session, 1.0)
    show(session, 10.0, 0.002)
    belief, outlook = start(session, 10.0)
    assert belief.estimate == pytest.approx(0.002, abs=1e-4)
    assert outlook.started == 10.0


def test_a_finished_panel_is_not_sprayed_again(session):
    show(session, 1.0, 0.0495)
    assert start(session, 1.0)[1].done


def test_a_job_carries_on_from_where_the_valve_shut(session):
    show(session, 1.0, 0.0)
    start(session, 1.0)
    session.hear_status(1.0, State.SPRAYING, 1.0, valve_open=True)
    session.hear_status(1.51, State.PAUSED, 1.0, valve_open=False)
    for step in range(1, 11):  # poses that arrive after the valve has shut
        session.hear_pose(2.0, 1 + step / 10, np.array([step / 20, 0.3, 1.0]))
    before = tick(session, 2.0)[1]
    after = start(session, 2.25)[1]
    assert after.entry == pytest.approx((0.25, 0.3))
    assert after.progress == pytest.approx(before.progress)
    assert after.progress > 0
