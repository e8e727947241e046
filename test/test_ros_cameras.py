"""Perception against mock drivers, and the camera faults that users of other software met."""

import numpy as np
import pytest
from arepo.msg import Truth
from camera_drivers import (
    ATTITUDE,
    BEST_EFFORT,
    OAK,
    POSITION,
    REALSENSE,
    ZED,
    mounting,
    transform,
    true_heights,
)
from domains import own_ros
from plant import Peer
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from arepo_core import Controller, InputError, Workcell
from arepo_core.geometry.frames import FrameTree
from arepo_ros.connections.camera_feed import CameraFeed
from arepo_ros.connections.transforms import add_transforms
from arepo_ros.conversions import images
from arepo_ros.conversions.messages import to_floats, to_header
from arepo_ros.nodes import perception, sim_camera


def check(heights, cell, lift=0.0):
    assert np.isfinite(heights).mean() > 0.9
    assert np.nanmean(np.abs(heights - true_heights(cell) - lift)) < 0.0007


def connect(folder, driver, camera_input, placed=True, **camera):
    cell = Workcell.load(driver.workcell(folder, camera_input)).changed(camera=camera)
    feed = CameraFeed(cell, FrameTree())
    if placed:
        add_transforms(feed.frames, TFMessage(transforms=mounting(driver.frame)), static=True)
    for side, stream in enumerate(streams(feed)):
        feed.add_info(side, driver.info(stream))
    return feed


def streams(feed):
    return ["depth"] if feed.cell.camera.input == "depth" else ["left", "right"]


def shoot(feed, driver, time=1.0, picture=None):
    for side, stream in enumerate(streams(feed)):
        heights = feed.add_image(side, driver.image(stream, time, picture), time)
    return heights


@pytest.mark.parametrize(
    ("driver", "camera_input"),
    [
        (REALSENSE, "depth"),
        (REALSENSE.but(qos=BEST_EFFORT, compressed=True), "stereo"),
        (ZED.but(compressed=True), "depth"),
        (ZED, "stereo"),
        (OAK, "depth"),
        (OAK, "stereo"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_node_maps_a_wall_with_the_manuals_settings(tmp_path, driver, camera_input):
    workcell = driver.workcell(tmp_path, camera_input)
    with own_ros("__ns:=/arepo", workcell=workcell):
        peer, heard = Peer("/arepo"), []
        driver.start(peer, camera_input)
        peer.create_subscription(Image, "heightmap", heard.append, 1)
        node = perception.PerceptionNode()
        peer.spinner.add_node(node)
        peer.wait_for(lambda: heard)
    check(images.read_heightmap(heard[0], node.cell), node.cell)


@pytest.mark.parametrize("encoding", ["16UC1", "mono16", "32FC1"])
@pytest.mark.parametrize("form", [{"big_endian": True, "padding": 3}, {"compressed": True}])
def test_every_form_of_depth_gives_the_same_metres(encoding, form):
    depth = ZED.picture("depth")
    depth[:9] = np.nan
    read = images.read_depth(ZED.but(depth_encoding=encoding, **form).image("depth", 1, depth))
    np.testing.assert_allclose(read, depth, atol=0.00051)


@pytest.mark.parametrize(
    ("read", "form", "words"),
    [
        (images.read_depth, "16UC1; compressedDepth rvl", "format to png"),
        (images.read_depth, "16UC1; jpeg compressed mono8", "use compressedDepth"),
        (images.read_depth, "32FC1; compressedDepth png", "do not decode"),
        (images.read_grey, "bayer_rggb8; jpeg compressed", "bayer"),
    ],
)
def test_a_compression_that_cannot_serve_is_refused_by_name(read, form, words):
    jpeg = REALSENSE.but(compressed=True).image("left", 1).data
    with pytest.raises(InputError, match=words):
        read(CompressedImage(format=form, data=jpeg))
    with pytest.raises(InputError):
        read(CompressedImage(format=form))


@pytest.mark.parametrize(
    ("driver", "words"),
    [(REALSENSE.but(tx=(0, 1)), "negative baseline.*wrong sign"), (OAK, "baseline to 0.075")],
    ids=["positive Tx", "Tx on the left"],
)
def test_an_impossible_calibration_is_named(tmp_path, driver, words):
    with pytest.raises(InputError, match=words):
        shoot(connect(tmp_path, driver, "stereo", baseline=None), driver)


def test_dropped_frames_never_cross_pair(tmp_path):
    feed, mapped = connect(tmp_path, OAK, "stereo"), []
    pictures = [OAK.picture(stream) for stream in streams(feed)]
    for frame, sides in enumerate([(0,), (1,), (1, 0), (0,), (0, 1), (1,), (1,), (0, 1)], 1):
        for side in sides:
            # Each frame has its own look, so a crossed pair would match nowhere.
            picture = pictures[side] if frame % 2 else 255 - pictures[side]
            image = OAK.image(streams(feed)[side], frame / 60 + side * 4e-5, picture)
            if (heights := feed.add_image(side, image, 1.0)) is not None:
                check(heights, feed.cell)
                mapped.append(frame)
    assert mapped == [3, 5, 8]


def test_stamps_that_cannot_pair_are_named(tmp_path):
    feed = connect(tmp_path, OAK, "stereo")
    with pytest.raises(InputError, match="need stamps"):
        shoot(feed, OAK, 0.0)
    shoot(feed, OAK, 1.0)
    with pytest.raises(InputError, match="one stamp"):
        shoot(feed, OAK, 1.0)
    blank = np.zeros_like(OAK.picture("left"))
    with pytest.raises(InputError, match="equal stamps"):
        for frame in range(20):
            feed.add_image(frame % 2, OAK.image("left", 2 + frame / 60, blank), 2.0)


@pytest.mark.parametrize(("border", "state"), [(0.03, "tracking"), (5.0, "no border")])
def test_drift_of_four_millimetres_is_corrected_or_flagged(tmp_path, border, state):
    feed, depth = connect(tmp_path, REALSENSE, "depth", border=border), REALSENSE.picture("depth")
    for frame in range(1, 25):
        drifted = depth - 0.004 * np.clip((frame - 10) / 6, 0, 1)
        heights = shoot(feed, REALSENSE, frame / 2, drifted)
    status = feed.perception.drift.status
    assert (status.state, status.level > 0) == (state, state != "tracking")
    check(heights, feed.cell, lift=0.0 if state == "tracking" else 0.004)


def test_the_arm_and_a_blackout_leave_no_trace_in_the_estimate(tmp_path):
    feed, clear = connect(tmp_path, ZED, "depth"), ZED.picture("depth")
    cell, controller = feed.cell, Controller(feed.cell, method="raster-paced")
    controller.reset(shoot(feed, ZED, 1.0), (0.0, 0.0))
    arm = clear.copy()
    arm[140:180], arm[:40, :200], arm[-40:] = 0.4, -np.inf, np.inf
    for frame, picture in enumerate([arm] * 3 + [np.nan * clear] * 3 + [clear] * 6):
        heights = shoot(feed, ZED, 2.0 + frame, picture)
        assert np.isnan(heights).any() == (picture is not clear)
        assert not (np.abs(heights - true_heights(cell)) > 0.002).any()
        command = controller.step(heights, (0.0, 0.0))
    far_from_the_nozzle = (command.estimate - true_heights(cell))[:, 10:]
    assert np.abs(far_from_the_nozzle).max() < 0.002


def test_placement_follows_tf_across_a_clock_that_jumps_back(tmp_path):
    feed = connect(tmp_path, REALSENSE, "depth", placed=False)
    with pytest.raises(InputError, match=r"no frame 'work_surface'.*camera\.position"):
        shoot(feed, REALSENSE)
    pipelines = []
    for time, lift in [(100.0, 0.0), (101.0, 1e-5), (3.0, 0.01)]:
        pose = transform(
            "work_surface", REALSENSE.frame, np.add(POSITION, [0, 0, lift]), ATTITUDE, time
        )
        add_transforms(feed.frames, TFMessage(transforms=[pose]), static=False)
        check(shoot(feed, REALSENSE, time), feed.cell, lift)
        pipelines.append(feed.perception)
    assert pipelines[0] is pipelines[1]
    assert feed.moved_at == 3.0
    with pytest.raises(InputError, match=r"5\.0 s from"):
        shoot(feed, REALSENSE, 8.0)


@pytest.mark.parametrize("cause", ["TF has moved", "camera.max_drift"])
def test_the_node_says_when_its_camera_cannot_be_trusted(tmp_path, cause):
    workcell = REALSENSE.workcell(tmp_path, "depth")
    workcell.write_text(workcell.read_text() + "  max_drift: 0.002\n")
    with own_ros("__ns:=/arepo", workcell=workcell):
        peer, said, node = Peer("/arepo"), [], perception.PerceptionNode()
        peer.create_subscription(String, "camera/fault", lambda it: said.append(it.data), 10)
        peer.spinner.add_node(node)
        node.feed.add_info(0, REALSENSE.info("depth"))

        def show(lift, sinking):
            where = np.add(POSITION, [0, 0, lift])
            pose = transform("work_surface", REALSENSE.frame, where, ATTITUDE)
            add_transforms(node.feed.frames, TFMessage(transforms=[pose]), static=True)
            node.on_image(0, REALSENSE.image("depth", 1, REALSENSE.picture("depth") - sinking))

        for _ in range(10):
            show(0, 0)
        peer.wait_for(lambda: len(said) > 1)
        assert not any(said)
        peer.create_timer(0.1, lambda: show(0.01, 0) if "TF" in cause else show(0, 0.004))
        peer.wait_for(lambda: cause in said[-1])


def test_a_simulated_camera_places_itself_and_keeps_off_the_real_topics(tmp_path):
    with own_ros("__ns:=/arepo_sim", workcell=OAK.workcell(tmp_path, "stereo")):
        peer, heard, node = Peer("/arepo_sim"), [], perception.PerceptionNode()
        peer.create_subscription(Image, "heightmap", heard.append, 1)
        peer.spinner.add_node(node)
        peer.spinner.add_node(sim_camera.SimCameraNode())
        heights = to_floats(true_heights(node.cell))
        truth_out = peer.create_publisher(Truth, "sim/truth", 1)

        def expose():
            header = to_header(node.now())
            truth_out.publish(
                Truth(header=header, surface=heights, observed=heights, nozzle=[9, 9])
            )

        peer.create_timer(0.4, expose)
        peer.wait_for(lambda: heard)
        assert not [name for name, _ in peer.get_topic_names_and_types() if "oak" in name]
    check(images.read_heightmap(heard[0], node.cell), node.cell)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("left:", "lfet:", "camera.topics.lfet: unknown key"),
        ("/oak/left", "/oak-d/left", "camera.topics.left: expected a topic name"),
        ("/oak/left", "/oak/right", "named twice"),
        ("    depth:", "    depth_info:", "names no depth camera"),
    ],
)
def test_a_slip_in_the_topics_is_named(tmp_path, old, new, words):
    path = OAK.workcell(tmp_path, "depth")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        Workcell.load(path)
