"""A Graph as actions for `ros2 launch`."""

from collections.abc import Callable
from pathlib import Path

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.events.process import ProcessExited
from launch_ros.actions import Node

from arepo_core.storage.user_files import shipped
from arepo_ros.launching.graph import RESTART_DELAY, Graph, NodeSpec, RestartRules
from arepo_ros.launching.process import node_environment
from arepo_ros.network import announce, local_network


def describe(
    build: Callable[[dict[str, str]], Graph], *arguments: DeclareLaunchArgument
) -> LaunchDescription:
    """`build` makes the graph from the launch arguments' values. `rviz` is added to them."""

    def start(context: LaunchContext) -> list[Action]:
        values = context.launch_configurations
        graph, rules = build(values), RestartRules()
        announce()
        actions = [_action(node, graph.namespace, rules) for node in graph.nodes]
        return [*actions, _rviz(graph)] if is_on(values["rviz"]) else actions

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


def _action(node: NodeSpec, namespace: str, rules: RestartRules) -> Action:
    def on_exit(event: ProcessExited, context: LaunchContext) -> None:
        # If the rules raise, ros2 launch shows their reason, stops every node and exits with 1.
        if not context.is_shutdown:
            rules.restarts(node, event.returncode)

    return Node(
        package="arepo",
        executable=node.executable,
        name=node.name,
        namespace=namespace,
        parameters=[dict(node.parameters)],
        remappings=list(node.remaps.items()),
        additional_env=node_environment(),
        output="screen",
        respawn=True,
        respawn_delay=RESTART_DELAY,
        respawn_max_retries=node.max_restarts,
        on_exit=on_exit,
    )


def _rviz(graph: Graph) -> Action:
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=graph.namespace,  # the displays' topics are relative to it
        arguments=["--display-config", str(shipped("config/arepo.rviz"))],
        additional_env=local_network(),
    )
