"""Playing a bag to the live estimator, for rviz."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from arepo.msg import Status, SurfaceEstimate
from bag_making import write_bag, write_workcell
from painting import Painting
from plant import WORKCELL, Peer, ros, running
from sensor_msgs.msg import Image

from arepo_core import Workcell
from arepo_ros.bags.graphs import replay_graph
from arepo_ros.bags.simulated import write_simulated_bag
from arepo_ros.launching.launcher import Launcher

ROOT = Path(__file__).resolve().parents[1]


def test_a_played_bag_reaches_the_monitor_and_no_arm(tmp_path):
    servo = write_workcell(tmp_path, WORKCELL + "arm: {interface: moveit_servo}")
    write_simulated_bag(tmp_path / "bag", Workcell.load(servo), seconds=9)
    graph = replay_graph(tmp_path / "bag")
    assert "monitor" in {node.name for node in graph.nodes}
    with ros(), Launcher(graph) as launcher:
        peer, means = Peer(graph.namespace), [0.0]
        peer.create_timer(0.1, launcher.tend)
        peer.create_subscription(
            SurfaceEstimate, "surface", lambda it: means.append(sum(it.estimate) / 384), 1
        )
        peer.wait_for(lambda: means[-1] > 0.001)
        published = {
            (topic, *kinds)
            for name, namespace in peer.get_node_names_and_namespaces()
            if namespace == graph.namespace
            for topic, kinds in peer.get_publisher_names_and_types_by_node(name, namespace)
        }
    outside = {topic for topic, _ in published if not topic.startswith("/arepo_replay_")}
    assert outside <= {"/diagnostics", "/parameter_events", "/rosout"}
    assert not [kind for _, kind in published if "Twist" in kind or "Bool" in kind]


def test_a_job_that_was_stopped_and_carried_on_is_played_to_its_end(tmp_path):
    job = Painting("ready").spray(share=0.05).enter("paused").enter("approaching", 2).finish()
    graph = replay_graph(write_bag(tmp_path / "bag", job.messages), write_workcell(tmp_path))
    with ros(), Launcher(graph) as launcher:
        peer, states = Peer(graph.namespace), []
        peer.create_timer(0.1, launcher.tend)
        peer.create_subscription(Status, "status", lambda it: states.append(it.state), 100)
        peer.wait_for(lambda: "done" in states)
    assert "approaching" in states[states.index("paused") :]


def test_the_player_passes_on_the_inspection_and_its_verdict(tmp_path):
    job = Painting("ready").enter("inspecting", 0.3, arm_speed=0.5)
    job.enter("done", 0.3, verdict="rejected", reason="thin", cancelled=True)
    graph = replay_graph(write_bag(tmp_path / "bag", job.messages), write_workcell(tmp_path))
    with ros(), Launcher(replace(graph, nodes=graph.nodes[-1:])) as launcher:
        launcher.tend()
        peer, heard = Peer(graph.namespace), []
        peer.create_subscription(Status, "status", heard.append, 100)
        peer.wait_for(lambda: peer.count_publishers("status"))
        peer.create_subscription(Image, "heightmap", lambda _: None, 1)  # it waits for a listener
        peer.wait_for(lambda: heard and heard[-1].state == "done")
    assert ("inspecting", 0.5) in {(it.state, it.arm_speed) for it in heard}
    assert (heard[-1].verdict, heard[-1].reason, heard[-1].cancelled) == ("rejected", "thin", True)


def test_the_player_refuses_the_real_namespace(tmp_path):
    settings = ["-r", "__ns:=/arepo", "-p", f"workcell:={write_workcell(tmp_path)}"]
    with running([sys.executable, "-m", "arepo_ros", "player", "--ros-args", *settings]) as player:
        assert player.wait(60) == 2


def test_the_launch_files_record_and_replay(tmp_path):
    pytest.importorskip("launch_ros", reason="ros2 launch is not installed")
    from launch import LaunchContext

    def started(name, **values):
        launch_file = runpy.run_path(str(ROOT / f"launch/{name}.launch.py"))
        *arguments, start = launch_file["generate_launch_description"]().entities
        context = LaunchContext()
        context.launch_configurations.update({key: str(value) for key, value in values.items()})
        for argument in arguments:
            argument.execute(context)
        return {action.node_executable for action in start.execute(context)}

    cell = write_workcell(tmp_path)
    assert "recorder" in started("bringup_real", workcell=cell, record=tmp_path / "new")
    write_simulated_bag(tmp_path / "bag", Workcell.load(cell), seconds=1)
    players = {"player", "estimator", "agent", "arbiter", "monitor", "rviz2"}
    assert started("replay", bag=tmp_path / "bag", rviz="true") == players
