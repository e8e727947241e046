"""`arepo run`: the graph for a real arm and camera."""

from pathlib import Path


def run(
    workcell: Path,
    model: Path | None = None,
    method: str | None = None,
    record: Path | None = None,
    record_images: bool = False,
    dry_run: bool = False,
) -> None:
    """Run the controller under /arepo until Ctrl-C. Nothing moves before /arepo/start is called.

    Args:
        workcell: The workcell file.
        model: A folder that `arepo train` made; by default the shipped model.
        method: The control method; by default the one that the model was trained for.
        record: A new folder to record a bag in.
        record_images: Also record the camera's images.
        dry_run: Take the nozzle along the job's path, and never open the valve.
    """
    from arepo_ros.bags.graphs import with_recorder
    from arepo_ros.launching.graph import real_graph
    from arepo_ros.launching.launcher import run_until_stopped

    graph = real_graph(workcell, model, method, dry_run)
    run_until_stopped(with_recorder(graph, record, record_images))
