"""The graph of sim_train.launch.py, with a choice of where the trainer's experience comes from."""

from dataclasses import replace

from arepo_core.errors import InputError
from arepo_ros.launching.graph import Graph, NodeSpec

SOURCES = ("internal", "topics")
SIMULATORS = ("builtin", "external")
MAX_JOBS = 4096  # per agent


def with_source(graph: Graph, source: str, simulator: str = "builtin", jobs: int = 0) -> Graph:
    """`graph` is a `training_graph`. `jobs` is per agent; 0 leaves it to the trainer."""
    for name, value, choices in (("source", source, SOURCES), ("simulator", simulator, SIMULATORS)):
        if value not in choices:
            raise InputError(f"{name} must be {' or '.join(choices)}, not {value!r}")
    if simulator == "external" and source != "topics":
        raise InputError("an external simulator is reached over topics: add source:=topics")
    if not 0 <= jobs <= MAX_JOBS:
        raise InputError(f"jobs must be from 0 to {MAX_JOBS}, not {jobs}")
    (trainer,) = (node for node in graph.nodes if node.name == "trainer")
    settings = {**trainer.parameters, "topics": source == "topics", "jobs": jobs}
    nodes = [node for node in graph.nodes if node is not trainer]
    nodes.append(replace(trainer, parameters=settings))
    if source == "topics" and simulator == "builtin":
        shared = {name: settings[name] for name in ("workcell", "method")}
        # Restarted, it would have lost its jobs.
        nodes.append(NodeSpec("training_sim", "training_sim", shared, restart=False))
    return replace(graph, nodes=tuple(nodes))
