"""The frame tree against poses worked out by hand."""

import math
import tracemalloc

import numpy as np
import pytest

from arepo_core.errors import InputError
from arepo_core.geometry.frames import MAX_FRAMES, MAX_SAMPLES, FrameTree

UNTURNED = (0, 0, 0, 1)


def about_z(degrees):
    return 0, 0, math.sin(math.radians(degrees) / 2), math.cos(math.radians(degrees) / 2)


def test_points_cross_from_one_branch_to_another():
    frames = FrameTree()
    frames.add("base_link", "base", 0, (0, 0, 0), about_z(180), static=True)
    frames.add("/base_link", "panel", 0, (1, 0, 0), about_z(90), static=True)
    frames.add("base", "tool", 5, (-1, -2, 3), UNTURNED)
    assert frames.lookup("panel", "/tool") @ [0, 0, 0, 1] == pytest.approx([2, 0, 3, 1])
    assert frames.lookup("tool", "panel") @ [2, 0, 3, 1] == pytest.approx([0, 0, 0, 1])
    assert frames.lookup("nowhere", "nowhere") == pytest.approx(np.eye(4))
    assert (frames.updated("panel", "tool"), frames.updated("panel", "base")) == (5, None)


@pytest.mark.parametrize(("time", "x", "angle"), [(0, 0, 0), (1.5, 1, 30), (9, 4, 120)])
def test_poses_are_interpolated_the_short_way_and_never_extrapolated(time, x, angle):
    frames = FrameTree()
    frames.add("base", "tool", 1, (0, 0, 0), UNTURNED)
    frames.add("base", "tool", 3, (4, 0, 0), -np.array(about_z(120)))
    expected = [x + math.cos(math.radians(angle)), math.sin(math.radians(angle)), 0, 1]
    assert frames.lookup("base", "tool", time) @ [1, 0, 0, 1] == pytest.approx(expected)


def test_a_clock_that_jumps_back_does_not_freeze_the_tree():
    frames = FrameTree()
    for time, x in [(100, 1), (101, 2), (3, 7)]:
        frames.add("base", "tool", time, (x, 0, 0), UNTURNED)
    assert frames.lookup("base", "tool")[0, 3] == frames.lookup("base", "tool", 100)[0, 3] == 7


def test_errors_name_the_frames_and_clearing_keeps_what_is_static():
    frames = FrameTree()
    frames.add("base", "panel", 0, (1, 0, 0), UNTURNED, static=True)
    frames.add("base", "tool", 0, (0, 0, 0), UNTURNED)
    frames.add("map", "camera", 0, (0, 0, 0), UNTURNED)
    with pytest.raises(InputError, match="end at 'base' and 'map'"):
        frames.lookup("panel", "camera")
    frames.clear()
    with pytest.raises(InputError, match="no frame 'tool'"):
        frames.lookup("panel", "tool")
    assert frames.lookup("base", "panel")[0, 3] == 1


@pytest.mark.parametrize(
    ("parent", "child", "x", "xyzw", "cause"),
    [
        ("tool", "base", 0, UNTURNED, "loop"),
        ("base", "", 0, UNTURNED, "name"),
        ("base", "tool", math.nan, UNTURNED, "not finite"),
        ("base", "tool", 0, (0, 0, 0, 0), "unit quaternion"),
    ],
)
def test_a_bad_transform_is_refused_and_changes_nothing(parent, child, x, xyzw, cause):
    frames = FrameTree()
    frames.add("base", "tool", 0, (2, 0, 0), UNTURNED)
    with pytest.raises(InputError, match=cause):
        frames.add(parent, child, 1, (x, 0, 0), xyzw)
    assert frames.lookup("base", "tool")[0, 3] == 2


def test_tf_against_tf_static_is_refused_for_as_long_as_it_lasts():
    frames = FrameTree()
    frames.add("base", "tool", 0, (0, 0, 0), UNTURNED, static=True)
    frames.add("base", "panel", 0, (1, 0, 0), UNTURNED, static=True)
    frames.add("base", "panel", 50, (1, 0, 0), UNTURNED)
    assert frames.lookup("base", "panel", 50)[0, 3] == 1
    frames.add("base", "panel", 51, (1, 0.08, 0), UNTURNED)
    with pytest.raises(InputError, match="/tf and /tf_static give 'panel' 80 mm apart"):
        frames.lookup("panel", "tool", 52)
    assert list(frames.conflicts(52)) == ["panel"]
    assert frames.lookup("base", "tool", 52) == pytest.approx(np.eye(4))
    assert frames.lookup("base", "panel", 54)[1, 3] == 0


@pytest.mark.parametrize(("static", "names"), [(True, "ab"), (False, "ab"), (False, [None] * 2)])
def test_two_publishers_that_disagree_are_refused(static, names):
    frames = FrameTree()
    for step in range(4):
        pose = (1, 0, 0), about_z(3 * (step % 2))
        frames.add("base", "panel", step / 10, *pose, static, names[step % 2])
    with pytest.raises(InputError, match=r"two publishers .* 'panel' 0\.052 rad apart"):
        frames.lookup("panel", "base", 0.4)


def test_two_publishers_of_one_motion_agree():
    frames = FrameTree()
    for step in range(9):
        frames.add("base", "tool", step / 10, (step / 10, 0, 0), UNTURNED, publisher=step % 2)
    assert frames.lookup("base", "tool", 0.8)[0, 3] == pytest.approx(0.8)


def test_two_parents_must_put_a_frame_in_one_place():
    frames = FrameTree()
    frames.add("base", "panel", 0, (1, 0, 0), UNTURNED, static=True)
    frames.add("world", "panel", 0, (3, 0, 0), UNTURNED, static=True)
    with pytest.raises(InputError, match="'panel' two parents, 'world' and 'base'"):
        frames.lookup("panel", "base")
    frames.add("world", "base", 0, (2.08, 0, 0), UNTURNED, static=True)
    with pytest.raises(InputError, match="80 mm apart"):
        frames.lookup("panel", "base")
    frames.add("world", "base", 0, (2, 0, 0), UNTURNED, static=True)
    assert frames.lookup("base", "panel")[0, 3] == pytest.approx(1)


def test_memory_is_bounded():
    frames, sizes = FrameTree(), []
    tracemalloc.start()
    for start in (0, MAX_SAMPLES):
        for time in range(start, start + MAX_SAMPLES):
            frames.add("base", "tool", time, (0, 0, 0), UNTURNED)
            frames.add("base", f"marker_{time}", time, (0, 0, 0), UNTURNED)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < 1.1 * sizes[0]
    assert len(frames.names) == MAX_FRAMES + 1
    assert "tool" in frames.names
