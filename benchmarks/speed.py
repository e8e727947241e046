"""Times each feature as users call it, on small and large inputs, beside its peer in the same run.

    pip install '.[benchmarks]'
    python benchmarks/speed.py [--only decision stereo ...]

The machine should be otherwise idle. Everything but the graph and the training runs on one core.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

import cv2
import numpy as np
import speed_graph
import speed_training
import stereo as stereo_benchmark
import torch
import tyro
from rig import cell as mock_cell
from speed_cases import PANEL, SIZES, Row, untrained

from arepo_core import Controller, Workcell
from arepo_core.methods import method_named
from arepo_core.perception.stereo import StereoMapper
from arepo_core.policy.linker import consult
from arepo_core.policy.model import Model
from arepo_core.policy.networks import Networks, monte_carlo_variance
from arepo_sim.rendering import Renderer
from arepo_sim.scenarios import DUST_1
from arepo_sim.simulator import Simulator


def median_ms(function: Callable[[], Any], runs: int) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return 1e3 * float(np.median(times))


def decision_ms(cell: Workcell, model: Model | None, method: str | None, steps: int) -> float:
    """The median over the start of a job. The job is then sprayed again, with nothing between."""
    simulator, controller = Simulator(cell, DUST_1, seed=7), Controller(cell, model, method)
    start = simulator.scan()[0].numpy(), np.zeros(2)
    command, inputs = controller.reset(*start), []
    for _ in range(steps):
        simulator.move(command.velocity[None], cell.control.period)
        inputs.append((simulator.look()[0].numpy(), simulator.position[0].numpy()))
        command = controller.step(*inputs[-1])
    controller.reset(*start)
    again = iter(inputs)
    return median_ms(lambda: controller.step(*next(again)), steps)


@torch.inference_mode()
def one_at_a_time(agents: list[Networks], features: torch.Tensor) -> None:
    for agent in agents:
        state = agent.encode(features)
        agent.policy(state)
        mean, log_deviation = agent.posterior(state)
        draws = agent.weights["draws"][0, 0]
        decoded = [agent.decode(mean + log_deviation.exp() * draw) for draw in draws]
        monte_carlo_variance(*(torch.stack(parts, -2) for parts in zip(*decoded, strict=True)))


def decision() -> Iterator[Row]:
    model, ours = Model.load(), decision_ms(PANEL, None, None, 300)
    yield Row("One decision, ms", ours, "`planner`", decision_ms(PANEL, None, "planner", 300))
    method, features = method_named(model.method), np.full((1, 1, 1078), 0.5, np.float32)
    agents = [
        Networks(method, {k: torch.tensor(v[n : n + 1]) for k, v in model.weights.items()})
        for n in range(model.agents)
    ]
    eager = median_ms(lambda: one_at_a_time(agents, torch.tensor(features)), 300)
    together = median_ms(lambda: consult(Networks(method, model.weights), features), 300)
    yield Row("Its networks alone, ms", together, "Eager torch, one at a time", eager)
    eight = decision_ms(PANEL, untrained("arepo-8-agents"), None, 300)
    yield Row("One decision of 8 agents, ms", eight)
    for name, cell in SIZES.items():
        began = time.perf_counter()
        Controller(cell).reset(np.zeros(cell.surface.shape), (0, 0))
        yield Row(f"Planning {name}, s", time.perf_counter() - began)
        times = (decision_ms(cell, None, method, 25) for method in ("arepo", "planner"))
        yield Row(f"One decision on {name}, ms", next(times), "`planner`", next(times))


def stereo() -> Iterator[Row]:
    cv2.setNumThreads(1)
    for name, cell in {"the panel": PANEL, "16 x 4 m": SIZES["16 x 4 m"]}.items():
        cell = cell if cell is PANEL else cell.changed(camera={"position": (8, 2, 12)})
        renderer, truth = Renderer(cell, 7), 0.025 + 3 * Simulator(cell, DUST_1).surface[0].numpy()
        cameras, images = (renderer.left, renderer.right, renderer.pose), renderer.stereo(truth)
        case = stereo_benchmark.Case(cell, cameras, images, truth)
        ours = StereoMapper(cell, *cameras)
        peer = stereo_benchmark.Sgbm(case, stereo_benchmark.TUNED["Sand on the panel"])
        times = [median_ms(lambda f=f, i=images: f(*i), 15) for f in (ours, peer.match)]
        errors = [stereo_benchmark.rms(stereo_benchmark.errors_mm([case], f)) for f in (ours, peer)]
        yield Row(f"720p stereo of {name}, ms", times[0], "SGBM, tuned", times[1])
        yield Row("Its error, mm rms", errors[0], "SGBM, tuned", errors[1])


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
    "stereo": stereo,
    "simulator": simulator,
    "help": command_line,
    "graph": speed_graph.small,
    "large-graph": speed_graph.large,
    "training": speed_training.race,
    "torchrun": speed_training.two_processes,
}


def main(only: tuple[Literal[tuple(PARTS)], ...] = ()) -> None:
    print("| What | arepo | Peer | Its figure | Peer over arepo |\n|---|---|---|---|---|")
    for name in only or PARTS:
        for row in PARTS[name]():
            print(row, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
