"""From a camera driver's messages, live or out of a bag, to heightmaps."""

import numpy as np
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from arepo_core.errors import InputError
from arepo_core.geometry.frames import FrameTree
from arepo_core.perception.camera import Calibration
from arepo_core.perception.grid.patches import Heightmap
from arepo_core.perception.pipeline import Perception
from arepo_core.perception.placement import has_moved, locate_camera
from arepo_core.workcell import Workcell
from arepo_ros import topics
from arepo_ros.connections.pairing import StereoPairs
from arepo_ros.conversions import images, messages
from arepo_ros.topics import Topic

COMPRESSED = ("/compressed", "/compressedDepth")  # image_transport's suffixes
STREAMS = {
    "stereo": {
        "left": (topics.LEFT_IMAGE, topics.LEFT_INFO),
        "right": (topics.RIGHT_IMAGE, topics.RIGHT_INFO),
    },
    "depth": {"depth": (topics.DEPTH_IMAGE, topics.DEPTH_INFO)},
    "heightmap": {},
}


def camera_streams(cell: Workcell) -> list[tuple[Topic, Topic]]:
    """The image and camera_info topics of a depth camera, or of the left and then the right."""
    streams, chosen = [], cell.camera.topics
    for key, (image, info) in STREAMS[cell.camera.input].items():
        name = getattr(chosen, key) or image.name
        compressed = name.endswith(COMPRESSED)
        beside = "/".join([*name.split("/")[: -2 if compressed else -1], "camera_info"])
        streams.append(
            (
                Topic(name, CompressedImage if compressed else image.type, image.depth),
                Topic(getattr(chosen, f"{key}_info") or beside, info.type, info.depth),
            )
        )
    return streams


def with_simulated_camera(cell: Workcell) -> Workcell:
    """`cell` without the keys that describe its real driver."""
    return cell.changed(camera={"topics": {}, "baseline": None, "reference": None})


class CameraFeed:
    """Turns a driver's images and calibrations into heightmaps, wherever TF puts the camera.

    A `side` is an index into `camera_streams`. Messages need only have the right fields.
    """

    def __init__(self, cell: Workcell, frames: FrameTree) -> None:
        self.cell, self.frames, self.streams = cell, frames, camera_streams(cell)
        self.perception: Perception | None = None
        self.moved_at = -np.inf  # s; when TF last placed the camera elsewhere
        self._infos: list[CameraInfo] = [None] * len(self.streams)
        self._pairs: StereoPairs[Image | CompressedImage] = StereoPairs()

    def add_info(self, side: int, info: CameraInfo) -> None:
        self._infos[side] = info

    def add_image(self, side: int, image: Image | CompressedImage, now: float) -> Heightmap | None:
        """The heightmap, or None while an image awaits its partner. Raises InputError."""
        if len(self.streams) == 1:
            return self._prepare(image, now)(now, images.read_depth(image))
        if pair := self._pairs.add(side, messages.read_time(image.header.stamp), image):
            return self._prepare(pair[0], now)(now, *map(images.read_grey, pair))
        if self._pairs.unmatched:
            raise InputError(
                "left and right images do not come in pairs with equal stamps; "
                "turn on the driver's synchronised pair"
            )
        return None

    def calibrations(self) -> list[Calibration]:
        cameras = []
        for (_, topic), info in zip(self.streams, self._infos, strict=True):
            if info is None:
                raise InputError(f"no calibration has come on {topic.name}")
            try:
                cameras.append(Calibration.from_camera_info(info, self.cell.camera.rectified))
            except InputError as error:
                raise InputError(f"calibration on {topic.name}: {error}") from None
        return cameras

    def _prepare(self, image: Image | CompressedImage, now: float) -> Perception:
        """The pipeline for the camera as it is calibrated and placed when it takes `image`."""
        cameras, taken = self.calibrations(), messages.read_stamp(image.header, now)
        frame = image.header.frame_id or self._infos[0].header.frame_id
        pose = locate_camera(self.cell, self.frames, frame, taken)
        if self.perception and has_moved(self.cell, self.perception.pose, pose):
            self.perception, self.moved_at = None, now
        if self.perception is None or cameras != self.perception.cameras:
            self.perception = Perception(self.cell, cameras, pose)
        return self.perception
