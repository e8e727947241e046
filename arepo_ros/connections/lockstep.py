"""Training's side of the lock step with a simulator on topics: one command, then one result."""

import queue
import time
from collections.abc import Callable

import numpy as np
import torch
from arepo.msg import StepCommand, StepResult
from torch import Tensor

from arepo_core.errors import InputError
from arepo_core.geometry.height_range import outside
from arepo_core.workcell import Workcell
from arepo_ros.conversions import messages
from arepo_ros.topics import Topic
from arepo_sim.plant import Plant, Truth

COMMAND = Topic("train/command", StepCommand)
RESULT = Topic("train/result", StepResult)

GREETING_INTERVAL = 1.0  # s between greetings to a simulator that may not have started yet
PATIENCE = 120  # s for one step, which a user's simulator may take long over


class LinkClosedError(Exception):
    """The node is ending, and so must the training that waits for it."""


class SimulatorLink:
    """Sends a simulator one command at a time, and waits for its result.

    Training calls `greet` and `exchange` on its thread, and the node the rest on its own.
    """

    def __init__(
        self,
        send: Callable[[StepCommand], None],
        log: Callable[[str], object],
        patience: float = PATIENCE,
    ) -> None:
        self._send, self._log, self._patience = send, log, patience
        self._results: queue.SimpleQueue[StepResult | None] = queue.SimpleQueue()

    def receive(self, result: StepResult) -> None:
        self._results.put(result)

    def close(self) -> None:
        self._results.put(None)

    def greet(self, command: StepCommand) -> None:
        """Repeat `command` until it is answered. From then on, reliable topics lose nothing."""
        while self._ask(command, GREETING_INTERVAL) is None:
            self._log(f"waiting for a simulator to answer {COMMAND.name} on {RESULT.name}")

    def exchange(self, command: StepCommand) -> StepResult:
        if (result := self._ask(command, self._patience)) is None:
            raise InputError(
                f"the simulator did not answer step {command.step} within {self._patience:g} s; "
                "starting again resumes from the last checkpoint"
            )
        return result

    def _ask(self, command: StepCommand, patience: float) -> StepResult | None:
        self._send(command)
        deadline = time.monotonic() + patience
        while True:
            try:
                result = self._results.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                return None
            if result is None:
                raise LinkClosedError
            if result.step == command.step:
                return result
            if result.step:  # late answers to the greeting are expected
                raise InputError(
                    f"{RESULT.name} answered step {result.step} during step {command.step}: "
                    "exactly one simulator must answer each command, once"
                )


class TopicPlant(Plant):
    """Jobs that a simulator at the other end of `link` carries out."""

    def __init__(self, cell: Workcell, jobs: int, seed: int, link: SimulatorLink) -> None:
        super().__init__(cell, jobs, seed, "cpu")
        self._link, self._seed, self._step = link, seed, 0
        every = torch.ones(jobs, dtype=torch.bool)
        link.greet(self._command(every, torch.zeros(jobs, 2), 0.0))
        blank = torch.zeros(jobs, *cell.surface.shape)
        self.world = Truth(blank, blank, torch.zeros(jobs, 2), torch.zeros(jobs))
        self.restart(every)

    def restart(self, where: Tensor) -> None:
        if where.any():
            self._advance(where, torch.zeros(self.jobs, 2), 0.0)
            world = self.world
            world.substrate = torch.where(where[:, None, None], world.surface, world.substrate)

    def move(self, velocity: Tensor, duration: float) -> None:
        self._advance(torch.zeros(self.jobs, dtype=torch.bool), velocity, duration)

    def look(self) -> Tensor:
        heights = self._read("heightmap", *self.cell.surface.shape, gaps=True)
        # As on the robot, what cannot be surface is unseen.
        return heights.masked_fill(outside(heights, self.cell.height_range), torch.nan)

    def metered_flow(self) -> Tensor:
        if not self._result.flow:
            return torch.full((self.jobs,), torch.nan)
        return self._read("flow", gaps=True)

    def _command(self, restart: Tensor, velocity: Tensor, duration: float) -> StepCommand:
        return StepCommand(
            step=self._step,
            seed=self._seed,
            restart=restart.tolist(),
            velocity=messages.to_floats(velocity.numpy()),
            duration=duration,
        )

    def _advance(self, restart: Tensor, velocity: Tensor, duration: float) -> None:
        self._step += 1
        self._result = self._link.exchange(self._command(restart, velocity, duration))
        self.world.surface = self._read("surface", *self.cell.surface.shape)
        self.world.position, self.world.sprayed = self._read("position", 2), self._read("sprayed")

    def _read(self, field: str, *shape: int, gaps: bool = False) -> Tensor:
        """[jobs, *shape] of the last result. With `gaps`, what is not finite is NaN."""
        values, shape = messages.read_floats(getattr(self._result, field)), (self.jobs, *shape)
        if values.size != np.prod(shape):
            raise InputError(
                f"the simulator's {field} has {values.size} numbers; "
                f"the jobs and the workcell need {' x '.join(map(str, shape))}"
            )
        if not gaps and not np.isfinite(values).all():
            raise InputError(f"the simulator's {field} is not finite at step {self._step}")
        return torch.from_numpy(np.where(np.isfinite(values), values, np.nan).reshape(shape))
