"""The graph as data, the launch files, and the command's refusals."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from plant import WORKCELL

from arepo_cli.main import main
from arepo_core.policy.model import Model
from arepo_core.storage.user_files import shipped
from arepo_ros.launching.graph import real_graph
from arepo_ros.launching.simulated_graphs import demo_graph, training_graph

ROOT = Path(__file__).resolve().parents[1]
PANEL = shipped("config/panel.yaml")


def test_the_real_graph_has_a_process_for_each_agent_and_no_simulator(tmp_path):
    agents = {f"agent_{index}" for index in range(Model.load().agents)}
    control = {"nozzle_controller", "watchdog", "estimator", "arbiter", "monitor"} | agents
    graph = real_graph(PANEL)
    assert graph.namespace == "/arepo"
    assert {node.name for node in graph.nodes} == control | {"perception"}
    (tmp_path / "cell.yaml").write_text(WORKCELL)
    assert {node.name for node in real_graph(tmp_path / "cell.yaml").nodes} == control


def test_simulated_graphs_keep_out_of_the_real_namespace(tmp_path):
    for graph in (demo_graph(PANEL), training_graph(PANEL, tmp_path)):
        assert graph.namespace.startswith("/arepo_sim")


def test_every_executable_has_a_module(tmp_path):
    nodes = demo_graph(PANEL).nodes + training_graph(PANEL, tmp_path).nodes
    installed = {path.stem for path in (ROOT / "arepo_ros/nodes").glob("[a-z]*.py")}  # by CMake
    assert {node.executable for node in nodes} <= installed


def test_sim_time_reaches_every_node_and_the_demo_keeps_its_clock_to_itself(tmp_path):
    path = tmp_path / "cell.yaml"
    path.write_text(WORKCELL + "arm: {use_sim_time: true}")
    assert all(node.parameters["use_sim_time"] for node in real_graph(path).nodes)
    assert not any(node.remaps for node in real_graph(path).nodes)
    timed = [node for node in demo_graph(path).nodes if node.parameters.get("use_sim_time")]
    assert {node.remaps["/clock"] for node in timed} == {"sim/clock"}


@pytest.mark.parametrize("name", ["bringup_real", "sim_train"])
def test_a_launch_file_starts_its_graph(name):
    pytest.importorskip("launch_ros", reason="ros2 launch is not installed")
    from launch import LaunchContext

    namespace = runpy.run_path(str(ROOT / f"launch/{name}.launch.py"))
    *arguments, start = namespace["generate_launch_description"]().entities
    context = LaunchContext()
    context.launch_configurations.update(workcell=str(PANEL), rviz="true")
    for argument in arguments:
        argument.execute(context)
    graph = namespace["build"](context.launch_configurations)
    started = [action.node_executable for action in start.execute(context)]
    assert started == [node.executable for node in graph.nodes] + ["rviz2"]


@pytest.mark.parametrize(
    ("command", "workcell", "word"),
    [
        ("run --workcell absent.yaml", "", "absent.yaml"),
        ("run --workcell cell.yaml", "surface: {width: 1}", "surface.height"),
        ("run --workcell cell.yaml", WORKCELL + "arm: {servo_node: my servo}", "arm.servo_node"),
        ("run --workcell cell.yaml", WORKCELL.replace("0.0008", "0.08"), "flow"),
        ("run --workcell cell.yaml --model absent", WORKCELL, "absent"),
        ("run --workcell cell.yaml --method guess", WORKCELL, "guess"),
        ("demo --substrate cell.yaml", WORKCELL, "scan"),
        ("demo --seed -1", "", "seed"),
        ("demo --speed 0", "", "speed"),
        ("demo --speed nan", "", "speed"),
        ("demo --out cell.yaml/report", "", "report"),
    ],
    ids=lambda value: value[:30].strip(),
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, command, workcell, word):
    monkeypatch.chdir(tmp_path)
    Path("cell.yaml").write_text(workcell)
    assert main(command.split()) == 2
    output = capsys.readouterr()
    (line,) = output.err.splitlines()
    assert word in line
    assert not output.out


def test_a_missing_dependency_gets_one_line(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "arepo_ros.launching.demo", raising=False)
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert main(["demo"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "rclpy" in line


def test_help_loads_nothing_heavy():
    script = "import sys, arepo_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).split()
    assert not {"numpy", "pydantic", "torch", "rclpy"} & set(loaded)
