"""Stereo pairs or depth images in, heightmaps out."""

from functools import partial

from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header, String

from arepo_core.errors import InputError
from arepo_core.geometry.frames import FrameTree
from arepo_ros import topics
from arepo_ros.cell_node import CellNode, Health, Level
from arepo_ros.connections.camera_feed import CameraFeed, with_simulated_camera
from arepo_ros.connections.transforms import listen_to_tf
from arepo_ros.conversions import images, messages
from arepo_ros.network import SIM_NAMESPACE

SILENCE = 2.0  # s without a heightmap before that is reported
MOVE_NOTICE = 10.0  # s for which a move of the camera is reported
MOVE_FAULT = 3.0  # s of those for which no job may run
REFUSAL_FAULT = 1.0  # s without a heightmap, after which refused images are the camera's fault
FAULT_PERIOD = 0.25  # s


class PerceptionNode(CellNode):
    """Publishes a heightmap for each frame, and says when none can be trusted."""

    def __init__(self) -> None:
        super().__init__("perception")
        if self.cell.camera.input == "heightmap":
            raise InputError("camera.input is heightmap, which needs no perception")
        if self.get_namespace().startswith(SIM_NAMESPACE):
            self.cell = with_simulated_camera(self.cell)
        frames = FrameTree() if self.cell.camera.position else listen_to_tf(self)
        self.feed = CameraFeed(self.cell, frames)
        self.problem, self.mapped_at = "", -SILENCE
        self.heightmap_out = self.advertise(topics.HEIGHTMAP)
        self.fault_out, self.told = self.advertise(topics.CAMERA_FAULT), ""
        self.every(FAULT_PERIOD, self.tell_fault, steady=True)
        for side, (image, info) in enumerate(self.feed.streams):
            self.listen_to_camera(info, partial(self.feed.add_info, side))
            self.listen_to_camera(image, partial(self.on_image, side))

    def on_image(self, side: int, image: Image | CompressedImage) -> None:
        try:
            heightmap = self.feed.add_image(side, image, self.now())
        except InputError as error:
            self.problem = f"image refused: {error}"
            # Not at once: the first images often outrun their calibration and TF.
            self.get_logger().error(self.problem, throttle_duration_sec=5.0, skip_first=True)
            return
        if heightmap is not None:
            self.problem, self.mapped_at = "", self.now()
            if self.fault() != self.told:  # ahead of the first heightmap that it concerns
                self.tell_fault()
            header = Header(stamp=image.header.stamp, frame_id=messages.FRAME)
            self.heightmap_out.publish(images.to_image(heightmap, "32FC1", header))

    def fault(self) -> str:
        """Why no heightmap can be trusted; empty if they can."""
        now, perception = self.now(), self.feed.perception
        if self.problem and abs(now - self.mapped_at) > REFUSAL_FAULT:
            return self.problem
        if abs(now - self.feed.moved_at) < MOVE_FAULT:
            return "TF has moved the camera; publish a fixed camera once, on /tf_static"
        if perception and (drift := perception.drift.status).level == Level.ERROR:
            return drift.message
        return ""

    def tell_fault(self) -> None:
        self.told = self.fault()
        self.fault_out.publish(String(data=self.told))

    def health(self) -> Health:
        now, perception = self.now(), self.feed.perception
        if self.problem:
            return Health(Level.ERROR, self.problem)
        if perception is None or abs(now - self.mapped_at) > SILENCE:
            names = (self.resolve_topic_name(image.name) for image, _ in self.feed.streams)
            return Health(Level.ERROR, f"waiting for images on {' and '.join(names)}")
        if abs(now - self.feed.moved_at) < MOVE_NOTICE:
            level = Level.ERROR if self.fault() else Level.WARN
            return Health(level, "TF has moved the camera; drift is learnt anew")
        drift, rows = perception.drift.status, perception.row_shift
        values = {"drift_mm": f"{1e3 * drift.drift:.1f}"}
        if rows and drift.level != Level.ERROR:
            return Health(Level.WARN, f"{rows.complaint}; {rows.REMEDY}", values)
        return Health(Level(drift.level), drift.message, values)
