"""Plays a bag to the estimator and the monitor, as if its job were going on now.

It publishes only the four topics below, under its own namespace. TF and the camera are resolved
here, because played transforms would mislead a real cell on the same network.
"""

from pathlib import Path

from arepo.msg import Belief, Status
from geometry_msgs.msg import PoseStamped
from std_msgs.msg import Float64

from arepo_core.errors import InputError
from arepo_core.job.states import State
from arepo_ros import topics
from arepo_ros.bags import events
from arepo_ros.bags.decoding import EventDecoder
from arepo_ros.bags.graphs import REPLAY_NAMESPACE
from arepo_ros.bags.inferred_events import job_events
from arepo_ros.bags.reader import Bag
from arepo_ros.bags.recording import Recording
from arepo_ros.cell_node import CellNode
from arepo_ros.conversions import images, messages

INTERVAL = 0.01  # s by which a message may be played late
ACTIVE = State.APPROACHING, State.SPRAYING, State.INSPECTING


class PlayerNode(CellNode):
    """Publishes a bag's inputs at their recorded pace, with stamps moved to the present."""

    def __init__(self) -> None:
        super().__init__("player")
        if not self.get_namespace().startswith(REPLAY_NAMESPACE):
            raise InputError(f"a bag is played only under {REPLAY_NAMESPACE}, away from any arm")
        self.bag, workcell = Bag(Path(self.setting("bag", ""))), self.setting("bag_workcell", "")
        remaps = self.setting("remap", "").split()
        recording = Recording(self.bag, Path(workcell) if workcell else None, remaps)
        self.events = job_events(recording, EventDecoder(recording))
        self.next = next(self.events, None)
        self.shift: float | None = None  # s from the bag's times to ours
        self.state = Status.IDLE
        self.started = self.planned = 0.0  # as we last sent it, and as the estimator knows it
        self.start_in_bag, self.later_start = 0.0, False
        self.pose_out = self.advertise(topics.POSE)
        self.heightmap_out = self.advertise(topics.HEIGHTMAP)
        self.flow_out = self.advertise(topics.FLOW)
        self.status_out = self.advertise(topics.STATUS)
        self.listen(topics.BELIEF, self.on_belief)
        self.timer = self.every(INTERVAL, self.play)

    def on_belief(self, belief: Belief) -> None:
        self.planned = messages.read_time(belief.outlook.started)

    def holds(self, event: events.Event, now: float) -> bool:
        """A real job waits at `start` until the estimator has planned it, and so must this one."""
        if not isinstance(event, events.StatusEvent) or event.state not in ACTIVE:
            return False
        if event.started != self.start_in_bag:
            self.later_start = bool(self.start_in_bag)
            self.start_in_bag, self.started = event.started, now
        if self.later_start and event.state is State.APPROACHING:
            return False  # to carry a job on, the estimator first needs the frames that follow
        if abs(self.planned - self.started) < 1e-3:
            return False
        header, started = messages.to_header(now), messages.to_time(self.started)
        self.status_out.publish(
            Status(
                header=header, state=Status.APPROACHING, started=started, arm_speed=event.arm_speed
            )
        )
        return True

    def play(self) -> None:
        if self.shift is None:
            if not self.heightmap_out.get_subscription_count():
                return  # the estimator would miss the scan
            self.shift = self.now() - (self.next.time if self.next else 0.0)
            self.get_logger().info(f"playing {self.bag.path} under {self.get_namespace()}")
        now = self.now()
        while self.next and self.next.time + self.shift <= now:
            if self.holds(self.next, now):
                self.shift = now - self.next.time
                return
            self.publish(self.next, self.shift)
            self.next = next(self.events, None)
        if self.next is None:
            self.timer.cancel()
            ended = "the bag has ended"
            if self.state not in (Status.DONE, Status.FAULT):
                header = messages.to_header(now)
                self.status_out.publish(
                    Status(header=header, state=Status.PAUSED, reason=ended, arm_speed=1.0)
                )
            self.get_logger().info("; ".join([ended, *self.bag.warnings]))

    def publish(self, event: events.Event, shift: float) -> None:
        match event:
            case events.PoseEvent():
                pose = PoseStamped(header=messages.to_header(event.stamp + shift))
                point = pose.pose.position
                point.x, point.y, point.z = event.position.tolist()
                self.pose_out.publish(pose)
            case events.FrameEvent():
                header = messages.to_header(event.stamp + shift)
                self.heightmap_out.publish(images.to_image(event.heights, "32FC1", header))
            case events.FlowEvent():
                self.flow_out.publish(Float64(data=event.flow))
            case events.StatusEvent():
                self.state = event.state.value
                status = Status(
                    header=messages.to_header(event.stamp + shift),
                    state=self.state,
                    reason=event.reason,
                    started=messages.to_time(self.started),
                    progress=event.progress,
                    valve_open=event.valve_open,
                    verdict=event.verdict,
                    cancelled=event.cancelled,
                    arm_speed=event.arm_speed,
                    flow_command=event.flow_command,
                    stage=event.stage,
                )
                self.status_out.publish(status)

    def close(self) -> None:
        self.bag.close()
