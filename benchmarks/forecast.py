"""`arepo plan` against whole simulated jobs, and what those jobs spill into openings."""

import json
from pathlib import Path

import numpy as np
import torch
import tyro
from scipy import sparse
from scipy.optimize import linprog

from arepo_core import Controller, Workcell
from arepo_core.storage.user_files import shipped
from arepo_sim.evaluation.whole_job import run_whole_job
from arepo_sim.forecast import forecast
from arepo_sim.scenarios import SCENARIOS
from arepo_sim.troubled_cell import TroubledCell

PANEL, SAND, WALL = (
    Workcell.load(shipped(f"config/{name}.yaml"))
    for name in ("panel", "sand_bin", "shotcrete_wall")
)
DOOR = {"x": 1.0, "y": 0.0, "width": 1.0, "height": 2.1}
WINDOW = {"x": 3.5, "y": 1.0, "width": 1.5, "height": 1.2}
PATCH = [[0.3, 0], [1.8, 0.2], [2.0, 1.1], [1.1, 1.5], [0, 1.0]]
OPENINGS = {"width": 6.0, "height": 3.0, "openings": [DOOR, WINDOW]}

# The forecast's constants were chosen on none of these.
CELLS = {
    "wide tolerance": (
        PANEL.changed(surface={"width": 2.0, "height": 1.2, "tolerance": 0.01}),
        "dust-2",
    ),
    "sand bin": (SAND, "dust-1"),
    "patch": (PANEL.changed(surface={"width": 2.0, "outline": PATCH, "relief": 0.008}), "dust-1"),
    "slow valve, meter": (
        PANEL.changed(spray={"valve_delay": 0.3, "valve_interval": 2}),
        "metered",
    ),
    "thin lining": (
        WALL.changed(
            surface={
                "width": 3.0,
                "height": 2.0,
                "mode": "layer",
                "target_thickness": 0.055,
                "min_thickness": 0.05,
            }
        ),
        "dust-3",
    ),
    "door and window": (WALL.changed(surface=OPENINGS), "dust-1"),
    "strong pump": (PANEL.changed(spray={"flow": 0.003, "min_flow": None}), "dust-2"),
    "tight tolerance": (PANEL.changed(surface={"width": 1.2, "tolerance": 0.0015}), "dust-1"),
    "high rock": (
        PANEL.changed(surface={"height": 1.2, "relief": 0.03}, camera={"height_range": None}),
        "dust-1",
    ),
}
FIGURES = {"duration_s": ".0f", "volume_m3": ".3f", "rrms_mm": ".1f", "accepted_percent": ".0f"}


def whole_job(cell: Workcell, scenario: str, seed: int) -> dict:
    plant = TroubledCell(cell, SCENARIOS[scenario], seed)
    ending = run_whole_job(plant, Controller(cell, switches_valve=True))
    layer = (plant.surface - plant.world.substrate)[0].numpy()
    return ending.figures | {
        "volume_m3": float(plant.sprayed),
        "spilled_m3": float(layer[~cell.surface.mask].sum() * cell.surface.cell_area),
        "reason": f"{ending.verdict}: {ending.reason}",
    }


def least_spill(cell: Workcell, error: float) -> float:
    """m^3 in the openings from the best dwell map that keeps a flat layer within `error` m."""
    surface, sigma, mask = cell.surface, cell.spray.sigma, cell.surface.mask.ravel()

    def profile(centres: np.ndarray, low: float, high: float) -> sparse.csr_array:
        places = np.linspace(low, high, round((high - low) / surface.resolution) + 1)
        gaps = (centres[:, None] - places) / sigma
        return sparse.csr_array(np.exp(-(gaps**2) / 2) * (abs(gaps) < 3.6))

    along_x, along_y = map(profile, (surface.x, surface.y), *cell.fence)
    heights, share = sparse.kron(along_y, along_x).tocsr(), error / surface.target_thickness
    limits = (
        sparse.vstack([heights[mask], -heights[mask]]),
        np.repeat([1 + share, share - 1], mask.sum()),
    )
    best = linprog(heights[~mask].sum(0), *limits, method="highs-ipm")
    return best.fun * surface.target_thickness * surface.cell_area


def openings(jobs: int = 4) -> None:
    """Litres in a door and a window, from a layer of 100 +- 10 mm on smooth ground."""
    smooth = {"tolerance": 0.01, "min_thickness": None, "relief": None}
    cell = WALL.changed(surface=OPENINGS | smooth)
    for error in (0.01, 0.005):
        print(
            f"The best dwell map within {1e3 * error:g} mm: {1e3 * least_spill(cell, error):.0f} L"
        )
    for seed in range(jobs):
        job = whole_job(cell, "dust-1", seed)
        print(f"{1e3 * job['spilled_m3']:.0f} L of {1e3 * job['volume_m3']:.0f}; {job['reason']}")


def agreement(
    jobs: int = 8, only: str | None = None, log: Path = Path("runs/forecast.jsonl")
) -> None:
    """Each figure as forecast, and as the mean of whole jobs. Those in `log` are not run again."""
    log.parent.mkdir(parents=True, exist_ok=True)
    print(f"| Cell | Scenario | Time, s | Concrete, m³ | Rrms, mm | Accepted, % |\n{'|---' * 6}|")
    with log.open("a+") as file:
        file.seek(0)
        done = {(job["cell"], job["seed"]): job for job in map(json.loads, file)}
        for name in [only] if only else CELLS:
            cell, scenario = CELLS[name]
            for seed in range(jobs):
                if (name, seed) not in done:
                    done[name, seed] = whole_job(cell, scenario, seed) | {
                        "cell": name,
                        "seed": seed,
                    }
                    print(json.dumps(done[name, seed]), file=file, flush=True)
            expected = forecast(cell, scenario=scenario).figures
            found = {key: np.mean([done[name, n][key] for n in range(jobs)]) for key in FIGURES}
            pairs = (
                f"{expected[key]:{form}} / {found[key]:{form}}" for key, form in FIGURES.items()
            )
            print(f"| {name.capitalize()} | `{scenario}` | {' | '.join(pairs)} |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.extras.subcommand_cli_from_dict({"agreement": agreement, "openings": openings})
