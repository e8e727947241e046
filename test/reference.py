"""The benchmark's task in plain numpy, sharing no code with the product's simulator."""

import numpy as np
from scipy.ndimage import gaussian_filter

from arepo_core import Workcell
from arepo_core.storage.user_files import shipped

PANEL = Workcell.load(shipped("config/panel.yaml"))


def panel(width, height, **surface):
    return PANEL.changed(surface={"width": width, "height": height, **surface})


class Job:
    def __init__(self, cell, seed, dropped=0.65, plume=0.15, steady=False, relief=0.003):
        self.cell, self.dropped, self.plume, self.steady = cell, dropped, plume, steady
        self.random = np.random.default_rng(seed)
        surface = cell.surface
        self.y, self.x = (np.indices(surface.shape) + 0.5) * surface.resolution
        blur = 2 * cell.spray.sigma / surface.resolution
        field = gaussian_filter(self.random.normal(size=surface.shape), blur)
        self.substrate = relief * (field - field.mean()) / field.std()
        self.surface = self.substrate.copy()
        self.position, self.velocity = np.zeros(2), np.zeros(2)
        self.wander = self.random.normal(0, 0.1, 2)
        self.factor, self.sprayed = self.draw_flow(), 0.0
        self.pump, self.pump_lag, self.dust, self.time = cell.spray.flow, 1.0, 1.0, 0.0

    def draw_flow(self):
        return 1.0 if self.steady else 1.5 ** self.random.uniform(-1, 1)

    def scan(self):
        return self.surface + self.random.normal(0, self.cell.camera.noise / 3, self.x.shape)

    def spray(self, command, duration, substeps=5, valve=True, told=None):
        """Returns the flow during the move."""
        nozzle, spray, step = self.cell.nozzle, self.cell.spray, duration / substeps
        command = command * min(1, nozzle.max_speed / (np.hypot(*command) + 1e-12))
        told, flow = spray.flow if told is None else told, 0.0
        for _ in range(substeps):
            self.pump += (told - self.pump) * (1 - np.exp(-step / self.pump_lag))
            volume = self.pump * self.factor * step * valve
            flow += volume / duration
            change = command - self.velocity
            self.velocity += change * min(
                1, nozzle.max_acceleration * step / (np.hypot(*change) + 1e-12)
            )
            self.position = np.clip(self.position + self.velocity * step, *self.cell.fence)
            squared = (self.x - self.position[0]) ** 2 + (self.y - self.position[1]) ** 2
            footprint = np.exp(-squared / (2 * spray.sigma**2)) / (2 * np.pi * spray.sigma**2)
            self.surface += volume * (1 - spray.rebound) * footprint
        self.sprayed += flow * duration
        self.time += duration
        self.dust = 1.0 if valve else self.dust * np.exp(-duration / 3)
        if self.random.random() < duration / self.cell.control.period / 32:
            self.factor = self.draw_flow()
        return flow

    def frame(self):
        self.wander = 0.9 * self.wander + self.random.normal(0, 0.1 * 0.19**0.5, 2)
        centre = self.position + self.wander
        distance = np.hypot(self.x - centre[0], self.y - centre[1])
        hidden = distance < np.quantile(distance, self.plume * self.dust)
        hidden |= self.random.random(self.x.shape) < self.dropped * self.dust
        noisy = self.surface + self.random.normal(0, self.cell.camera.noise, self.x.shape)
        return np.where(hidden, np.nan, noisy)

    def run(self, controller, until="truth", metered=False):
        """Spray until the true mean is on target, or until "done". Returns every command."""
        commands = [controller.reset(self.scan(), self.position)]
        target = self.cell.surface.target_thickness
        while not (commands[-1].done if until == "done" else self.surface.mean() >= target):
            flow = self.spray(commands[-1].velocity, self.cell.control.period)
            reading = flow * self.random.normal(1, 0.02) if metered else None
            commands.append(controller.step(self.frame(), self.position, reading))
            assert len(commands) < 5000
        return commands

    def finish(self, controller, metered=False, each=lambda command: None):
        """Obey the valve and the pump until the job ends. Returns every command."""
        self.dust, period = 0.0, self.cell.control.period
        commands = [controller.reset(self.scan(), self.position)]
        while not (command := commands[-1]).done:
            each(command)
            flow = self.spray(command.velocity, period, 5, command.valve, command.flow_command)
            reading = flow * self.random.normal(1, 0.02) if metered else None
            commands.append(controller.step(self.frame(), self.position, reading))
            assert len(commands) < 20000
        return commands
