"""Who can reach the graph. Whatever might talk beyond loopback runs in a network namespace."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from plant import AREPO, PATIENCE, WORKCELL, running
from two_machines import CELL_ADDRESS, OTHER_ADDRESS, sourced_terminal, two_machines

from arepo_cli.main import main
from arepo_core.storage.user_files import shipped
from arepo_ros.network import local_network, notice

# A stock ROS program that presses stop as soon as it can, and says so.
VISITOR = """
import rclpy
from std_srvs.srv import Trigger
rclpy.init()
node = rclpy.create_node("visitor")
stop = node.create_client(Trigger, "/arepo/stop")
while True:
    stop.wait_for_service()
    reply = stop.call_async(Trigger.Request())
    rclpy.spin_until_future_complete(node, reply, timeout_sec=1)
    if reply.done():
        break
"""
SOCKETS = """
import json, psutil
print(json.dumps([[held.pid, held.laddr.ip] for held in psutil.net_connections()]))
"""
PROFILE = """<profiles xmlns="http://www.eprosima.com">
<transport_descriptors><transport_descriptor>
<transport_id>own</transport_id><type>{kind}</type>
</transport_descriptor></transport_descriptors>
<participant profile_name="own" is_default_profile="true"><rtps>
<userTransports><transport_id>own</transport_id></userTransports>
<useBuiltinTransports>{builtin}</useBuiltinTransports>
</rtps></participant></profiles>"""
CONTROLLER = [sys.executable, "-m", "arepo_ros", "nozzle_controller", "--ros-args"]
CONTROLLER += ["-r", "__ns:=/arepo", "-p", "workcell:=cell.yaml"]


@pytest.fixture(autouse=True)
def in_a_folder_with_a_workcell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cell.yaml").write_text(WORKCELL)


def visitor(machine, **settings):
    return running([*machine, sys.executable, "-c", VISITOR], env=sourced_terminal(**settings))


def addresses(machine, processes):
    """Of the sockets that each of these processes has open."""
    sockets = json.loads(subprocess.check_output([*machine, sys.executable, "-c", SOCKETS]))
    return [{ip for pid, ip in sockets if pid == process.pid} for process in processes]


def profiles(name, kind, builtin="false"):
    Path(name).write_text(PROFILE.format(kind=kind, builtin=builtin))
    return dict.fromkeys(("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE"), name)


def test_from_a_sourced_terminal_this_machine_reaches_the_graph_and_no_other_does():
    command = [*AREPO, "run", "--workcell", "cell.yaml", "--method", "planner"]
    with two_machines() as (cell, other), ExitStack() as stack:
        intruder = stack.enter_context(visitor(other, ROS_STATIC_PEERS=CELL_ADDRESS))
        graph = stack.enter_context(running([*cell, *command], env=sourced_terminal()))
        for reach in "SUBNET", "LOCALHOST":
            with visitor(cell, ROS_AUTOMATIC_DISCOVERY_RANGE=reach) as neighbour:
                assert neighbour.wait(PATIENCE) == 0
        deadline = time.monotonic() + PATIENCE
        while not all(held := addresses(cell, graph.children())):
            assert time.monotonic() < deadline
        assert len(held) >= 5
        assert set().union(*held) == {"127.0.0.1"}
        assert intruder.poll() is None


def test_no_setting_of_ros_opens_a_node_that_is_started_alone():
    settings = profiles("DEFAULT_FASTDDS_PROFILES.xml", "UDPv4")
    profiles("DEFAULT_FASTRTPS_PROFILES.xml", "UDPv4")
    settings |= dict.fromkeys(("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"), OTHER_ADDRESS)
    settings |= {"ROS2_EASY_MODE": OTHER_ADDRESS, "ROS_SUPER_CLIENT": "TRUE"}
    settings |= {"FASTDDS_BUILTIN_TRANSPORTS": "LARGE_DATA", "ROS_LOCALHOST_ONLY": "1"}
    options = {"env": sourced_terminal(**settings), "stderr": subprocess.PIPE, "text": True}
    with two_machines() as (cell, _), running([*cell, *CONTROLLER], **options) as node:
        with visitor(cell) as neighbour:
            assert neighbour.wait(PATIENCE) == 0
        assert addresses(cell, [node]) == [{"127.0.0.1"}]
        assert "ROS_STATIC_PEERS" in node.stderr.readline()


def test_our_setting_lets_another_machine_in_and_is_said_aloud():
    options = {"env": sourced_terminal(AREPO_NETWORK="open"), "stderr": subprocess.PIPE}
    with two_machines() as (cell, other), running([*cell, *CONTROLLER], **options) as node:
        with visitor(other) as remote:
            assert remote.wait(PATIENCE) == 0
        assert b"AREPO_NETWORK=open: any machine" in node.stderr.readline()


def test_a_node_refuses_to_run_if_fast_dds_has_not_taken_the_profile():
    settings = profiles("own.xml", "SHM")
    Path("own.xml").write_text(Path("own.xml").read_text().replace("<rtps>", "<rtps><misspelt/>"))
    options = {"env": sourced_terminal(**settings), "capture_output": True, "text": True}
    with two_machines() as (cell, _):
        node = subprocess.run([*cell, *CONTROLLER], timeout=PATIENCE, **options)
    assert node.returncode == 2
    assert "other machines could reach" in node.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("kind", "builtin", "kept"),
    [("SHM", "false", True), ("SHM", "true", False), ("UDPv4", "false", False), ("<", "", False)],
)
def test_a_profile_is_kept_only_if_it_uses_shared_memory_alone(monkeypatch, kind, builtin, kept):
    for name, value in profiles("own.xml", kind, builtin).items():
        monkeypatch.setenv(name, value)
    expected = "own.xml" if kept else str(shipped("config/fastdds_loopback.xml"))
    assert local_network()["FASTDDS_DEFAULT_PROFILES_FILE"] == expected
    assert ("PROFILES_FILE" in notice()) != kept


@pytest.mark.parametrize("command", ["run", "doctor"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AREPO_NETWORK", "0"),
        ("RMW_IMPLEMENTATION", "rmw_cyclonedds_cpp"),
        ("RMW_IMPLEMENTATION", "rmw_zenoh_cpp"),
    ],
)
def test_a_setting_that_cannot_be_kept_to_gets_one_line(monkeypatch, capsys, command, name, value):
    monkeypatch.setenv(name, value)
    assert main([command, "--workcell", "cell.yaml"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line and value in line
