"""The graph's rows of speed.py: a dry run of `arepo run`, with an ideal arm and a still image."""

import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import psutil
from arepo.msg import Decision, Status
from geometry_msgs.msg import PoseStamped, TwistStamped
from rig import cell as mock_cell
from rig import private_network
from sensor_msgs.msg import Image
from speed_cases import PANEL, SIZES, Row, untrained
from std_srvs.srv import Trigger

from arepo_core import Workcell
from arepo_core.job.supervisor import Supervisor
from arepo_core.perception.camera import Calibration
from arepo_core.policy.agent import Agent
from arepo_core.policy.arbiter import Arbiter
from arepo_core.policy.model import Model
from arepo_core.steering.clocked import ClockedSteering
from arepo_ros import topics
from arepo_ros.connections.camera_feed import camera_streams
from arepo_ros.conversions import images, messages
from arepo_sim.rendering import Renderer

HOPS = 5  # camera, estimator, agent, arbiter, nozzle controller, arm
ECHO = """
import rclpy, sensor_msgs.msg as m
rclpy.init()
node = rclpy.create_node("echo", namespace="/arepo")
node.create_subscription(m.Image, "ping", node.create_publisher(m.Image, "pong", 1).publish, 1)
try:
    rclpy.spin(node)
except rclpy.executors.ExternalShutdownException:
    pass
"""


class Feeder(mock_cell.Peer):
    """Its logs hold wall-clock times in s."""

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
        while self.status.state != Status.SPRAYING:
            self.start.call_async(Trigger.Request())
            self.wait(1.0)
        self.wait(3.0)
        for log in (self.frames, self.twists, self.decisions, self.ages):
            log.clear()
        self.wait(seconds)
        assert self.status.state == Status.SPRAYING, self.status.reason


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
def graph(cell: Workcell, model: Model) -> Iterator[psutil.Process]:
    with tempfile.TemporaryDirectory() as folder:
        (workcell := Path(folder) / "cell.yaml").write_text(cell.model_dump_json())
        model.save(Path(folder))
        options = ["--workcell", str(workcell), "--model", folder, "--dry-run"]
        with mock_cell.running([*mock_cell.AREPO, "run", *options]) as launcher:
            yield launcher


def megabytes(launcher: psutil.Process, kind: str) -> float:
    family = [launcher, *launcher.children()]
    return sum(getattr(process.memory_full_info(), kind) for process in family) / 1e6


def stages_ms(cell: Workcell) -> float:
    """A frame's way through the plain objects, once a period. Three agents take two turns."""
    clocked, arbiter, supervisor = ClockedSteering(cell), Arbiter(cell), Supervisor(cell)
    agents, bare = [Agent(Model.load(), n) for n in range(3)], np.zeros(cell.surface.shape)
    clocked.begin(bare, (0, 0), 0.0)
    times = []
    for now in cell.control.period * np.arange(1, 41):
        clocked.record_pose(now, (now / 10, 0), spraying=True)
        time.sleep(cell.control.period)
        began = time.perf_counter()
        clocked.record_frame(now, bare)
        belief = clocked.update(now)
        proposals = [agent.propose(belief.features) for agent in agents[:2]]
        arbiter.decide(belief.course, [*proposals, proposals[0]])
        supervisor.command(now)
        times.append(time.perf_counter() - began)
    return 1e3 * np.median(times)


def hop_ms(cell: Workcell) -> float:
    """Half of a heightmap's round trip to a bare rclpy node, once a period."""
    peer, heard, times = mock_cell.Peer("/arepo"), [], []
    ping, ((_, image),) = peer.create_publisher(Image, "ping", 1), pictures(cell, 1)
    peer.create_subscription(Image, "pong", lambda _: heard.append(time.perf_counter()), 1)
    with mock_cell.running([sys.executable, "-c", ECHO]):
        peer.wait_for(lambda: ping.publish(image) or peer.wait(0.2) or heard)
        for _ in range(40):
            heard.clear()
            began = time.perf_counter()
            ping.publish(image)
            peer.wait(cell.control.period)
            times.append((heard[0] - began) / 2)
    return 1e3 * np.median(times)


def latencies_ms(feeder: Feeder) -> np.ndarray:
    """From the last frame before each belief, until the first twist after its decision arrives."""
    believed = np.array([messages.read_time(it.header.stamp) for it in feeder.decisions[1:-1]])
    decided = believed + [it.latency for it in feeder.decisions[1:-1]]
    frames, (stamped, arrived) = np.array(feeder.frames), np.transpose(feeder.twists)
    return 1e3 * (
        arrived[np.searchsorted(stamped, decided)] - frames[frames.searchsorted(believed) - 1]
    )


def small() -> Iterator[Row]:
    cell, model = PANEL.changed(camera={"input": "heightmap"}), Model.load()
    with private_network():
        with mock_cell.ros():
            feeder, began = Feeder(PANEL, rate=4), time.perf_counter()
            with graph(PANEL, model) as launcher:
                feeder.wait_for(lambda: feeder.status.state == Status.READY)
                yield Row("`arepo run` to ready, with stereo, s", time.perf_counter() - began)
                feeder.watch(3)
                yield Row("Its memory as summed RSS, MB", megabytes(launcher, "rss"))
                yield Row("With shared pages counted once, MB", megabytes(launcher, "pss"))
        with mock_cell.ros():
            floor = stages_ms(cell) + HOPS * hop_ms(cell)
            feeder = Feeder(cell, rate=4)
            with graph(cell, model):
                feeder.watch(45)
    times = latencies_ms(feeder)
    yield Row("From a heightmap to its twist, ms", np.median(times), "Stages and bare hops", floor)
    yield Row("Its 99th percentile, ms", np.percentile(times, 99))
    yield Row("Longest gap between twists, ms", 1e3 * np.diff(np.array(feeder.twists)[:, 1]).max())


def large() -> Iterator[Row]:
    for name in itertools.islice(SIZES, 1, None):
        cell = SIZES[name].changed(camera={"position": (8, 2, 12)})
        with private_network(), mock_cell.ros():
            feeder = Feeder(cell, rate=30, scale=1.5)
            with graph(cell, untrained("arepo-8-agents")) as launcher:
                feeder.watch(15)
                memory = megabytes(launcher, "rss")
        gaps = 1e3 * np.diff([messages.read_time(it.header.stamp) for it in feeder.decisions])
        yield Row(f"{name}, 8 agents, 1080p stereo at 30 Hz: mean period, ms", gaps.mean())
        yield Row("Its longest, ms", gaps.max())
        yield Row("Pairs mapped in a second", len(feeder.ages) / 15)
        yield Row("Age of the oldest heightmap, ms", 1e3 * max(feeder.ages))
        yield Row("Memory as summed RSS, MB", memory)
