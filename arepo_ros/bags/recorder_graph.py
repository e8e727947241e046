"""Adding the recorder to a graph."""

import os
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

from arepo_core.errors import InputError
from arepo_core.methods import method_named
from arepo_core.storage.user_files import user_path
from arepo_ros.bags.model_hash import model_hash
from arepo_ros.launching.graph import Graph, NodeSpec


def check_unused(folder: Path) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already, and a recording never overwrites anything")


def with_recorder(graph: Graph, bag: Path | None, images: bool = False) -> Graph:
    """`graph`, recorded into the new folder `bag` if there is one."""
    if bag is None:
        if images:
            raise InputError("camera images can only be recorded into a bag; name one")
        return graph
    bag = user_path(bag).absolute()
    try:
        check_unused(bag)
        bag.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=bag).close()
    except OSError as error:
        raise InputError(f"cannot record to {bag}: {error.strerror}") from None
    settings = {node.executable: node.parameters for node in graph.nodes}
    model = str(settings.get("agent", {}).get("model", ""))
    has_agents = method_named(str(settings["estimator"]["method"])).agents
    parameters = {
        **settings["estimator"],
        "bag": str(bag),
        "recording": f"recording-{uuid.uuid4().hex}",
        "images": images,
        "model": model,
        "model_hash": model_hash(Path(model) if model else None) if has_agents else "",
    }
    recorder = NodeSpec("recorder", "recorder", parameters, essential=False)
    return replace(graph, nodes=(recorder, *graph.nodes))
