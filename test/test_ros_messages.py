"""Reading what drivers send."""

from dataclasses import asdict

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image

from arepo_core import InputError, Workcell
from arepo_core.job.states import Outlook
from arepo_core.storage.user_files import shipped
from arepo_ros.connections.pairing import StereoPairs
from arepo_ros.connections.poses import PoseReader
from arepo_ros.conversions import images
from arepo_ros.conversions.messages import read_outlook, to_header, to_outlook

CELL = Workcell.load(shipped("config/panel.yaml"))


def test_padded_big_endian_millimetres():
    data = bytes([0x03, 0xE8, 0, 0, 9, 9, 9, 0x07, 0xD0, 0x00, 0x01, 9, 9, 9])
    image = Image(height=2, width=2, encoding="16UC1", is_bigendian=1, step=7, data=data)
    np.testing.assert_allclose(images.read_depth(image), [[1, np.nan], [2, 0.001]], rtol=1e-6)


def test_colour_is_read_as_grey():
    image = Image(height=1, width=2, encoding="bgra8", step=8, data=bytes(range(8)))
    assert images.read_grey(image).tolist() == [[1, 5]]


def test_a_heightmap_keeps_its_rows_and_what_stands_outside_the_range():
    heights = np.linspace(0, 0.05, 1024, dtype=np.float32).reshape(32, 32)
    heights[0, :3] = np.inf, np.nan, 0.9
    read = images.read_heightmap(images.to_image(heights, "32FC1", to_header(1.0)), CELL)
    np.testing.assert_allclose(read[0, :3], [np.nan, np.nan, 0.9])
    np.testing.assert_array_equal(read[1:], heights[1:])


@pytest.mark.parametrize(
    ("field", "value", "word"),
    [
        ("header", to_header(1.0, "map"), "'map'"),
        ("width", 16, "16 x 32"),
        ("encoding", "mono8", "mono8"),
        ("step", 4, "do not hold"),
        ("data", b"1234", "do not hold"),
    ],
)
def test_a_wrong_heightmap_is_refused_by_name(field, value, word):
    image = images.to_image(np.zeros((32, 32)), "32FC1", to_header(1.0))
    setattr(image, field, value)
    with pytest.raises(InputError, match=word):
        images.read_heightmap(image, CELL)


def test_a_dropped_frame_never_cross_pairs():
    pairs = StereoPairs()
    arrivals = [(0, 1), (1, 2), (0, 2), (1, 1), (0, 3), (0, 4), (1, 3), (1, 4)]
    found = [pairs.add(side, frame / 30, "LR"[side] + str(frame)) for side, frame in arrivals]
    assert [pair for pair in found if pair] == [("L2", "R2"), ("L3", "R3"), ("L4", "R4")]


def test_poses_at_500_hz_are_thinned_but_slower_ones_are_all_read():
    for rate, read in ((500, range(80, 101)), (60, [60])):
        reader, times = PoseReader(node=None), 10 + np.arange(rate) / rate
        poses = [PoseStamped(header=to_header(time)) for time in times]
        assert sum(not reader.too_soon(pose, 11.0) for pose in poses) in read


def test_every_field_of_an_outlook_crosses_in_its_message():
    others = {bool: True, float: 0.25, str: "words", tuple: (0.5, 0.75)}
    for name, usual in asdict(Outlook()).items():
        outlook = Outlook(**{name: others[type(usual)]})
        assert read_outlook(to_outlook(outlook)) == outlook
