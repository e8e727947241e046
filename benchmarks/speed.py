"""Times each feature as users call it, and prints the rows of the tables in docs/speed.md.

    python benchmarks/speed.py [--only decision graph ...] [--write]

The machine should be otherwise idle. Everything but the graph and the training runs on one core.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import re
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import speed_graph
import speed_training
import torch
import tyro
from rig import cell as mock_cell
from speed_cases import PANEL, SIZES, WALL_CAMERA, Row, untrained

from arepo_core import Controller, Workcell
from arepo_core.methods import METHODS
from arepo_core.perception.stereo import StereoMapper
from arepo_core.policy.model import Model
from arepo_core.steering.staging import Staging
from arepo_sim.rendering import Renderer
from arepo_sim.scenarios import DUST_1
from arepo_sim.simulator import Simulator

PAGE = Path(__file__).resolve().parents[1] / "docs/speed.md"


def median_ms(function: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return 1e3 * float(np.median(times))


def decision_ms(cell: Workcell, steps: int, model: Model | None = None) -> float:
    """The median over the start of a job. The job is then sprayed again, with nothing between."""
    simulator, controller = Simulator(cell, DUST_1, seed=7), Controller(cell, model)
    start = simulator.scan()[0].numpy(), np.zeros(2)
    command, inputs = controller.reset(*start), []
    for _ in range(steps):
        simulator.move(command.velocity[None], cell.control.period)
        inputs.append((simulator.look()[0].numpy(), simulator.position[0].numpy()))
        command = controller.step(*inputs[-1])
    controller.reset(*start)
    again = iter(inputs)
    return median_ms(lambda: controller.step(*next(again)), steps)


def decision() -> Iterator[Row]:
    yield Row("One decision on the panel, ms", decision_ms(PANEL, 300))
    eight = decision_ms(PANEL, 300, untrained("arepo-8-agents"))
    yield Row("One decision on the panel with 8 agents, ms", eight)
    for name, cell in SIZES.items():
        began = time.perf_counter()
        Controller(cell).reset(np.zeros(cell.surface.shape), (0, 0))
        yield Row(f"Planning {name}, s", time.perf_counter() - began)
        yield Row(f"One decision on {name}, ms", decision_ms(cell, 25))


def replan() -> Iterator[Row]:
    """The last coat over smooth errors, and then a mend of the thinnest twentieth of the cells."""
    for name, cell in {"the panel": PANEL, "16 x 4 m": SIZES["16 x 4 m"]}.items():
        errors = Simulator(cell, DUST_1, seed=7).surface[0].numpy()
        heights, variance = 0.042 + errors / 2, np.full_like(errors, 1e-7)
        staging = Staging(cell, METHODS["arepo"], True, heights, variance, None)
        coat = median_ms(partial(staging.next_coat, (0.0, 0.0)), 1)
        yield Row(f"Planning the next coat on {name}, s", coat / 1e3)
        maps = -0.0035 - errors, 0.004 - errors.clip(max=0.002), errors < -0.005
        mend = median_ms(partial(staging.mend, *maps, (0.0, 0.0), True), 1)
        yield Row(f"Planning a mend on {name}, s", mend / 1e3)


def stereo() -> Iterator[Row]:
    cv2.setNumThreads(1)
    cell = SIZES["16 x 4 m"].changed(camera=WALL_CAMERA)
    renderer, truth = Renderer(cell, 7), 0.025 + 3 * Simulator(cell, DUST_1).surface[0].numpy()
    mapper = StereoMapper(cell, renderer.left, renderer.right, renderer.pose)
    images = renderer.stereo(truth)
    yield Row("Mapping a 720p stereo pair of 16 x 4 m, ms", median_ms(lambda: mapper(*images), 15))
    error = np.sqrt(np.nanmean((mapper(*images) - truth) ** 2))
    yield Row("The error of that heightmap, mm rms", 1e3 * error)


def simulator() -> Iterator[Row]:
    def microseconds(jobs: int) -> float:
        plant, velocity = Simulator(PANEL, DUST_1, jobs), torch.full((jobs, 2), 0.02)
        return 1e3 * median_ms(lambda: (plant.move(velocity, 0.25), plant.look()), 50) / jobs

    with torch.inference_mode():
        yield Row(
            "A simulated step in a batch of 128, µs", microseconds(128), "Alone", microseconds(1)
        )


def command_line() -> Iterator[Row]:
    command = [*mock_cell.AREPO, "--help"]
    yield Row("`arepo --help`, ms", median_ms(lambda: subprocess.check_output(command), 9))


PARTS = {
    "decision": decision,
    "replan": replan,
    "stereo": stereo,
    "simulator": simulator,
    "help": command_line,
    "graph": speed_graph.small,
    "large-graph": speed_graph.large,
    "training": speed_training.race,
    "torchrun": speed_training.two_processes,
}


def main(only: tuple[Literal[tuple(PARTS)], ...] = (), write: bool = False) -> None:
    """With `write`, each row also takes the place of the one of its name in docs/speed.md."""
    for name in only or PARTS:
        for row in PARTS[name]():
            print(row, flush=True)
            if write:
                old = rf"^\| {re.escape(row.what)} \|.*"
                page, count = re.subn(old, str(row), PAGE.read_text(), flags=re.MULTILINE)
                assert count == 1, f"{PAGE} has {count} rows of this name"
                PAGE.write_text(page)


if __name__ == "__main__":
    tyro.cli(main)
