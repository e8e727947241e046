"""Starts a graph's processes where `ros2 launch` is not installed."""

import json
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self

from setproctitle import setproctitle

from arepo_core.errors import InputError
from arepo_ros.launching.graph import RESTART_DELAY, Graph, NodeSpec, node_environment
from arepo_ros.launching.process import POLL_INTERVAL, REFUSED, STOP_SIGNALS, StopRequest, run_node
from arepo_ros.network import announce

EXIT_TIMEOUT = 5.0  # s for the nodes to end by themselves


def command_line(graph: Graph, node: NodeSpec, log_level: str) -> list[str]:
    # -P: a file in the user's folder must not stand in for one of our imports.
    command = [sys.executable, "-P", "-m", "arepo_ros", node.executable, "--ros-args"]
    command += ["-r", f"__node:={node.name}", "-r", f"__ns:={graph.namespace}"]
    for name, value in node.parameters.items():
        # ROS reads the value as YAML; quoted, text stays text.
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return [*command, "--log-level", log_level]


def _start(command: list[str]) -> BaseProcess:
    arguments = command, node_environment(), _fit_to_be_a_node()
    process = multiprocessing.get_context("fork").Process(target=_become, args=arguments)
    # Until `_become` has dropped our handlers, they would swallow a signal meant for the node.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return process


def _fit_to_be_a_node() -> bool:
    """Whether a fork of this process can do without exec, and so half a second of imports.

    Other threads make that unsafe. OpenBLAS ends its own at a fork, but starts them again later.
    """
    alone = len(list(Path("/proc/self/task").iterdir())) == 1
    return alone and os.environ.get("OPENBLAS_NUM_THREADS") == "1"


def _become(command: list[str], environment: dict[str, str], in_place: bool) -> None:
    os.setpgid(0, 0)  # Ctrl-C would find a node that is still loading unprepared
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # standard output is for results alone
    os.environ.update(environment)
    if not in_place:
        os.execv(command[0], command)
    sys.argv = command[command.index("arepo_ros") :]
    setproctitle(" ".join(["python", *command[1:]]))
    sys.exit(run_node(sys.argv[1]))


class Launcher:
    """A context in which the graph runs. Call `tend` often."""

    def __init__(self, graph: Graph, log_level: str = "info") -> None:
        self.graph = graph
        self._log_level = log_level
        self._running: dict[str, BaseProcess] = {}
        self._due: dict[str, float] = {node.name: 0.0 for node in graph.nodes}
        self._restarts: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def tend(self) -> None:
        """Start what is due, and restart what has died. Raises if the graph cannot go on."""
        for node in self.graph.nodes:
            if node.name in self._due and time.monotonic() >= self._due[node.name]:
                del self._due[node.name]
                self._running[node.name] = _start(command_line(self.graph, node, self._log_level))
            elif (process := self._running.get(node.name)) and process.exitcode is not None:
                del self._running[node.name]
                self._mourn(node, process.exitcode)

    def _mourn(self, node: NodeSpec, code: int) -> None:
        if code == 0 and not node.restart and not node.essential:
            return  # its work is done
        if code == REFUSED:
            raise InputError(f"{node.name} cannot run, for the reason above")
        cause = f"exit code {code}" if code >= 0 else signal.strsignal(-code)
        news = f"{node.name} has ended ({cause})"
        if node.ends_the_graph(code, self._restarts[node.name]):
            raise ChildProcessError(news)
        if node.comes_back(self._restarts[node.name]):
            self._restarts[node.name] += 1
            self._due[node.name] = time.monotonic() + RESTART_DELAY
            print(f"arepo: {news}; restarting it", file=sys.stderr)
        else:
            print(f"arepo: {news}; going on without it", file=sys.stderr)

    def __exit__(self, *_exception: object) -> None:
        def living() -> list[BaseProcess]:
            return [process for process in self._running.values() if process.is_alive()]

        for process in living():
            process.terminate()
            assert process.pid is not None
            os.kill(process.pid, signal.SIGCONT)  # a suspended node cannot hear the first
        deadline = time.monotonic() + EXIT_TIMEOUT
        while living() and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
        for process in living():
            process.kill()
            process.join()


def run_until_stopped(graph: Graph) -> None:
    """Run the graph until a signal asks this process to stop."""
    announce()
    import_module("arepo_ros.conversions.messages")  # once, for all the forks
    with StopRequest() as stop, Launcher(graph) as launcher:
        while not stop:
            launcher.tend()
            time.sleep(POLL_INTERVAL)
