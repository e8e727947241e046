"""What follows when a node ends: the rules, and both launchers obeying them with real processes."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from plant import PATIENCE, alive, nodes_of, running

from arepo_core.errors import InputError
from arepo_core.storage.user_files import shipped
from arepo_ros.launching.graph import MAX_RESTARTS, RESTART_DELAY, Graph, NodeSpec, RestartRules
from arepo_ros.launching.launcher import Launcher
from arepo_ros.launching.process import REFUSED, StopRequest
from arepo_ros.launching.simulated_graphs import demo_graph, training_graph

PANEL = shipped("config/panel.yaml")
LAUNCHERS = {
    "arepo run": """
from arepo_ros.launching.launcher import run_until_stopped
run_until_stopped(graph)
""",
    "ros2 launch": """
from launch import LaunchService
from arepo_ros.launching.launch_actions import describe
service = LaunchService()
service.include_launch_description(describe(lambda _: graph))
raise SystemExit(service.run())
""",
}


def watchdog(name, workcell=PANEL, **rules):
    """The node that starts quickest."""
    return NodeSpec(name, "watchdog", {"workcell": str(workcell)}, **rules)


@pytest.fixture(params=LAUNCHERS)
def launch(request):
    if request.param == "ros2 launch":
        pytest.importorskip("launch_ros", reason="ros2 launch is not installed")

    def start(*nodes):
        script = "from arepo_ros.launching.graph import Graph, NodeSpec\n"
        script += f"graph = {Graph('/arepo_sim', nodes)!r}{LAUNCHERS[request.param]}"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        return running([sys.executable, "-c", script], env=environment, **options)

    return start


def started(launcher, name, after=None):
    """The process that `ps` shows under the node's name, once it is another than `after`."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(KeyError, psutil.NoSuchProcess):
            if (process := nodes_of(launcher)[name]) != after:
                return process
        time.sleep(0.02)
    raise AssertionError(f"{name} was not started")


def kill_for_good(launcher, name):
    process = started(launcher, name)
    for _ in range(MAX_RESTARTS):
        killed_at = time.monotonic()
        process.kill()
        process = started(launcher, name, after=process)
        assert time.monotonic() - killed_at >= RESTART_DELAY
    process.kill()


def test_a_graph_outlives_a_spare_node_but_not_an_essential_one(launch):
    nodes = watchdog("spare", essential=False), watchdog("vital"), watchdog("bystander")
    with launch(*nodes) as launcher:
        bystander = started(launcher, "bystander")
        kill_for_good(launcher, "spare")
        kill_for_good(launcher, "vital")
        said, _ = launcher.communicate(timeout=PATIENCE)
    assert launcher.returncode == 1
    assert not alive(bystander)
    assert said.count("; restarting it") == 2 * MAX_RESTARTS
    assert said.count("spare has ended (Killed); going on without it") == 1
    assert "vital has ended (Killed)\n" in said


def test_an_essential_node_that_must_not_restart_ends_the_graph_at_once(launch):
    with launch(watchdog("once", restart=False), watchdog("bystander")) as launcher:
        started(launcher, "once").kill()
        said, _ = launcher.communicate(timeout=PATIENCE)
    assert launcher.returncode == 1
    assert "once has ended (Killed)" in said and "restarting" not in said


def test_a_refusal_ends_the_graph_even_from_a_spare_node(launch):
    with launch(watchdog("spare", "absent.yaml", essential=False), watchdog("vital")) as launcher:
        said, _ = launcher.communicate(timeout=PATIENCE)
    assert launcher.returncode
    assert said.count("cannot read workcell absent.yaml") == 1
    assert "spare cannot run" in said


def test_which_nodes_are_spare_and_which_cannot_restart(tmp_path):
    demo, training = demo_graph(PANEL), training_graph(PANEL, tmp_path, source="topics")
    spare = {node.executable for node in demo.nodes + training.nodes if not node.essential}
    assert spare == {"agent", "monitor", "trainer"}
    assert {node.name for node in demo.nodes if not node.restart} == {"sim"}
    assert {node.name for node in training.nodes if not node.restart} == {"trainer", "training_sim"}


def test_a_node_may_finish_its_work_without_a_word_but_not_refuse_it(capsys):
    trainer = watchdog("trainer", restart=False, essential=False)
    assert not RestartRules().restarts(trainer, 0)
    assert not capsys.readouterr().err
    with pytest.raises(InputError, match="trainer cannot run"):
        RestartRules().restarts(trainer, REFUSED)


def test_a_node_that_is_stopped_as_it_starts_need_not_be_killed():
    with StopRequest(), Launcher(Graph("/arepo_sim", (watchdog("watchdog"),))) as launcher:
        launcher.tend()
        (process,) = launcher._running.values()
    assert process.returncode in (0, -signal.SIGTERM)
