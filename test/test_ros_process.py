"""What a node's process and its executor must do, whichever node it is."""

import signal
import time

import pytest
from domains import own_ros
from std_msgs.msg import Bool

from arepo_core.files import shipped
from arepo_ros.graph import Graph, NodeSpec
from arepo_ros.launcher import Launcher
from arepo_ros.node import CellNode
from arepo_ros.process import StopRequest
from arepo_ros.topics import Topic

PANEL = shipped("config/panel.yaml")


def test_a_countdown_that_is_reset_when_already_due_waits_a_whole_period():
    experimental = pytest.importorskip("rclpy.experimental")
    with own_ros(workcell=PANEL):
        node, executor = CellNode("counter"), experimental.EventsExecutor()
        period, topic, resets, calls = 0.05, Topic("reset", Bool), [], []
        timer = node.countdown(period, lambda: calls.append(time.monotonic()))
        node.listen(topic, lambda _: (resets.append(time.monotonic()), timer.reset()))
        reset_out = node.advertise(topic)
        executor.add_node(node)
        deadline = time.monotonic() + 30
        while not calls and time.monotonic() < deadline:
            executor.spin_once(0.01)
        time.sleep(2 * period)
        reset_out.publish(Bool())
        while not (resets and calls[-1] > resets[0]) and time.monotonic() < deadline:
            executor.spin_once(0.01)
        node.destroy_node()
    assert calls[-1] - resets[0] > 0.9 * period


def test_a_node_that_is_stopped_as_it_starts_need_not_be_killed():
    graph = Graph("/arepo_sim", (NodeSpec("watchdog", "watchdog", {"workcell": str(PANEL)}),))
    with StopRequest(), Launcher(graph) as launcher:
        launcher.tend()
        (process,) = launcher._running.values()
    assert process.exitcode in (0, -signal.SIGTERM)
