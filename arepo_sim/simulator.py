"""A batch of spraying jobs in torch: the arm, the deposit, the flow and what the camera sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arepo_core.arm.odometry import SUBSTEPS, travel
from arepo_core.arrays import merge, shorten
from arepo_core.geometry.panel import midpoints
from arepo_core.spray.deposit import bell
from arepo_core.spray.shapes import TrueFootprint, terms_of
from arepo_core.workcell import Workcell
from arepo_sim.plant import Plant, Truth
from arepo_sim.scenarios import Scenario

FLOW_REDRAW = 1 / 32  # probability in one period
PLUME_MEMORY = 0.9  # of its offset from the nozzle, over one period
METER_NOISE = 0.02
# A piston pump's stroke, the dip in flow that ends it, both in s, and the share of flow in the dip.
PISTON_LEAST, PISTON_MOST = (2.0, 0.3, 0.0), (5.0, 0.6, 0.5)


@dataclass
class World(Truth):
    """The true state of each simulated job."""

    velocity: Tensor  # [jobs, 2] m/s
    command: Tensor  # [jobs, 2] m/s, the last
    flow: Tensor  # [jobs] factor on the nominal flow, from now on
    last_flow: Tensor  # [jobs] that factor during the last move
    piston: Tensor  # [jobs, 3] the pump's stroke, dip and flow in the dip, as in PISTON_LEAST
    stroke_time: Tensor  # [jobs, 1] s since the stroke began
    plume_offset: Tensor  # [jobs, 2] m from the nozzle
    past_surfaces: Tensor  # [jobs, looks, rows, columns], newest first, for late frames
    past_positions: Tensor  # [jobs, looks, 2]


class Simulator(Plant):
    """Plays a batch of cells: their arms, pumps, surfaces and cameras.

    `scenario` is one for all jobs or one for each. `substrate` replaces the random ones.
    """

    world: World

    def __init__(
        self,
        cell: Workcell,
        scenario: Scenario | Sequence[Scenario],
        batch: int = 1,
        seed: int = 0,
        device: str = "cpu",
        substrate: NDArray | None = None,
    ) -> None:
        scenarios = [scenario] * batch if isinstance(scenario, Scenario) else list(scenario)
        super().__init__(cell, len(scenarios), seed, device)
        self.scenarios = scenarios
        self._given_substrate = None if substrate is None else self._tensor(substrate)
        self._each = {
            field.name: self._tensor([getattr(s, field.name) for s in scenarios])[:, None]
            for field in fields(Scenario)
            if field.type is not str
        }
        self._any = {name: bool(values.any()) for name, values in self._each.items()}
        self._footprint = TrueFootprint(
            self._tensor(terms_of([scenario.shape for scenario in scenarios])),
            *(self._each[name] for name in ("footprint_scale", "ovality", "off_axis")),
        )
        delay = self._each["frame_delay"] / cell.control.period
        ages = torch.arange(math.ceil(delay.max()) + 1, device=device)
        self._age_weights = (1 - (ages - delay).abs()).clip(min=0)
        self._hidden_cells = (self._each["plume"] * self.panel.mask.numel()).round().long()
        self._piston_range = self._tensor([PISTON_LEAST, PISTON_MOST])
        self.world = self._new_world()

    @property
    def plume(self) -> Tensor:
        """[jobs, 2] the plume's centre in the last frame."""
        return self._delayed(self.world.past_positions) + self.world.plume_offset

    def restart(self, where: Tensor) -> None:
        self.world = merge(where, self._new_world(), self.world)

    def move(self, velocity: Tensor | NDArray, duration: float, spraying: float = 1.0) -> None:
        """`duration` is a period at most. `spraying` is a factor on the flow; 0 shuts it off."""
        world, each, spray = self.world, self._each, self.cell.spray
        response = 1 - torch.exp(-duration / SUBSTEPS / each["arm_lag"].clip(min=1e-6))
        command = shorten(self._tensor(velocity), self.cell.nozzle.max_speed) * each["arm_speed"]
        commands = [command] * SUBSTEPS
        if self._any["command_delay"]:
            late = each["command_delay"] * (0.5 + self._uniform(1)) * (SUBSTEPS / duration)
            commands = [command.lerp(world.command, (late - n).clip(0, 1)) for n in range(SUBSTEPS)]
        world.command = command
        path, world.velocity = travel(
            self.panel, world.position, world.velocity, commands, duration, response
        )
        world.position = path[:, -1]
        volume = world.flow * (spray.flow * duration * spraying)
        placed = volume[:, None] * (1 - spray.rebound) * (1 - each["rebound"])
        world.last_flow = world.flow
        if self._any["piston"]:
            delivered = self._pump(duration)
            placed, share = placed * delivered, delivered.mean(1)
            volume, world.last_flow = volume * share, world.flow * share
        laid = self._footprint.deposit(self.panel, midpoints(path), placed / SUBSTEPS)
        world.surface = world.surface + laid
        world.sprayed = world.sprayed + volume
        if self._any["repose_slope"]:
            world.surface = world.surface + self._slide()
        holds = (1 - FLOW_REDRAW) ** (duration / self.cell.control.period)
        world.flow = torch.where(self._uniform() < holds, world.flow, self._draw_flow())

    def look(self) -> Tensor:
        world, each, shape = self.world, self._each, self.cell.surface.shape
        world.past_surfaces = torch.cat([world.surface[:, None], world.past_surfaces[:, :-1]], 1)
        world.past_positions = torch.cat([world.position[:, None], world.past_positions[:, :-1]], 1)
        wander = self.cell.spray.sigma * math.sqrt(1 - PLUME_MEMORY**2) * self._normal(2)
        world.plume_offset = PLUME_MEMORY * world.plume_offset + wander
        noise = self.cell.camera.noise * each["noise_scale"][..., None] * self._normal(*shape)
        frame = self._distorted(self._delayed(world.past_surfaces)) + noise
        in_plume, chance = self._in_plume(), self._uniform(*shape)
        frame = frame.masked_fill(in_plume | (chance < each["dropped"][..., None]), torch.nan)
        if self._any["false_returns"]:
            ghost = world.surface + self.cell.surface.target_thickness * self._uniform(*shape)
            frame = torch.where(
                in_plume & (chance < each["false_returns"][..., None]), ghost, frame
            )
        return frame

    def metered_flow(self) -> Tensor:
        reading = self.cell.spray.flow * self.world.last_flow * (1 + METER_NOISE * self._normal())
        return reading.masked_fill(self._each["metered"][:, 0] == 0, torch.nan)

    def _pump(self, duration: float) -> Tensor:
        """Run the piston on. Returns [jobs, SUBSTEPS], the share of the flow that it delivers."""
        world, substep = self.world, duration / SUBSTEPS
        stroke, dip, flow_in_dip = world.piston.split(1, 1)
        times = world.stroke_time + substep * torch.arange(SUBSTEPS + 1, device=self.device)
        strokes = (times / stroke).floor()
        in_dips = strokes * dip + (times - strokes * stroke - (stroke - dip)).clip(min=0)
        world.stroke_time = times[:, -1:] % stroke
        return 1 - self._each["piston"] * (1 - flow_in_dip) * (in_dips.diff() / substep).clip(0, 1)

    def _distorted(self, frame: Tensor) -> Tensor:
        """`frame` as a faulty camera gives it."""
        surface, x, y = self.cell.surface, self.panel.x, self.panel.y
        each = {name: values[..., None] for name, values in self._each.items() if self._any[name]}
        if "ripple" in each:
            frame = frame + self._smooth_field(self._each["ripple"])
        if "drift" in each:
            laid = self.panel.mean(self.surface - self.world.substrate)[:, None, None]
            tilt = (x / surface.width + y[:, None] / surface.height) / 2
            frame = frame + each["drift"] * laid * tilt
        if "stretch" in each:
            frame = frame * (1 + each["stretch"])
        if "misplaced" in each:
            moved = torch.nn.functional.pad(frame, (1, -1), value=torch.nan)
            frame = torch.where(each["misplaced"] > 0, moved, frame)
        if "blind" in each:
            frame = frame.masked_fill(x < each["blind"] * surface.width, torch.nan)
        return frame

    def _new_world(self) -> World:
        substrate, flow = self._draw_substrate(), self._draw_flow()
        origin = torch.zeros(self.jobs, 2, device=self.device)
        looks = self._age_weights.shape[1]
        # Drawn only where needed, so that a seed gives the other scenarios the jobs it always has.
        pump = self._uniform(4) if self._any["piston"] else origin.repeat(1, 2)
        piston = self._piston_range[0].lerp(self._piston_range[1], pump[:, :3])
        return World(
            substrate=substrate,
            surface=substrate,
            position=origin,
            velocity=origin,
            command=origin,
            flow=flow,
            last_flow=flow,
            piston=piston,
            stroke_time=piston[:, :1] * pump[:, 3:],
            sprayed=torch.zeros_like(flow),
            plume_offset=self.cell.spray.sigma * self._normal(2),
            past_surfaces=substrate[:, None].repeat(1, looks, 1, 1),
            past_positions=origin[:, None].repeat(1, looks, 1),
        )

    def _draw_substrate(self) -> Tensor:
        if self._given_substrate is not None:
            return self._given_substrate.repeat(self.jobs, 1, 1)
        surface, relief = self.cell.surface, self._each["relief"]
        if surface.relief is not None:
            relief = torch.full_like(relief, surface.relief / surface.target_thickness)
        return self._smooth_field(relief)

    def _smooth_field(self, relief: Tensor) -> Tensor:
        """White noise blurred over two footprint sigmas, with an rms of `relief` targets."""
        blur = 2 * self.cell.spray.sigma

        def smoothing(centres: Tensor, pitch: float) -> Tensor:
            margin = math.ceil(3 * blur / pitch)  # noise beyond the edges keeps the field uniform
            sources = (
                torch.arange(-margin, len(centres) + margin, device=self.device) + 0.5
            ) * pitch
            return bell(centres[:, None] - sources, blur)

        along_x, along_y = map(smoothing, (self.panel.x, self.panel.y), self.cell.surface.pitch)
        field = along_y @ self._normal(along_y.shape[1], along_x.shape[1]) @ along_x.T
        field = field - field.mean((1, 2), keepdim=True)
        rms = relief[..., None] * self.cell.surface.target_thickness
        return field * rms / field.std((1, 2), correction=0, keepdim=True)

    def _draw_flow(self) -> Tensor:
        level, spread = self._each["flow_level"][:, 0], self._each["flow_spread"][:, 0]
        return level * spread ** (2 * self._uniform() - 1)

    def _slide(self) -> Tensor:
        """The change in height as loose material runs down slopes that are too steep."""
        world, slope = self.world, self._each["repose_slope"][..., None]
        loose = (world.surface - world.substrate).clip(min=0) * (slope > 0)
        change = torch.zeros_like(loose)
        for axis, pitch in zip((2, 1), self.cell.surface.pitch, strict=True):
            pairs, rise = loose.shape[axis] - 1, world.surface.diff(dim=axis)
            excess = rise - rise.clip(-slope * pitch, slope * pitch)
            # A quarter for each of four neighbours, so that no cell gives more than it has.
            moved = excess.clip(-loose.narrow(axis, 0, pairs), loose.narrow(axis, 1, pairs)) / 4
            change.narrow(axis, 0, pairs).add_(moved)
            change.narrow(axis, 1, pairs).sub_(moved)
        return change

    def _in_plume(self) -> Tensor:
        centre = self.plume
        along_x, along_y = self.panel.x - centre[:, :1], self.panel.y - centre[:, 1:]
        distance = along_y[:, :, None] ** 2 + along_x[:, None] ** 2
        flat = distance.flatten(1)
        # On a processor, numpy sorts ten times as fast.
        ranked = torch.from_numpy(np.sort(flat.numpy())) if flat.is_cpu else flat.sort().values
        edge = ranked.gather(1, (self._hidden_cells - 1).clip(min=0))
        return (distance <= edge[..., None]) & (self._hidden_cells > 0)[..., None]

    def _delayed(self, history: Tensor) -> Tensor:
        weights = self._age_weights.reshape(*history.shape[:2], *[1] * (history.ndim - 2))
        return (weights * history).sum(1)

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(self.jobs, *shape, generator=self.generator, device=self.device)
