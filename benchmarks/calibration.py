"""The figures of docs/calibration.md: `arepo calibrate` on rendered scans of simulated sprays.

OMP_NUM_THREADS=1 python benchmarks/calibration.py [--seeds 5]
"""

import contextlib
import io
import itertools
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
import tyro
from scipy.spatial.transform import Rotation

from arepo_cli.calibrate import calibrate
from arepo_core.perception.camera import Floats
from arepo_core.spray.shapes import SHAPES
from arepo_core.workcell import Workcell
from arepo_sim.rendering import Renderer
from arepo_sim.scenarios import BENCHMARK
from arepo_sim.simulator import Simulator

GUESS = Path(__file__).resolve().parents[1] / "config/panel.yaml"
# Degrees about the camera's own x, y and z. The frame lies in the surface, so a wall differs from
# a floor only in where a camera can stand: low down and to one side, out of the arm's way.
MOUNTS = {"overhead": (0, 0, 0), "tilted": (25, 0, 8), "wall": (20, -25, -5)}
DISTANCE, MARGIN, DROP = 2.4, 0.2, 0.4  # m: to the camera, in view around the panel, to the floor


@dataclass(frozen=True)
class Trial:
    mount: str
    stereo: bool
    shape: str
    line: bool
    seed: int


def true_cell(trial: Trial, rng: np.random.Generator) -> Workcell:
    """A cell whose spray and camera are not those of the file that calibration starts from."""
    angles = MOUNTS[trial.mount] + rng.uniform(-3, 3, 3)
    turn = Rotation.from_quat([1, 0, 0, 0]) * Rotation.from_euler("xyz", angles, degrees=True)
    position = np.array([0.8, 0.8, 0]) - turn.apply([0, 0, DISTANCE]) + rng.uniform(-0.1, 0.1, 3)
    spray = rng.uniform([0.07, 0.001, 0.05], [0.14, 0.003, 0.3])
    return Workcell.load(GUESS).changed(
        camera={"position": position, "orientation": turn.as_quat()},
        spray=dict(zip(("sigma", "flow", "rebound"), spray, strict=True)),
    )


def spray(cell: Workcell, trial: Trial, rng: np.random.Generator) -> tuple[Floats, Floats, float]:
    """The surface before and after a deposit about 40 mm high, and the seconds that it took."""
    cell = cell.changed(surface={"resolution": 0.0125})  # the world is finer than the heightmap
    simulator = Simulator(cell, replace(BENCHMARK["steady"], shape=trial.shape), 1, trial.seed)
    heading, sigma, length = rng.uniform(0, 2 * np.pi), cell.spray.sigma, 0.6 * trial.line
    area = 2 * np.pi * sigma**2 + np.sqrt(2 * np.pi) * sigma * length
    duration = 0.04 * area / cell.spray.placed_flow
    travel = length * np.array([[np.cos(heading), np.sin(heading)]])
    simulator.world.position = torch.tensor(rng.uniform(0.7, 0.9, 2) - travel / 2).float()
    before = simulator.surface[0].numpy()
    steps = int(duration / cell.control.period) + 4
    for _ in range(steps):
        simulator.move(torch.tensor(travel / duration), duration / steps)
    return before, simulator.surface[0].numpy(), float(duration)


def save_scans(trial: Trial, folder: Path) -> tuple[Workcell, dict]:
    """The true cell, and the arguments that calibrate it from files in `folder`."""
    rng = np.random.default_rng([trial.seed, list(MOUNTS).index(trial.mount), trial.line])
    cell = true_cell(trial, rng)
    before, after, duration = spray(cell, trial, rng)
    renderer = Renderer(cell, trial.seed, MARGIN, DROP)
    files: dict[str, list[Path]] = {"info": [], "scan": [], "after": []}
    for side, camera in enumerate([renderer.left, renderer.right][: 1 + trial.stereo]):
        files["info"].append(folder / f"camera_{side}.yaml")
        fields = {"width": camera.width, "height": camera.height, "p": list(camera.projection.flat)}
        files["info"][-1].write_text(json.dumps(fields))
    for name, surface in (("scan", before), ("after", after)):
        images: tuple[np.ndarray, ...] = (
            renderer.stereo(surface)
            if trial.stereo
            else (np.rint(1000 * renderer.depth(surface)).clip(0, 65535).astype(np.uint16),)
        )
        for side, image in enumerate(images):
            files[name].append(folder / f"{name}_{side}.png")
            cv2.imwrite(str(files[name][-1]), image)
    return cell, files | {"duration": duration, "line": trial.line, "pumped_flow": cell.spray.flow}


def errors(trial: Trial) -> Floats:
    """Sigma and placed flow in %, rebound in points, position in mm, orientation in degrees."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        cell, arguments = save_scans(trial, Path(folder))
        calibrate(GUESS, Path(folder) / "cell.yaml", **arguments)
        fitted = Workcell.load(Path(folder) / "cell.yaml")
    turns = [Rotation.from_quat(c.camera.orientation) for c in (fitted, cell)]
    return np.array(
        [
            100 * (fitted.spray.sigma / cell.spray.sigma - 1),
            100 * (fitted.spray.placed_flow / cell.spray.placed_flow - 1),
            100 * (fitted.spray.rebound - cell.spray.rebound),
            1000 * np.linalg.norm(np.diff([fitted.camera.position, cell.camera.position], axis=0)),
            np.degrees((turns[0] * turns[1].inv()).magnitude()),
        ]
    )


def main(seeds: int = 3) -> None:
    """Print the worst errors over spots, lines and `seeds` seeds."""
    cv2.setNumThreads(1)
    print("| Camera | Mount | Footprint | Sigma % | Flow % | Rebound | Position mm | Turn deg |")
    print("|---" * 8 + "|")
    for stereo, mount, shape in itertools.product((True, False), MOUNTS, SHAPES):
        trials = itertools.product((False, True), range(seeds))
        worst = np.abs([errors(Trial(mount, stereo, shape, *rest)) for rest in trials]).max(0)
        names = "stereo" if stereo else "depth", mount, shape
        print(f"| {' | '.join([*names, *(f'{value:.1f}' for value in worst)])} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
