"""A simulated job written straight into a bag, with its truth, as fast as it can be computed."""

import math
from pathlib import Path

import numpy as np
import torch
from arepo import msg
from geometry_msgs.msg import PoseStamped, TwistStamped
from numpy.typing import NDArray
from rclpy.serialization import serialize_message
from std_msgs.msg import Bool, Float64

from arepo_core.arrays import shorten
from arepo_core.geometry.frames import FrameTree
from arepo_core.job.states import Outlook, State
from arepo_core.policy.agent import Agent
from arepo_core.policy.arbiter import Arbiter
from arepo_core.policy.model import choose
from arepo_core.workcell import Workcell
from arepo_ros import topics
from arepo_ros.bags import bag_format
from arepo_ros.bags.bag_format import model_hash
from arepo_ros.bags.journal import JournalledSession
from arepo_ros.bags.writer import BagWriter
from arepo_ros.connections.camera_feed import CameraFeed, with_simulated_camera
from arepo_ros.conversions import images, messages
from arepo_ros.network import SIM_NAMESPACE
from arepo_ros.topics import Topic
from arepo_sim.rendering import Dust, Renderer
from arepo_sim.scenarios import scenario_named
from arepo_sim.simulator import Simulator

EPOCH = 1_700_000_000.0  # s; the time of the first message
POSE_INTERVAL, STATUS_INTERVAL = 0.02, 0.1  # s, about
SCAN_PERIODS = 12  # of clear air, before the job
DONE_PERIODS = 2  # after the verdict, so that a status carries it


def write_simulated_bag(
    folder: Path, cell: Workcell, scenario: str = "dust-1", seed: int = 0, seconds: float = math.inf
) -> None:
    """One job of the shipped model, cut off after `seconds`.

    A stereo or depth camera is rendered, and must have its position in the workcell.
    """
    job = SimulatedJob(folder, with_simulated_camera(cell), scenario, seed)
    try:
        while job.periods_done < DONE_PERIODS and job.now < EPOCH + seconds:
            job.run_period()
    finally:
        job.writer.close()


class SimulatedJob:
    """Plays the part of every node for one job, on a made-up clock, and records what they say."""

    def __init__(self, folder: Path, cell: Workcell, scenario: str, seed: int) -> None:
        method, model = choose(cell, None, None)
        self.cell, self.now = cell, EPOCH
        self.simulator = Simulator(cell, scenario_named(scenario), seed=seed)
        self.session, self.arbiter = JournalledSession(cell, method.name), Arbiter(cell, method)
        self.agents = [Agent(model, index) for index in range(model.agents)] if model else []
        self.feed = CameraFeed(cell, FrameTree())
        self.renderer = Renderer(cell, seed) if self.feed.streams else None
        self.state, self.started, self.velocity = State.READY, 0.0, np.zeros(2)
        self.outlook = Outlook()
        self.reported = State.IDLE, self.now
        self.periods = self.periods_done = 0
        cameras = [topic for side in self.feed.streams for topic in side]
        written = [bag_format.RECORDING, *bag_format.recorded_topics(0), *cameras]
        self.writer = BagWriter(folder, {self._name(topic): topic for topic in written}, "")
        notes = msg.Recording(
            format=bag_format.FORMAT,
            workcell=cell.model_dump_json(),
            method=method.name,
            model_hash=model_hash(None),
        )
        self._write(bag_format.RECORDING, notes)

    def run_period(self) -> None:
        steps = max(round(self.cell.control.period / POSE_INTERVAL), 1)
        for _ in range(steps):
            self._move(self.cell.control.period / steps)
        self._look()
        self._decide()
        self.writer.flush()

    def _move(self, duration: float) -> None:
        spraying, header = self.state is State.SPRAYING, messages.to_header(self.now)
        if self.state is not self.reported[0] or self.now - self.reported[1] > STATUS_INTERVAL:
            self.reported, started = (self.state, self.now), messages.to_time(self.started)
            status = msg.Status(
                header=header, state=self.state, started=started, valve_open=spraying, arm_speed=1.0
            )
            if self.state is State.DONE:
                status.verdict, status.reason = str(self.outlook.verdict), self.outlook.finding
            self._write(topics.STATUS, status)
            self.session.hear_status(self.now, self.state, self.started, spraying)
        twist = messages.to_twist(np.append(self.velocity, 0.0), np.zeros(3))
        self._write(topics.TWIST, TwistStamped(header=header, twist=twist))
        self._write(topics.VALVE, Bool(data=spraying))
        self._send_pose()
        self.simulator.move(torch.tensor(self.velocity[None]), duration, spraying)
        self.now += duration

    def _send_pose(self) -> None:
        pose, xy = PoseStamped(header=messages.to_header(self.now)), self._xy
        point, attitude = pose.pose.position, pose.pose.orientation
        (point.x, point.y), point.z = xy.tolist(), self.cell.nozzle.standoff
        attitude.x, attitude.w = 1.0, 0.0  # facing the surface
        self._write(topics.POSE, pose)
        self.session.hear_pose(self.now, self.now, np.append(xy, point.z))

    def _look(self) -> None:
        simulator, header = self.simulator, messages.to_header(self.now)
        dusty, surface = self.state is State.SPRAYING, simulator.surface[0].numpy()
        heights = (simulator.look() if dusty else simulator.scan())[0].numpy()
        if self.renderer:
            dust = Dust(np.isnan(heights), simulator.plume[0].numpy()) if dusty else None
            heights = self._photograph(self.renderer, surface, dust)
        image = images.to_image(heights, "32FC1", header)
        self._write(topics.HEIGHTMAP, image)
        self.session.hear_frame(self.now, self.now, images.read_heightmap(image, self.cell))
        if dusty and math.isfinite(flow := float(simulator.metered_flow())):
            self._write(topics.FLOW, Float64(data=flow))
            self.session.hear_flow(self.now, flow)
        truth = msg.Truth(
            header=header,
            surface=messages.to_floats(surface),
            substrate=messages.to_floats(simulator.world.substrate.numpy()),
            sprayed=float(simulator.sprayed),
        )
        self._write(topics.TRUTH, truth)

    def _photograph(self, renderer: Renderer, surface: NDArray, dust: Dust | None) -> NDArray:
        header, scene = messages.to_header(self.now, "camera"), (surface, self._xy, dust)
        stereo = len(self.feed.streams) == 2
        pictures: list[NDArray] = [*renderer.stereo(*scene)] if stereo else [renderer.depth(*scene)]
        for side, (image_topic, info_topic) in enumerate(self.feed.streams):
            info = images.to_camera_info((renderer.left, renderer.right)[side], header)
            image = images.to_image(pictures[side], "mono8" if stereo else "32FC1", header)
            self._write(info_topic, info)
            self._write(image_topic, image)
            self.feed.add_info(side, info)
            heights = self.feed.add_image(side, image, self.now)
        assert heights is not None  # the last image completes its pair
        return heights

    def _decide(self) -> None:
        self.now += 1e-3  # a belief comes after its frame
        self.session.prepare(self.now)
        belief, outlook = self.session.update(self.now)
        header, self.outlook = messages.to_header(self.now), outlook
        self._write(bag_format.INTAKE, self.session.intake(header))
        self.periods += 1
        if belief is None:
            return
        proposals = [agent.propose(belief.features) for agent in self.agents]
        decision = self.arbiter.decide(belief.course, proposals)
        message = msg.Decision(
            header=header,
            outlook=messages.to_outlook(outlook),
            velocity=np.array(decision.velocity, np.float64),
            advance=decision.advance,
            weights=messages.to_floats(decision.weights),
        )
        self._write(topics.DECISION, message)
        self.session.hear_decision(self.now, message.advance, message.velocity)

        to_entry = outlook.entry - self._xy
        if self.state is State.READY and self.periods >= SCAN_PERIODS:
            self.state, self.started = State.APPROACHING, self.now
        elif self.state is not State.READY and outlook.done:
            self.state = State.DONE if outlook.verdict else State.INSPECTING
            self.velocity = shorten(to_entry, self.cell.nozzle.max_speed / 2) * outlook.blind
            self.periods_done += self.state is State.DONE
        elif self.state is State.APPROACHING and math.hypot(*to_entry) > self.cell.spray.sigma / 5:
            speed = to_entry / (2 * self.cell.control.period)
            self.velocity = shorten(speed, self.cell.nozzle.max_speed / 2)
        elif self.state is not State.READY:
            self.state, self.velocity = State.SPRAYING, message.velocity
        self.now += 1e-3

    @property
    def _xy(self) -> NDArray:
        return self.simulator.position[0].numpy().astype(float)

    def _name(self, topic: Topic) -> str:
        return topic.name if topic.name.startswith("/") else f"{SIM_NAMESPACE}/{topic.name}"

    def _write(self, topic: Topic, message: object) -> None:
        time = round(1e9 * self.now)
        self.writer.add(self._name(topic), serialize_message(message), time, time)
