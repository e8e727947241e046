"""Recording someone else's cell through the real graph, and playing that back."""

import resource
import runpy
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from arepo.msg import Status, SurfaceEstimate
from bag_making import messages_of, refusal, replay, write_bag, write_workcell
from mcap.reader import SeekingReader
from painting import Painting
from plant import AREPO, WORKCELL, Peer, Plant, node_process, ros, running
from sensor_msgs.msg import Image
from std_msgs.msg import Bool

from arepo_core import Workcell
from arepo_ros.bags.graphs import replay_graph, with_recorder
from arepo_ros.bags.reader import Bag
from arepo_ros.bags.simulated import write_simulated_bag
from arepo_ros.launching.graph import real_graph
from arepo_ros.launching.launcher import Launcher, command_line

ROOT = Path(__file__).resolve().parents[1]


def count_of(bag, topic):
    """So far. The recorder may be in the middle of a write."""
    if not (bag / "metadata.yaml").exists():
        return 0
    with closing(Bag(bag)) as opened:
        return sum(1 for _ in opened.entries({f"/recorded/arepo/{topic}"}))


def test_a_job_is_recorded_and_outlives_a_full_disk_and_a_killed_recorder(capsys, tmp_path):
    cell, bag = write_workcell(tmp_path), tmp_path / "bag"
    command = [*AREPO, "run", "--workcell", str(cell), "--record", str(bag)]
    with ros(), running(command) as launcher:
        plant, statuses = Plant(), []
        plant.create_subscription(Status, "status", statuses.append, 100)

        def spray_until(condition):
            """A loaded machine may cause a fault, after which an operator carries on."""
            plant.wait_for(lambda: plant.wait(0.3) or plant.spray() or condition())

        plant.wait_for(lambda: plant.wait(0.3) or count_of(bag, "heightmap") > 0)
        plant.wait_for(lambda: plant.wait(0.3) or count_of(bag, "intake") > 0)
        spray_until(lambda: statuses[-1].progress > 0.15)
        recorder = node_process(launcher, "recorder")
        size = (bag / "job_0.mcap").stat().st_size
        recorder.rlimit(psutil.RLIMIT_FSIZE, (size + 1000, resource.RLIM_INFINITY))
        spray_until(lambda: statuses[-1].progress > 0.25)
        assert recorder.status() != psutil.STATUS_ZOMBIE
        recorder.kill()

        with Bag(bag / "job_0.mcap") as cut:
            heard = {topic.removeprefix("/recorded/arepo/") for topic in cut.topics}
        assert heard >= {"recording", "heightmap", "nozzle/pose", "agent_2/proposal", "decision"}
        result = replay(capsys, bag / "job_0.mcap")
        assert result["mean_thickness_mm"] > 2
        assert not result["other_model"]
        assert result["decisions"]["compared"] > 0
        assert result["exact_order"]
        # The camera is best effort, so a loaded machine may lose a frame. Replay must then say so.
        warned = any("may differ" in warning for warning in result["warnings"])
        assert warned or result["decisions"]["same"] == result["decisions"]["compared"]

        before = count_of(bag, "nozzle/pose")
        plant.wait_for(lambda: plant.wait(0.3) or count_of(bag, "nozzle/pose") > before)
        assert launcher.poll() is None
    assert len(list(bag.glob("*.mcap"))) > 1
    assert len(messages_of(bag)) >= before  # other readers open it, so every file is whole
    assert "never overwrites" in refusal(capsys, *command[len(AREPO) :])


def test_a_kill_costs_a_second_at_most_and_the_next_recorder_indexes_the_file(tmp_path):
    bag, sent = tmp_path / "bag", []
    graph = with_recorder(real_graph(write_workcell(tmp_path)), bag)
    command = command_line(graph, graph.nodes[0], "error")
    with ros():
        peer = Peer(graph.namespace)
        publisher = peer.create_publisher(Bool, "nozzle/valve", 500)

        def send():
            publisher.publish(Bool())
            sent.append(time.time())

        peer.create_timer(0.02, send)
        with running(command) as recorder:
            peer.wait_for(lambda: peer.wait(0.3) or count_of(bag, "nozzle/valve") > 50)
            peer.wait(1.1)
            recorder.kill()
            killed_at = time.time()
        with Bag(bag) as opened:
            kept = [1e-9 * it.sent for it in opened.entries({"/recorded/arepo/nozzle/valve"})]
            assert opened.warnings == []
        assert len(kept) >= sum(kept[0] < at < killed_at - 1.0 for at in sent)

        with running(command):
            peer.wait_for(lambda: peer.wait(0.3) or count_of(bag, "nozzle/valve") > len(kept))
    counts = []
    for name in ("job_0.mcap", "job_1.mcap"):
        with (bag / name).open("rb") as file:
            reader = SeekingReader(file, validate_crcs=True)
            assert reader.get_summary().chunk_indexes
            counts.append(len(list(reader.iter_messages("/recorded/arepo/nozzle/valve"))))
    assert counts[0] == len(kept)
    assert counts[1] > 0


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
