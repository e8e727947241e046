"""Plays a bag through the live estimator, agents and arbiter for rviz. It commands no arm."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument as Argument

from arepo_ros.bags.graphs import replay_graph
from arepo_ros.launching.graph import Graph
from arepo_ros.launching.launch_actions import describe, optional_path


def build(values: dict[str, str]) -> Graph:
    workcell, model = optional_path(values["workcell"]), optional_path(values["model"])
    return replay_graph(Path(values["bag"]), workcell, model, values["remap"].split())


def generate_launch_description() -> LaunchDescription:
    return describe(
        build,
        Argument("bag", description="A rosbag2 folder, or a bare .mcap or .db3 file."),
        Argument("workcell", default_value="", description="A workcell file; empty: the bag's."),
        Argument("model", default_value="", description="A model folder; empty: the recorded one."),
        Argument("remap", default_value="", description="As 'nozzle/pose:=/tcp heightmap:=/map'."),
    )
