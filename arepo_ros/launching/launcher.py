"""Runs a graph for the `arepo` command, which cannot count on `ros2 launch` being installed."""

import os
import signal
import subprocess
import sys
import time
from typing import Self

from arepo_ros.launching.graph import RESTART_DELAY, Graph, NodeSpec, RestartRules
from arepo_ros.launching.process import POLL_INTERVAL, StopRequest, node_environment, ros_arguments
from arepo_ros.network import announce

EXIT_TIMEOUT = 5.0  # s for the nodes to end by themselves
STANDARD_ERROR = 2


def command_line(graph: Graph, node: NodeSpec, log_level: str) -> list[str]:
    # -P: a file in the user's folder must not stand in for one of our imports.
    python = [sys.executable, "-P", "-m", "arepo_ros", node.executable]
    return python + ros_arguments(
        node.name, graph.namespace, node.parameters, node.remaps, log_level
    )


class Launcher:
    """A context in which a graph runs, each node as a child process. Call `tend` often."""

    def __init__(self, graph: Graph, log_level: str = "info") -> None:
        self.graph = graph
        self._log_level, self._rules = log_level, RestartRules()
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._due = {node.name: 0.0 for node in graph.nodes}  # s, on the steady clock

    def __enter__(self) -> Self:
        return self

    def tend(self) -> None:
        """Start what is due, and restart what has ended. Raises if the graph cannot go on."""
        for node in self.graph.nodes:
            if node.name in self._due and time.monotonic() >= self._due[node.name]:
                del self._due[node.name]
                self._running[node.name] = subprocess.Popen(
                    command_line(self.graph, node, self._log_level),
                    env=os.environ | node_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=STANDARD_ERROR,  # standard output is for results alone
                    process_group=0,  # Ctrl-C would find a node that is still loading unprepared
                )
            elif (process := self._running.get(node.name)) and process.poll() is not None:
                del self._running[node.name]
                if self._rules.restarts(node, process.returncode):
                    self._due[node.name] = time.monotonic() + RESTART_DELAY

    def __exit__(self, *_exception: object) -> None:
        for process in self._running.values():
            process.terminate()
            process.send_signal(signal.SIGCONT)  # a suspended node cannot hear the first
        deadline = time.monotonic() + EXIT_TIMEOUT
        for process in self._running.values():
            try:
                process.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def run_until_stopped(graph: Graph) -> None:
    """Run the graph until a signal asks this process to stop."""
    announce()
    with StopRequest() as stop, Launcher(graph) as launcher:
        while not stop:
            launcher.tend()
            time.sleep(POLL_INTERVAL)
