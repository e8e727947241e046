"""The graphs that record a bag and that play one."""

import atexit
import os
import shutil
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from arepo_core.errors import InputError
from arepo_core.methods import method_named
from arepo_core.storage.user_files import user_path
from arepo_ros.bags.bag_format import model_hash
from arepo_ros.bags.reader import Bag
from arepo_ros.bags.recording import Recording
from arepo_ros.bags.writer import check_unused
from arepo_ros.launching.graph import Graph, NodeSpec, real_graph
from arepo_ros.network import REAL_NAMESPACE

REPLAY_NAMESPACE = "/arepo_replay"
THINKING_NODES = ("estimator", "agent", "arbiter", "monitor")  # none of them commands an arm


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
    if graph.namespace != REAL_NAMESPACE:
        parameters["use_sim_time"] = False  # the demo's clock is too uneven to time arrivals by
    recorder = NodeSpec("recorder", "recorder", parameters, essential=False)
    return replace(graph, nodes=(recorder, *graph.nodes))


def replay_graph(
    bag: Path, workcell: Path | None = None, model: Path | None = None, remaps: Sequence[str] = ()
) -> Graph:
    """A bag in place of the cell. There is no nozzle controller, and so no twist and no valve."""
    with Bag(bag) as opened:
        recording = Recording(opened, workcell, remaps)
        staged = {"finishes": recording.finishes}
    at_hand, recorded_model = recording.find_model()
    # The player gives heightmaps and poses in work_surface, on the wall clock.
    played = recording.cell.model_dump_json(
        include={"surface", "spray", "nozzle", "control", "camera"}
    )
    scratch = Path(tempfile.mkdtemp(prefix="arepo-replay-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    cell = recording.cell.model_validate_json(played).changed(camera={"input": "heightmap"})
    (scratch / "workcell.yaml").write_text(cell.model_dump_json())
    method = recording.method if at_hand and not model else None
    live = real_graph(scratch / "workcell.yaml", model or recorded_model, method, recording.dry_run)
    parameters = {
        "workcell": str(scratch / "workcell.yaml"),
        "bag": str(opened.path.absolute()),
        "bag_workcell": str(user_path(workcell).absolute()) if workcell else "",
        "remap": " ".join(remaps),
    }
    player = NodeSpec("player", "player", parameters, restart=False)
    thinking = (
        replace(node, parameters={**node.parameters, **staged})
        if node.name == "estimator"
        else node
        for node in live.nodes
        if node.executable in THINKING_NODES
    )
    return Graph(f"{REPLAY_NAMESPACE}_{os.getpid()}", (*thinking, player))
