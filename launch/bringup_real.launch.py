"""The controller for a real arm and camera, under /arepo. Nothing moves before /arepo/start."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument as Argument

from arepo_ros.bags.graphs import with_recorder
from arepo_ros.launching.graph import Graph, real_graph
from arepo_ros.launching.launch_actions import describe, is_on, optional_path, switch


def build(values: dict[str, str]) -> Graph:
    model, method = optional_path(values["model"]), values["method"] or None
    graph = real_graph(Path(values["workcell"]), model, method, is_on(values["dry_run"]))
    return with_recorder(graph, optional_path(values["record"]), is_on(values["record_images"]))


def generate_launch_description() -> LaunchDescription:
    return describe(
        build,
        Argument("workcell", description="The workcell file."),
        Argument("model", default_value="", description="A model folder; empty: the shipped one."),
        Argument("method", default_value="", description="The control method; empty: the model's."),
        Argument("record", default_value="", description="A new folder to record a bag in."),
        switch("record_images", "Also record the camera's images."),
        switch("dry_run", "Take the nozzle along the job's path, and never open the valve."),
    )
