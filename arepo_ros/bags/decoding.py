"""From a bag's messages to events in time order, through TF and perception where needed."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from arepo_core.errors import InputError
from arepo_report.record import Truth
from arepo_ros import topics
from arepo_ros.bags import events
from arepo_ros.bags.clocks import Clocks, arrival
from arepo_ros.bags.contents import INTAKE
from arepo_ros.bags.events import Event, Frame, Reader
from arepo_ros.bags.journal import read_state
from arepo_ros.bags.recording import Recording
from arepo_ros.conversions import images, messages

if TYPE_CHECKING:
    from arepo_ros.bags.geometry import Geometry

DISORDER = 2.0  # s by which a message may lie late in the bag


class Decoder:
    """Where a bag has both, images are mapped again in place of the heightmaps made of them."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._bag, self._cell = recording, recording.bag, recording.cell
        names = recording.names
        readers: dict[topics.Topic, Reader] = {
            topics.POSE: self._pose,
            topics.HEIGHTMAP: self._heightmap,
            topics.FLOW: lambda time, flow: events.Flow(time, flow.data),
            topics.STATUS: self._status,
            topics.DECISION: lambda _, it: events.Tick(messages.read_time(it.header.stamp), it),
            INTAKE: lambda _, it: events.Taken(messages.read_time(it.header.stamp), it),
            topics.TRUTH: self._truth,
        }
        if topics.STATUS not in names:
            readers[topics.VALVE] = lambda time, valve: events.Valve(time, valve.data)
        self._readers = {names[topic]: read for topic, read in readers.items() if topic in names}
        self._counts: Counter[type] = Counter()
        self._refusals: dict[str, tuple[int, str]] = {}

        camera = names.get(topics.HEIGHTMAP) or recording.images[0][0]
        self._clocks = Clocks(self._bag, names.get(topics.STATUS, names[topics.POSE]), camera)
        # The intake names each frame by its stamp, and says what the estimator made of that.
        self._camera_lag = None if INTAKE in names else self._clocks.camera_lag
        self._last_stamp = math.nan
        if self._camera_lag is not None:
            self._bag.warn(
                f"the camera's stamps are on another clock, {abs(self._camera_lag):.1f} s "
                f"{'behind' if self._camera_lag > 0 else 'ahead'}: its frames count from when "
                "they arrived"
            )
        frame = self._first_pose_frame()
        self._geometry: Geometry | None = None
        if frame != messages.FRAME or recording.images:
            from arepo_ros.bags import geometry  # its libraries take as long as a short replay

            self._geometry = geometry.Geometry(recording, poses_need_tf=frame != messages.FRAME)
            self._readers |= self._geometry.readers

    @property
    def mapped(self) -> int:
        """How many heightmaps have been made from images."""
        return self._geometry.mapped if self._geometry else 0

    def events(self) -> Iterator[Event]:
        waiting: list[tuple[float, bool, int, Event]] = []
        for number, event in enumerate(self._in_bag_order()):
            # A time of zero is that of a node which has not heard /clock yet.
            if waiting and 0 < event.time < waiting[0][0] - 2 * DISORDER:
                self._bag.warn("the bag's times jump back; what follows is taken as it comes")
                yield from (entry[-1] for entry in sorted(waiting))
                waiting.clear()
            heapq.heappush(waiting, (event.time, isinstance(event, events.Tick), number, event))
            while waiting[0][0] < event.time - DISORDER:
                yield heapq.heappop(waiting)[-1]
        yield from (entry[-1] for entry in sorted(waiting))

    def _in_bag_order(self) -> Iterator[Event]:
        for entry in self._bag.entries(self._readers):
            try:
                time = self._clocks.job_time(arrival(entry))
                event = self._readers[entry.topic](time, self._bag.decode(entry))
            except InputError as error:
                self._refuse(entry.topic, error)
                continue
            if isinstance(event, Frame) and self._camera_lag is not None:
                event = self._restamp(event)
            if event:
                self._counts[type(event)] += 1
                yield event
        complaints = [
            f"{count} messages on {topic} were refused: {reason}"
            for topic, (count, reason) in self._refusals.items()
        ]
        for kind, what in ((events.Pose, "nozzle pose"), (Frame, "heightmap")):
            if not self._counts[kind]:
                reasons = "; ".join(
                    [f"it gives no usable {what}", *complaints, *self._bag.warnings]
                )
                raise InputError(f"cannot replay {self._bag.path}: {reasons}")
        for complaint in complaints:
            self._bag.warn(complaint)

    def _refuse(self, topic: str, error: InputError) -> None:
        self._refusals[topic] = self._refusals.get(topic, (0, ""))[0] + 1, str(error)

    def _restamp(self, frame: Frame) -> Frame | None:
        repeated, self._last_stamp = frame.stamp == self._last_stamp, frame.stamp
        return None if repeated else Frame(frame.time, frame.time, frame.heights)

    def _first_pose_frame(self) -> str:
        for entry in itertools.islice(self._bag.entries({self._recording.names[topics.POSE]}), 1):
            return self._bag.decode(entry).header.frame_id
        return messages.FRAME

    def _pose(self, time: float, pose: Any) -> Event:
        point, frame = pose.pose.position, pose.header.frame_id
        if frame == messages.FRAME and math.isfinite(point.x + point.y + point.z):
            position = np.array([point.x, point.y, point.z])
        elif self._geometry:
            position = messages.read_pose(pose, self._geometry.frames, time).position
        else:
            raise InputError(f"it is not a finite position in {messages.FRAME}, as the first was")
        return events.Pose(time, messages.read_stamp(pose.header, time), position)

    def _heightmap(self, time: float, image: Any) -> Event:
        try:
            if self._geometry and (frame := self._geometry.map_again(time, image)):
                return frame
        except InputError as error:
            self._refuse(self._recording.images[0][0], error)
        stamp = messages.read_stamp(image.header, time)
        return Frame(time, stamp, images.read_heightmap(image, self._cell))

    def _status(self, time: float, status: Any) -> Event:
        stamp, started = map(messages.read_time, (status.header.stamp, status.started))
        state = read_state(status.state)
        return events.Status(
            time,
            stamp,
            state,
            started,
            status.valve_open,
            status.reason,
            status.progress,
            # Format 1 has none of these.
            getattr(status, "verdict", ""),
            getattr(status, "cancelled", False),
            getattr(status, "arm_speed", 0.0) or 1.0,
        )

    def _truth(self, time: float, truth: Any) -> Event:
        if {len(truth.surface), len(truth.substrate)} != {math.prod(self._cell.surface.shape)}:
            raise InputError("its maps do not fit the workcell")
        maps = (messages.read_map(field, self._cell) for field in (truth.surface, truth.substrate))
        return events.Reveal(time, Truth(next(maps), next(maps), truth.sprayed))
