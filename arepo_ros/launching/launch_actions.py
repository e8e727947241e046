"""A Graph as actions for `ros2 launch`."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from launch import Action, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node

from arepo_core.storage.user_files import shipped
from arepo_ros.launching.graph import MAX_RESTARTS, RESTART_DELAY, Graph, NodeSpec, node_environment
from arepo_ros.network import announce, local_network


def describe(
    build: Callable[[dict[str, str]], Graph], *arguments: DeclareLaunchArgument
) -> LaunchDescription:
    """`build` makes the graph from the launch arguments' values. `rviz` is added to them."""

    def start(context: Any) -> list[Action]:
        values = context.launch_configurations
        graph = build(values)
        announce()
        return _nodes(graph) + ([_rviz(graph)] if is_on(values["rviz"]) else [])

    rviz = switch("rviz", "Also start rviz2.")
    return LaunchDescription([*arguments, rviz, OpaqueFunction(function=start)])


def switch(name: str, description: str) -> DeclareLaunchArgument:
    """An argument that is false unless it is set."""
    choices = ["true", "false", "True", "False"]
    return DeclareLaunchArgument(
        name, default_value="false", choices=choices, description=description
    )


def is_on(value: str) -> bool:
    return value.lower() == "true"


def optional_path(value: str) -> Path | None:
    return Path(value) if value else None


def _nodes(graph: Graph) -> list[Action]:
    return [
        Node(
            package="arepo",
            executable=node.executable,
            name=node.name,
            namespace=graph.namespace,
            parameters=[dict(node.parameters)],
            additional_env=node_environment(),
            output="screen",
            respawn=node.restart,
            respawn_delay=RESTART_DELAY,
            respawn_max_retries=MAX_RESTARTS,
            on_exit=_mourner(node),
        )
        for node in graph.nodes
    ]


def _mourner(node: NodeSpec) -> Callable[[Any, Any], Action | None]:
    restarts = itertools.count()

    def mourn(event: Any, context: Any) -> Action | None:
        if node.ends_the_graph(event.returncode, next(restarts)) and not context.is_shutdown:
            return Shutdown(reason=f"{node.name} has ended")
        return None

    return mourn


def _rviz(graph: Graph) -> Action:
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=graph.namespace,  # the displays' topics are relative to it
        arguments=["--display-config", str(shipped("config/arepo.rviz"))],
        additional_env=local_network(),
    )
