"""From a bag's messages to events in time order, through TF and perception where needed."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from arepo import msg
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image
from std_msgs.msg import Float64
from tf2_msgs.msg import TFMessage

from arepo_core.errors import InputError
from arepo_core.geometry.frames import FrameTree
from arepo_report.record import TrueSurface
from arepo_ros import topics
from arepo_ros.bags import events
from arepo_ros.bags.bag_format import INTAKE, TF, TF_STATIC
from arepo_ros.bags.camera import RecordedCamera
from arepo_ros.bags.clocks import Clocks, arrival
from arepo_ros.bags.events import Event, FrameEvent, TickEvent
from arepo_ros.bags.journal import read_state
from arepo_ros.bags.recording import Recording
from arepo_ros.connections.transforms import add_transforms
from arepo_ros.conversions import images, messages

DISORDER = 2.0  # s by which a message may lie late in the bag
MAX_COMMAND = 2.0  # of spray.flow; a command beyond it is in other units


class EventDecoder:
    """Turns a recording's messages into events, and warns of those that it must refuse.

    Where a bag has both, images are mapped again in place of the heightmaps made of them.
    """

    def __init__(self, recording: Recording) -> None:
        self._bag, self._cell, self._images = recording.bag, recording.cell, recording.images
        self._frames, names = FrameTree(), recording.names
        self.camera = RecordedCamera(self._cell, self._frames)
        # Each takes the time and the decoded message.
        readers: dict[topics.Topic, Callable[..., Event | None]] = {
            topics.POSE: self._pose,
            topics.HEIGHTMAP: self._heightmap,
            topics.FLOW: lambda time, flow: events.FlowEvent(time, flow.data),
            topics.STATUS: self._status,
            topics.DECISION: lambda _, it: TickEvent(messages.read_time(it.header.stamp), it),
            INTAKE: lambda _, it: events.IntakeEvent(messages.read_time(it.header.stamp), it),
            topics.TRUTH: self._truth,
        }
        if topics.STATUS not in names:
            readers[topics.VALVE] = lambda time, valve: events.ValveEvent(time, valve.data)
            readers[topics.FLOW_COMMAND] = self._flow_command
        # A robot's TF is most of its bag, so it is decoded only where something depends on it.
        first = next(self._bag.entries({names[topics.POSE]}), None)
        posed_elsewhere = first and self._bag.decode(first).header.frame_id != messages.FRAME
        if posed_elsewhere or (self._images and self._cell.camera.position is None):
            for entry in self._bag.sent_once(names.get(TF_STATIC, TF_STATIC.name)):
                add_transforms(self._frames, self._bag.decode(entry), static=True)
            readers |= {tf: partial(self._transforms, tf is TF_STATIC) for tf in (TF, TF_STATIC)}
        self._readers = {names[topic]: read for topic, read in readers.items() if topic in names}
        on_image = self.camera.hold if topics.HEIGHTMAP in names else self.camera.map
        for side, (image, info) in enumerate(self._images):
            self._readers[image] = partial(on_image, side)
            self._readers[info] = partial(self.camera.calibrate, side)
        self._refusals, self._reasons = Counter[str](), dict[str, InputError]()  # by topic
        self._waiting: list[tuple[float, bool, int, Event]] = []  # a heap

        camera = names.get(topics.HEIGHTMAP) or self._images[0][0]
        self._clocks = Clocks(self._bag, names.get(topics.STATUS, names[topics.POSE]), camera)
        # The intake names each frame by its stamp, and says what the estimator made of that.
        self._camera_lag = lag = None if INTAKE in names else self._clocks.camera_lag
        if lag is not None:
            self._bag.warn(
                f"the camera's stamps are on another clock, {abs(lag):.1f} s "
                f"{'behind' if lag > 0 else 'ahead'}: its frames count from when they arrived"
            )

    def events(self) -> Iterator[Event]:
        """By time, and a tick after everything else of its time."""
        waiting = self._waiting
        for number, event in enumerate(self._in_bag_order()):
            # A time of zero is that of a node which has not heard /clock yet.
            if waiting and 0 < event.time < waiting[0][0] - 2 * DISORDER:
                self._bag.warn("the bag's times jump back; what follows is taken as it comes")
                yield from (entry[-1] for entry in sorted(waiting))
                waiting.clear()
            heapq.heappush(waiting, (event.time, isinstance(event, TickEvent), number, event))
            while waiting[0][0] < event.time - DISORDER:
                yield heapq.heappop(waiting)[-1]
        yield from (entry[-1] for entry in sorted(waiting))

    def coming_frames(self) -> Iterator[FrameEvent]:
        """Those that `events` has read ahead."""
        return (event for *_, event in self._waiting if isinstance(event, FrameEvent))

    def _in_bag_order(self) -> Iterator[Event]:
        kinds, last_stamp = set(), math.nan
        for entry in self._bag.entries(self._readers):
            try:
                time = self._clocks.job_time(arrival(entry))
                event = self._readers[entry.topic](time, self._bag.decode(entry))
            except InputError as error:
                self._refuse(entry.topic, error)
                continue
            if isinstance(event, FrameEvent) and self._camera_lag is not None:
                repeated, last_stamp = event.stamp == last_stamp, event.stamp
                event = None if repeated else FrameEvent(time, time, event.heights)
            if isinstance(event, events.PoseEvent | events.StatusEvent | events.TruthEvent):
                event.time = self._clocks.sharpened(event.time, event.stamp)
            if event:
                kinds.add(type(event))
                yield event
        for topic, count in self._refusals.items():
            self._bag.warn(f"{count} messages on {topic} were refused: {self._reasons[topic]}")
        for kind, what in ((events.PoseEvent, "nozzle pose"), (FrameEvent, "heightmap")):
            if kind not in kinds:
                raise self._bag.unusable(f"it gives no usable {what}")

    def _refuse(self, topic: str, error: InputError) -> None:
        self._refusals[topic] += 1
        self._reasons[topic] = error

    def _transforms(self, static: bool, _time: float, message: TFMessage) -> None:
        if refusals := add_transforms(self._frames, message, static):
            raise InputError(refusals[0])

    def _pose(self, time: float, pose: PoseStamped) -> Event:
        point = pose.pose.position
        position = np.array([point.x, point.y, point.z])
        if pose.header.frame_id != messages.FRAME or not np.isfinite(position).all():
            position = messages.read_pose(pose, self._frames, time).position
        return events.PoseEvent(time, messages.read_stamp(pose.header, time), position)

    def _heightmap(self, time: float, image: Image) -> Event:
        try:
            if frame := self.camera.map_again(time, image):
                return frame
        except InputError as error:
            self._refuse(self._images[0][0], error)
        stamp = messages.read_stamp(image.header, time)
        return FrameEvent(time, stamp, images.read_heightmap(image, self._cell))

    def _status(self, time: float, status: msg.Status) -> Event:
        return events.StatusEvent(
            time,
            messages.read_time(status.header.stamp),
            read_state(status.state),
            messages.read_time(status.started),
            status.valve_open,
            getattr(status, "flow_command", self._cell.spray.flow),  # since format 3
            status.reason,
            status.progress,
            # Format 1 has none of these.
            getattr(status, "verdict", ""),
            getattr(status, "cancelled", False),
            getattr(status, "arm_speed", 0.0) or 1.0,
            getattr(status, "stage", ""),
        )

    def _flow_command(self, time: float, flow: Float64) -> Event:
        if not 0 <= flow.data <= MAX_COMMAND * self._cell.spray.flow:
            raise InputError(f"{flow.data:g} m^3/s is no flow for this workcell's pump")
        return events.PumpEvent(time, flow.data)

    def _truth(self, time: float, truth: msg.Truth) -> Event:
        if {len(truth.surface), len(truth.substrate)} != {math.prod(self._cell.surface.shape)}:
            raise InputError("its maps do not fit the workcell")
        maps = (messages.read_map(field, self._cell) for field in (truth.surface, truth.substrate))
        stamp = messages.read_stamp(truth.header, time)
        return events.TruthEvent(time, stamp, TrueSurface(next(maps), next(maps), truth.sprayed))
