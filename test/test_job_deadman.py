"""The watchdog and the nozzle controller, each watching the other."""

import numpy as np
import pytest

from arepo_core.safety.limits import TICK
from arepo_core.safety.watchdog import Deadman, Pulse


def ticks(start, end):
    return np.arange(start, end, TICK)


def beating_until(end):
    deadman = Deadman()
    for now in ticks(0, end):
        deadman.hear_heartbeat(now)
        assert not deadman.must_stop(now + TICK / 2)
    return deadman


def test_a_controller_that_was_never_heard_is_left_alone():
    deadman = Deadman()
    assert not any(deadman.must_stop(now) for now in ticks(0, 10))


def test_silence_is_stopped_in_time_and_until_the_controller_is_back():
    deadman = beating_until(1.0)
    stops = [now for now in ticks(1.0, 3.0) if deadman.must_stop(now)]
    assert stops == [now for now in ticks(1.0, 3.0) if now >= stops[0]]
    assert 1.2 <= stops[0] < 1.28
    deadman.hear_heartbeat(3.0)
    assert not deadman.must_stop(3.0)


def test_a_watchdog_that_was_frozen_reads_its_messages_before_it_acts():
    deadman = beating_until(1.0)
    assert not deadman.must_stop(5.0)
    deadman.hear_heartbeat(5.001)
    assert not deadman.must_stop(5.1)


def test_a_watchdog_that_is_always_late_still_acts():
    deadman = beating_until(1.0)
    assert any(deadman.must_stop(now) for now in (1.2, 1.4, 1.6))


def delivered(pulse, steady, ros_time):
    complaint = pulse.beat(steady, ros_time)
    pulse.note_delivery(steady)
    return complaint


def live_pulse():
    pulse = Pulse()
    assert "does not answer" in pulse.beat(0.0, 100.0)
    pulse.hear_watchdog(0.0, veto=False)
    assert pulse.beat(TICK, 100 + TICK) == ""
    pulse.note_delivery(TICK)
    return pulse


@pytest.mark.parametrize(
    ("steady", "ros_time", "words"), [(0.3, 100.3, "held up"), (2 * TICK, 130.0, "ahead")]
)
def test_a_gap_between_ticks_ends_the_job(steady, ros_time, words):
    assert words in live_pulse().beat(steady, ros_time)


def test_a_clock_that_stands_still_ends_the_job_in_time():
    pulse = live_pulse()
    assert (
        "stands still" in [delivered(pulse, now, 100 + TICK) for now in ticks(2 * TICK, 0.29)][-1]
    )


def test_commands_that_do_not_get_out_end_the_job_though_the_ticks_go_on():
    pulse = live_pulse()
    assert "held up" in [pulse.beat(now, 100 + now) for now in ticks(2 * TICK, 0.29)][-1]


def test_the_controller_yields_to_a_veto_and_misses_a_dead_watchdog():
    pulse = live_pulse()
    pulse.hear_watchdog(TICK, veto=True)
    assert "has stopped the arm" in pulse.beat(2 * TICK, 100.1)
    assert "does not answer" in [delivered(pulse, now, 101 + now) for now in ticks(3 * TICK, 2)][-1]


def test_no_job_runs_beside_another_controller():
    pulse = live_pulse()
    pulse.hear_rival(TICK)
    assert "another" in pulse.beat(2 * TICK, 100.1)
