"""The graphs with a simulated cell, and the perception node."""

import array
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from arepo.msg import Status
from PIL import Image as Picture
from plant import TARGET, WORKCELL, Peer, arepo, ros, running
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from visualization_msgs.msg import MarkerArray

from arepo_core.policy.model import Model
from arepo_core.storage.user_files import read_yaml, shipped
from arepo_ros import topics
from arepo_ros.conversions.viz import POINT
from arepo_ros.launching.graph import real_graph
from arepo_ros.launching.launcher import Launcher, command_line
from arepo_ros.launching.process import node_environment
from arepo_ros.launching.simulated_graphs import training_graph
from arepo_ros.network import SIM_NAMESPACE

SAND = Path(__file__).resolve().parents[2] / "shared/data/sand_kinect/DEM1.npz"


def write_workcell(folder, camera_input):
    path = folder / "cell.yaml"
    path.write_text(WORKCELL.replace("input: heightmap", f"input: {camera_input}"))
    return path


@pytest.mark.parametrize("camera", ["stereo", "depth"])
def test_the_demo_finishes_a_job_from_rendered_images(tmp_path, camera):
    cell = write_workcell(tmp_path, camera)
    cell.write_text(cell.read_text().replace("width: 0.96", "width: 0.64"))  # a shorter job
    arguments = ["--workcell", cell, "--out", tmp_path / "report"]
    if camera == "depth":
        if not SAND.exists():
            pytest.skip(f"the real sand scan {SAND} is absent")
        arguments += ["--substrate", SAND]
    result = arepo("demo", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    assert figures["mean_thickness_mm"] == pytest.approx(1e3 * TARGET, abs=2)
    assert figures["rrms_mm"] < 0.15 * 1e3 * TARGET
    assert f"{figures['rrms_mm']:.1f}" in Path(figures["report"]).read_text()
    with Picture.open(tmp_path / "report/job.gif") as animation:
        assert animation.n_frames > 20


def test_training_feeds_the_spraying_graph_and_every_rviz_display(tmp_path):
    rviz = read_yaml(shipped("config/arepo.rviz"), "rviz config")["Visualization Manager"]
    displays = {display["Topic"]["Value"]: display for display in rviz["Displays"]}
    assert displays.keys() == {topic.name for topic in topics.VIZ}
    workcell = write_workcell(tmp_path, "stereo")
    workcell.write_text(workcell.read_text() + "arm: {interface: moveit_servo}")
    graph = training_graph(workcell, tmp_path / "model", steps=1)
    agents = sum(node.executable == "agent" for node in graph.nodes)

    with ros(), Launcher(graph) as launcher:
        peer, heard = Peer(SIM_NAMESPACE), {"status": Status()}
        peer.create_timer(0.1, launcher.tend)
        peer.create_subscription(Status, "status", lambda m: heard.update(status=m), 1)
        for topic in topics.VIZ:
            display = displays[topic.name]
            assert display["Class"] == f"rviz_default_plugins/{topic.type.__name__}"
            assert display["Topic"]["Reliability Policy"] == "Reliable"
            assert display["Topic"]["Durability Policy"] == "Transient Local"
            qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            peer.create_subscription(
                topic.type, topic.name, lambda m, name=topic.name: heard.update({name: m}), qos
            )

        def tiles():
            points = np.frombuffer(heard.get("viz/uncertainty", PointCloud2()).data, POINT)
            return set(zip(points["x"] // (1.15 * 0.96), points["y"] // (1.3 * 0.64), strict=True))

        peer.wait_for(lambda: heard["status"].progress > 0.1, patience=180)
        peer.wait_for(lambda: heard.keys() > displays.keys() and heard["viz/occluded"].width)
        peer.wait_for(lambda: heard["viz/path"].poses and len(tiles()) == 2 + agents)
        # By node, because discovery may still list the mock drivers of an earlier test.
        names = [
            name
            for node in graph.nodes
            if node.essential
            for listing in (
                peer.get_publisher_names_and_types_by_node,
                peer.get_subscriber_names_and_types_by_node,
                peer.get_client_names_and_types_by_node,
            )
            for name, _ in listing(node.name, SIM_NAMESPACE)
        ]
        assert f"{SIM_NAMESPACE}/nozzle/cmd_vel" in names
        assert not [name for name in names if name.startswith(("/arepo/", "/servo_node/"))]

    assert Model.load(tmp_path / "model").agents == agents
    for name in displays:
        parts = heard[name].markers if isinstance(heard[name], MarkerArray) else [heard[name]]
        assert {part.header.frame_id for part in parts} == {rviz["Global Options"]["Fixed Frame"]}


def test_perception_takes_best_effort_millimetres_and_a_latched_calibration(tmp_path):
    graph = real_graph(write_workcell(tmp_path, "depth"))
    node = next(node for node in graph.nodes if node.name == "perception")
    depth = array.array("B", np.full((240, 320), 1390, "<u2").tobytes())
    image = Image(height=240, width=320, encoding="16UC1", step=640, data=depth)
    image.header.stamp.sec = 1234
    info = CameraInfo(height=240, width=320, p=[400.0, 0, 160, 0, 0, 400, 120, 0, 0, 0, 1, 0])

    with ros(), running(command_line(graph, node, "info"), env=os.environ | node_environment()):
        peer, heightmaps = Peer("/arepo"), []
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        peer.create_publisher(CameraInfo, "depth/camera_info", latched).publish(info)
        camera = peer.create_publisher(Image, "depth/image", qos_profile_sensor_data)
        peer.create_timer(0.1, lambda: camera.publish(image))
        peer.create_subscription(Image, "heightmap", heightmaps.append, 1)
        peer.wait_for(lambda: heightmaps)

    assert heightmaps[0].header.stamp.sec == 1234
    assert np.frombuffer(heightmaps[0].data, "<f4") == pytest.approx(
        np.full(16 * 24, 0.01), abs=1e-4
    )


@pytest.mark.parametrize(
    ("executable", "arguments", "word"),
    [
        ("nozzle_controller", [], "workcell"),
        ("sim", ["-r", "__ns:=/arepo", "-p", f"workcell:={shipped('config/panel.yaml')}"], "real"),
    ],
)
def test_a_node_refuses_bad_settings_in_one_line(tmp_path, executable, arguments, word):
    log = tmp_path / "log"
    command = [sys.executable, "-m", "arepo_ros", executable, "--ros-args", *arguments]
    with log.open("w") as file, running(command, stderr=file) as process:
        assert process.wait(60) == 2
    (line,) = log.read_text().splitlines()
    assert word in line
