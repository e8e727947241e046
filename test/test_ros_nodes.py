"""Single nodes, each as a process of its own."""

import array
import os
import sys

import numpy as np
import pytest
from bag_making import write_workcell
from plant import WORKCELL, Peer, ros, running
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from arepo_core.storage.user_files import shipped
from arepo_ros.launching.graph import real_graph
from arepo_ros.launching.launcher import command_line
from arepo_ros.launching.process import node_environment


def test_perception_takes_best_effort_millimetres_and_a_latched_calibration(tmp_path):
    graph = real_graph(write_workcell(tmp_path, WORKCELL.replace("heightmap", "depth")))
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
