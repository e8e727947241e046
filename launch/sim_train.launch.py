"""Trains a model, while a simulated cell under /arepo_sim is sprayed with its newest checkpoint."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument as Argument

from arepo_core.storage.user_files import shipped
from arepo_ros.launching.graph import Graph
from arepo_ros.launching.launch_actions import describe
from arepo_ros.launching.simulated_graphs import SIMULATORS, SOURCES, training_graph


def build(values: dict[str, str]) -> Graph:
    workcell, out = Path(values["workcell"]), Path(values["out"])
    steps, seed, jobs = (int(values[name]) for name in ("steps", "seed", "jobs"))
    source, simulator = values["source"], values["simulator"]
    return training_graph(workcell, out, values["method"], steps, seed, source, simulator, jobs)


def generate_launch_description() -> LaunchDescription:
    panel = str(shipped("config/panel.yaml"))
    return describe(
        build,
        Argument("workcell", default_value=panel, description="The workcell file."),
        Argument("out", default_value="runs/sim_train", description="The model folder to train."),
        Argument("method", default_value="arepo", description="The method to train."),
        Argument("steps", default_value="0", description="Steps per agent; 0: the method's own."),
        Argument("seed", default_value="0", description="Seeds training and the simulated cell."),
        Argument(
            "source",
            default_value="internal",
            choices=SOURCES,
            description="Learn from a simulator inside the trainer, or in lock step over topics.",
        ),
        Argument(
            "simulator",
            default_value="builtin",
            choices=SIMULATORS,
            description="Who answers those topics; external: a node that you start yourself.",
        ),
        Argument("jobs", default_value="0", description="Jobs side by side per agent; 0: chosen."),
    )
