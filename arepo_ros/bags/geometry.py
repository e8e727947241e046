"""A bag's transforms and camera images, through the same code as live ones."""

from collections import deque
from functools import partial
from typing import Any

import numpy as np

from arepo_core.errors import InputError
from arepo_core.geometry.frames import FrameTree
from arepo_ros import topics
from arepo_ros.bags.contents import TF, TF_STATIC
from arepo_ros.bags.events import Frame, Reader
from arepo_ros.bags.recording import Recording
from arepo_ros.connections.camera_feed import CameraFeed
from arepo_ros.connections.pairing import TOLERANCE
from arepo_ros.connections.transforms import add_transforms
from arepo_ros.conversions import messages

WAITING_IMAGES = 16  # of each side, for the recorded heightmap that was made of them


class Geometry:
    """`readers` are for the bag's topics that it must be given."""

    def __init__(self, recording: Recording, poses_need_tf: bool) -> None:
        self._cell, names, bag = recording.cell, recording.names, recording.bag
        self.frames, self.mapped = FrameTree(), 0
        self.readers: dict[str, Reader] = {}
        self._feed = CameraFeed(self._cell, self.frames)
        self._waiting = [deque[Any](maxlen=WAITING_IMAGES) for _ in recording.images]
        # Recorded heightmaps tell which images the live perception had time for.
        on_image = self._hold if topics.HEIGHTMAP in names else self._map
        for side, (image, info) in enumerate(recording.images):
            self.readers |= {image: partial(on_image, side), info: partial(self._calibrate, side)}
        if poses_need_tf or self._cell.camera.position is None:
            for entry in bag.sent_once(names.get(TF_STATIC, TF_STATIC.name)):
                add_transforms(self.frames, bag.decode(entry), static=True)
            for topic in {TF, TF_STATIC} & names.keys():
                self.readers[names[topic]] = partial(self._add_transforms, topic == TF_STATIC)

    def map_again(self, time: float, heightmap: Any) -> Frame | None:
        """From the images with the stamp of a recorded `heightmap`, if the bag has them."""
        stamp, frame = messages.read_time(heightmap.header.stamp), None
        sources = [
            [it for it in side if abs(messages.read_time(it.header.stamp) - stamp) <= TOLERANCE]
            for side in self._waiting
        ]
        if stamp and all(sources):
            for side, images in enumerate(sources):
                frame = self._map(side, time, images[0])
        return frame and Frame(time, stamp, frame.heights)

    def _add_transforms(self, static: bool, _time: float, message: Any) -> None:
        if refusals := add_transforms(self.frames, message, static):
            raise InputError(refusals[0])

    def _calibrate(self, side: int, _time: float, info: Any) -> None:
        self._feed.add_info(side, info)

    def _hold(self, side: int, _time: float, image: Any) -> None:
        self._waiting[side].append(image)

    def _map(self, side: int, time: float, image: Any) -> Frame | None:
        heights = self._feed.add_image(side, image, time)
        if heights is None:
            return None
        self.mapped += 1
        return Frame(time, messages.read_stamp(image.header, time), heights.astype(np.float32))
