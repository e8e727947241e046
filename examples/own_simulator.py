"""A simulator for training over topics that shares no physics with arepo's. Replace `spray`.

python examples/own_simulator.py WORKCELL
"""

import array
import os
import sys
from contextlib import suppress

import numpy as np
import rclpy
from arepo.msg import StepCommand, StepResult
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node

from arepo_core import Workcell
from arepo_ros.network import local_network

SUBSTEPS = 5
RELIEF = 0.05  # of the target
DROPPED = 0.65  # share of the cells that dust hides, besides the plume


class OwnSimulator(Node):
    def __init__(self, cell: Workcell) -> None:
        super().__init__("own_simulator", namespace="/arepo_sim")
        self.cell = cell
        self.x, self.y = np.meshgrid(cell.surface.x, cell.surface.y)
        self.result_out = self.create_publisher(StepResult, "train/result", 1)
        self.create_subscription(StepCommand, "train/command", self.on_command, 1)

    def on_command(self, command: StepCommand) -> None:
        if command.step == 0:
            self.begin(len(command.restart), command.seed)
        for job in np.flatnonzero(command.restart):
            self.restart(job)
        if command.duration:
            self.spray(np.reshape(command.velocity, (-1, 2)), command.duration)
        self.result_out.publish(self.result(command.step))

    def begin(self, jobs: int, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.surface = np.zeros((jobs, *self.x.shape))
        self.position, self.velocity = np.zeros((jobs, 2)), np.zeros((jobs, 2))
        self.sprayed, self.flow = np.zeros(jobs), np.zeros(jobs)

    def restart(self, job: int) -> None:
        across, along = self.random.normal(0, 0.4 / self.cell.spray.sigma, 2)
        waves = np.sin(across * self.x + along * self.y + self.random.uniform(0, 2 * np.pi))
        self.surface[job] = RELIEF * self.cell.surface.target_thickness * waves
        self.position[job] = self.velocity[job] = self.sprayed[job] = 0
        self.flow[job] = self.cell.spray.flow * self.random.uniform(0.7, 1.4)

    def spray(self, command: np.ndarray, duration: float) -> None:
        """Follow `command` [jobs, 2], in m/s, within the nozzle's acceleration and the fence."""
        spray, dt = self.cell.spray, duration / SUBSTEPS
        for _ in range(SUBSTEPS):
            change = command - self.velocity
            needed = np.linalg.norm(change, axis=1, keepdims=True) / dt
            self.velocity += change / np.maximum(needed / self.cell.nozzle.max_acceleration, 1)
            before = self.position
            self.position = np.clip(before + self.velocity * dt, *self.cell.fence)
            bell = np.exp(-0.5 * self.sigmas_from((before + self.position) / 2) ** 2)
            peak = self.flow * dt * (1 - spray.rebound) / (2 * np.pi * spray.sigma**2)
            self.surface += peak[:, None, None] * bell
        self.sprayed += self.flow * duration

    def sigmas_from(self, points: np.ndarray) -> np.ndarray:
        """[jobs, rows, columns], each cell's distance from `points` [jobs, 2]."""
        x, y = points.T[..., None, None]
        return np.hypot(self.x - x, self.y - y) / self.cell.spray.sigma

    def result(self, step: int) -> StepResult:
        seen = self.random.normal(self.surface, self.cell.camera.noise)
        hidden = (self.sigmas_from(self.position) < 3) | (self.random.random(seen.shape) < DROPPED)
        return StepResult(
            step=step,
            heightmap=floats(np.where(hidden, np.nan, seen)),
            surface=floats(self.surface),
            position=floats(self.position),
            sprayed=floats(self.sprayed),
        )


def floats(values: np.ndarray) -> array.array:
    """rclpy checks any other sequence number by number."""
    return array.array("f", values.astype(np.float32).tobytes())


if __name__ == "__main__":
    os.environ.update(local_network())
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(OwnSimulator(Workcell.load(sys.argv[1])))
