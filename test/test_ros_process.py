"""What a node's process must do, whichever node it is."""

import signal

from arepo_core.storage.user_files import shipped
from arepo_ros.launching.graph import Graph, NodeSpec
from arepo_ros.launching.launcher import Launcher
from arepo_ros.launching.process import StopRequest

PANEL = shipped("config/panel.yaml")


def test_a_node_that_is_stopped_as_it_starts_need_not_be_killed():
    graph = Graph("/arepo_sim", (NodeSpec("watchdog", "watchdog", {"workcell": str(PANEL)}),))
    with StopRequest(), Launcher(graph) as launcher:
        launcher.tend()
        (process,) = launcher._running.values()
    assert process.exitcode in (0, -signal.SIGTERM)
