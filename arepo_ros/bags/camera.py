"""A bag's camera images, made into heightmaps by the same code as live ones."""

from collections import deque

import numpy as np
from sensor_msgs.msg import CameraInfo, Image

from arepo_core.geometry.frames import FrameTree
from arepo_core.workcell import Workcell
from arepo_ros.bags.events import FrameEvent
from arepo_ros.connections.camera_feed import CameraFeed
from arepo_ros.connections.pairing import TOLERANCE
from arepo_ros.conversions import messages

WAITING_IMAGES = 16  # of each side, for the recorded heightmap that was made of them


class RecordedCamera:
    """Maps images at once, or holds them until a recorded heightmap names their stamp.

    Recorded heightmaps tell which images the live perception had time for.
    """

    def __init__(self, cell: Workcell, frames: FrameTree) -> None:
        self.mapped = 0  # how many heightmaps have been made
        self._feed = CameraFeed(cell, frames)
        self._waiting = [deque[Image](maxlen=WAITING_IMAGES) for _ in self._feed.streams]

    def calibrate(self, side: int, _time: float, info: CameraInfo) -> None:
        self._feed.add_info(side, info)

    def hold(self, side: int, _time: float, image: Image) -> None:
        self._waiting[side].append(image)

    def map(self, side: int, time: float, image: Image) -> FrameEvent | None:
        heights = self._feed.add_image(side, image, time)
        if heights is None:
            return None
        self.mapped += 1
        return FrameEvent(time, messages.read_stamp(image.header, time), heights.astype(np.float32))

    def map_again(self, time: float, heightmap: Image) -> FrameEvent | None:
        """From the images with the stamp of a recorded `heightmap`, if the bag has them."""
        stamp, frame = messages.read_time(heightmap.header.stamp), None
        sources = [
            [it for it in side if abs(messages.read_time(it.header.stamp) - stamp) <= TOLERANCE]
            for side in self._waiting
        ]
        if stamp and all(sources):
            for side, images in enumerate(sources):
                frame = self.map(side, time, images[0])
        return frame and FrameEvent(time, stamp, frame.heights)
