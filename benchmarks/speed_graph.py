"""The graph's rows of speed.py: a dry run of `arepo run`, with an ideal arm and a still image."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from arepo.msg import Decision, Status
from geometry_msgs.msg import PoseStamped, TwistStamped
from rig import cell as mock_cell
from rig import private_network
from sensor_msgs.msg import Image
from speed_cases import PANEL, SIZES, WALL_CAMERA, Row, untrained
from std_srvs.srv import Trigger

from arepo_core import Workcell
from arepo_core.perception.camera import Calibration
from arepo_core.policy.model import Model
from arepo_ros import topics
from arepo_ros.connections.camera_feed import camera_streams
from arepo_ros.conversions import images, messages
from arepo_sim.rendering import Renderer

SMALL_SECONDS = 75  # 300 periods, so that the 99th percentile is not just the worst of them
LARGE_SECONDS = 15
FAR_RANGE = {"height_range": (-0.12, 0.15)}  # m; from 12 m, a patch can read 60 mm low


class Feeder(mock_cell.Peer):
    """Plays the arm and the camera, and logs what comes back, with wall-clock times in s."""

    def __init__(self, cell: Workcell, rate: float, scale: float = 1.0) -> None:
        super().__init__("/arepo")
        self.position, self.velocity = np.array([0.0, 0.0, cell.nozzle.standoff]), np.zeros(3)
        self.status, self.moved = Status(), time.time()
        self.frames, self.twists, self.decisions, self.ages = [], [], [], []
        self.pictures = [
            (self.create_publisher(topic.type, topic.name, topic.qos), message)
            for topic, message in pictures(cell, scale)
        ]
        self.pose_out = self.create_publisher(PoseStamped, topics.POSE.name, 1)
        self.create_subscription(TwistStamped, topics.TWIST.name, self.on_twist, 100)
        self.create_subscription(Decision, topics.DECISION.name, self.decisions.append, 100)
        self.create_subscription(Status, "status", lambda it: setattr(self, "status", it), 1)
        if cell.camera.input != "heightmap":
            self.create_subscription(Image, topics.HEIGHTMAP.name, self.on_heightmap, 100)
        self.start = self.create_client(Trigger, "start")
        self.create_timer(0.02, self.move)
        self.create_timer(1 / rate, self.expose)

    def on_twist(self, twist: TwistStamped) -> None:
        self.twists.append((messages.read_time(twist.header.stamp), time.time()))
        self.velocity = mock_cell.components(twist.twist)[0]

    def on_heightmap(self, image: Image) -> None:
        self.ages.append(time.time() - messages.read_time(image.header.stamp))

    def move(self) -> None:
        since, self.moved = self.moved, time.time()
        self.position = self.position + self.velocity * (self.moved - since)
        pose = PoseStamped(header=messages.to_header(self.moved))
        mock_cell.assign(pose.pose.position, self.position)
        self.pose_out.publish(pose)

    def expose(self) -> None:
        self.frames.append(time.time())
        for publisher, message in self.pictures:
            message.header.stamp = messages.to_time(self.frames[-1])
            publisher.publish(message)

    def watch(self, seconds: float) -> None:
        """Start the job, and log it for this long."""
        deadline = time.monotonic() + mock_cell.PATIENCE
        while self.status.state != Status.SPRAYING:
            assert time.monotonic() < deadline, self.status.reason
            self.start.call_async(Trigger.Request())
            self.wait(1.0)
        self.wait(3.0)
        for log in (self.frames, self.twists, self.decisions, self.ages):
            log.clear()
        self.wait(seconds)
        assert self.status.state in (Status.SPRAYING, Status.APPROACHING), self.status.reason


def pictures(cell: Workcell, scale: float) -> Iterator[tuple[topics.Topic, object]]:
    """A bare surface as the workcell's camera sends it, at `scale` times 720p."""
    bare, header = np.zeros(cell.surface.shape, np.float32), messages.to_header(0.0)
    if cell.camera.input == "heightmap":
        yield topics.HEIGHTMAP, images.to_image(bare, "32FC1", header)
        return
    renderer = Renderer(cell)
    cameras, shots = (renderer.left, renderer.right), renderer.stereo(bare)
    zoom = np.array([[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2], [0, 0, 1]])
    for (image, info), camera, shot in zip(camera_streams(cell), cameras, shots, strict=True):
        shot = cv2.resize(shot, None, fx=scale, fy=scale)
        camera = Calibration(*shot.shape[::-1], zoom @ camera.projection)
        yield info, images.to_camera_info(camera, header)
        yield image, images.to_image(shot, "mono8", header)


@contextmanager
def graph(cell: Workcell, model: Model) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        (workcell := Path(folder) / "cell.yaml").write_text(cell.model_dump_json())
        model.save(Path(folder))
        options = ["--workcell", str(workcell), "--model", folder, "--dry-run"]
        with mock_cell.running([*mock_cell.AREPO, "run", *options]):
            yield


def latencies_ms(feeder: Feeder) -> np.ndarray:
    """From the last frame before each belief, until the first twist after its decision arrives."""
    believed = np.array([messages.read_time(it.header.stamp) for it in feeder.decisions[1:-1]])
    decided = believed + [it.latency for it in feeder.decisions[1:-1]]
    frames, (stamped, arrived) = np.array(feeder.frames), np.transpose(feeder.twists)
    return 1e3 * (
        arrived[np.searchsorted(stamped, decided)] - frames[frames.searchsorted(believed) - 1]
    )


def small() -> Iterator[Row]:
    cell = PANEL.changed(camera={"input": "heightmap"})
    with private_network(), mock_cell.ros(), graph(cell, Model.load()):
        feeder = Feeder(cell, rate=1 / cell.control.period)
        feeder.watch(SMALL_SECONDS)
    times = latencies_ms(feeder)
    yield Row("From a frame to its twist, median, ms", np.median(times))
    yield Row("From a frame to its twist, 99th percentile, ms", np.percentile(times, 99))
    yield Row("Longest gap between twists, ms", 1e3 * np.diff(np.array(feeder.twists)[:, 1]).max())


def large() -> Iterator[Row]:
    for name in ("16 x 4 m", "16 x 4 m in 2.5 cm cells"):
        cell = SIZES[name].changed(camera=WALL_CAMERA | FAR_RANGE)
        with private_network(), mock_cell.ros():
            feeder = Feeder(cell, rate=30, scale=1.5)
            with graph(cell, untrained("arepo-8-agents")):
                feeder.watch(LARGE_SECONDS)
        gaps = 1e3 * np.diff([messages.read_time(it.header.stamp) for it in feeder.decisions])
        yield Row(f"{name}: mean period, ms", gaps.mean())
        yield Row(f"{name}: longest period, ms", gaps.max())
        yield Row(f"{name}: pairs mapped a second", len(feeder.ages) / LARGE_SECONDS)
        yield Row(f"{name}: age of the oldest heightmap, ms", 1e3 * max(feeder.ages))
