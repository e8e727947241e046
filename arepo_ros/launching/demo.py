"""One simulated job through the whole graph, watched from outside as any ROS user could."""

import os
import time
from collections.abc import Callable

from arepo.msg import Status
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from arepo_ros import topics
from arepo_ros.conversions.status import describe_status
from arepo_ros.launching.graph import Graph
from arepo_ros.launching.launcher import Launcher
from arepo_ros.launching.process import POLL_INTERVAL, StopRequest, ros_context
from arepo_ros.network import MIDDLEWARE, announce, is_open, quiet_domain

STUCK_AFTER = 120.0  # s in which the job got no further
CLEARING_TIME = 1.0  # s to go on after the job, for its last messages to be recorded

Progress = Callable[[str, float], None]  # what is going on, and the job's progress from 0 to 1


class Witness(Node):
    """Follows the job's status, and remembers the last fault in case the job gets stuck."""

    def __init__(self, namespace: str) -> None:
        super().__init__("witness", namespace=namespace)
        self.status, self.last_fault = Status(state="starting the nodes"), ""
        self.create_subscription(Status, topics.STATUS.name, self.on_status, topics.STATUS.qos)

    def on_status(self, status: Status) -> None:
        self.status = status
        if status.state == Status.FAULT:
            self.last_fault = status.reason


def run_demo(graph: Graph, show: Progress, ends_at_fault: bool = False) -> None:
    """Start the graph, watch its job to the end, and stop it."""
    if not is_open():
        os.environ.pop(MIDDLEWARE, None)  # there is no driver whose middleware we must share
    announce()
    # Local discovery reaches only a domain's first few dozen processes: take a quiet one.
    os.environ.setdefault("ROS_DOMAIN_ID", str(quiet_domain()))
    with (
        StopRequest() as stop,
        ros_context([]),
        Launcher(graph, log_level="error") as launcher,
    ):
        witness = Witness(graph.namespace)
        executor = SingleThreadedExecutor()
        executor.add_node(witness)
        reached, reached_at = (False, 0.0), time.monotonic()
        while not reached[0] or time.monotonic() - reached_at < CLEARING_TIME:
            if stop:
                raise KeyboardInterrupt
            launcher.tend()
            executor.spin_once(POLL_INTERVAL)
            status = witness.status
            doing = describe_status(status)
            show(doing, status.progress)
            over = status.state == status.DONE or (ends_at_fault and status.state == status.FAULT)
            if not reached[0] and (now := (over, status.progress)) > reached:
                reached, reached_at = now, time.monotonic()
            if time.monotonic() - reached_at > STUCK_AFTER:
                cause = witness.last_fault or doing
                raise TimeoutError(f"the job has got no further for {STUCK_AFTER:g} s ({cause})")
