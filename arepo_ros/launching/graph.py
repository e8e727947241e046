"""The graph as data. The launch files and the `arepo` command both start what this describes."""

import os
import sys
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from arepo_core.errors import check_seed
from arepo_core.methods import Method, method_named
from arepo_core.planning.raster import check_sprayable
from arepo_core.policy.model import choose
from arepo_core.storage.user_files import user_path
from arepo_core.workcell import Workcell
from arepo_ros.launching.process import PARENT_VARIABLE, REFUSED
from arepo_ros.network import REAL_NAMESPACE, SIM_NAMESPACE, local_network

MAX_RESTARTS = 3
RESTART_DELAY = 1.0  # s

THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


@dataclass(frozen=True)
class NodeSpec:
    name: str
    executable: str
    parameters: Mapping[str, str | int | bool]
    restart: bool = True  # if it dies; the job still waits for `start` after a fault
    essential: bool = True  # without it, the graph is of no use

    def comes_back(self, restarts: int) -> bool:
        return self.restart and restarts < MAX_RESTARTS

    def ends_the_graph(self, exit_code: int, restarts: int) -> bool:
        """Whether the graph cannot go on, now that this node has ended after so many restarts."""
        return exit_code == REFUSED or (self.essential and not self.comes_back(restarts))


@dataclass(frozen=True)
class Graph:
    namespace: str
    nodes: tuple[NodeSpec, ...]


def node_environment() -> dict[str, str]:
    """What the process that starts the nodes adds to its own environment for them."""
    one_thread = dict.fromkeys(THREAD_SETTINGS, "1")  # the processes are the parallelism
    return one_thread | local_network() | {PARENT_VARIABLE: str(os.getpid())}


def real_graph(
    workcell: Path, model: Path | None = None, method: str | None = None, dry_run: bool = False
) -> Graph:
    """Camera images or heightmaps and poses in, twists and the valve out.

    A dry run takes the nozzle along the job's path and never opens the valve.
    """
    cell = Workcell.load(workcell)
    chosen, _ = choose(cell, model, method)
    nodes = _control_nodes(workcell, chosen, model=_absolute(model))
    if cell.camera.input != "heightmap":
        nodes += (_node("perception", workcell),)
    if dry_run:
        nodes = _with(nodes, ("nozzle_controller", "estimator"), dry_run=True)
    if cell.arm.use_sim_time:
        nodes = _with(nodes, [node.name for node in nodes], use_sim_time=True)
    return Graph(REAL_NAMESPACE, nodes)


def demo_graph(
    workcell: Path,
    model: Path | None = None,
    seed: int = 0,
    substrate: Path | None = None,
    mishap: str = "",
) -> Graph:
    """The real graph, with a simulated cell that starts one job. No two share a namespace.

    A `mishap` acts on the heightmaps, so no images are rendered then.
    """
    cell = Workcell.load(workcell)
    nodes = real_graph(workcell, model).nodes
    if cell.arm.use_sim_time:  # the simulated cell keeps to the wall clock
        nodes = _with(nodes, [node.name for node in nodes], use_sim_time=False)
    check_seed(seed)
    if substrate:
        from arepo_sim.substrates import describe_scaling  # a real graph needs no simulator

        print(f"arepo: {describe_scaling(_absolute(substrate), cell)}", file=sys.stderr)
    rendered = cell.camera.input != "heightmap" and not mishap
    if mishap:
        from arepo_sim.mishap import Mishap

        Mishap.parse(mishap)
        nodes = tuple(node for node in nodes if node.name != "perception")
    scan = _absolute(substrate)
    sim = _node(
        "sim",
        workcell,
        seed=seed,
        substrate=scan,
        heightmaps=not rendered,
        autostart=True,
        mishap=mishap,
    )
    nodes += (replace(sim, restart=False),)  # its panel would be lost
    if rendered:
        nodes += (_node("sim_camera", workcell, seed=seed),)
    return Graph(f"{SIM_NAMESPACE}_{os.getpid()}", nodes)


def training_graph(
    workcell: Path, out: Path, method: str = "arepo", steps: int = 0, seed: int = 0
) -> Graph:
    """Trains into `out`, and sprays one simulated panel after another with its newest model."""
    cell = Workcell.load(workcell)
    check_sprayable(cell)
    check_seed(seed)
    model = _absolute(out)
    trainer = _node("trainer", workcell, out=model, method=method, steps=steps, seed=seed)
    sim = _node("sim", workcell, seed=seed, heightmaps=True, autostart=True, repeat=True)
    control = _control_nodes(workcell, method_named(method), model=model, reload=True)
    return Graph(SIM_NAMESPACE, (*control, sim, replace(trainer, restart=False, essential=False)))


def _control_nodes(
    workcell: Path, method: Method, **agent_settings: str | bool
) -> tuple[NodeSpec, ...]:
    agent_nodes = (
        replace(_node("agent", workcell, index=i, **agent_settings), name=f"agent_{i}")
        for i in range(method.agents)
    )
    return (
        _node("nozzle_controller", workcell),
        _node("watchdog", workcell),
        _node("estimator", workcell, method=method.name),
        _node("arbiter", workcell, method=method.name),
        *(replace(node, essential=False) for node in agent_nodes),
        replace(_node("monitor", workcell, agents=method.agents), essential=False),
    )


def _node(name: str, workcell: Path, **parameters: str | int | bool) -> NodeSpec:
    return NodeSpec(name, name, {"workcell": _absolute(workcell), **parameters})


def _with(
    nodes: tuple[NodeSpec, ...], names: Container[str], **parameters: bool
) -> tuple[NodeSpec, ...]:
    return tuple(
        replace(node, parameters={**node.parameters, **parameters}) if node.name in names else node
        for node in nodes
    )


def _absolute(path: Path | None) -> str:
    return str(user_path(path).resolve()) if path else ""
