"""The settings that were tried for the baselines, on jobs that no table is scored on.

python benchmarks/tuning.py
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro

from arepo_core import Workcell
from arepo_core.methods import METHODS
from arepo_core.planning.path_fit import PathCost
from arepo_core.planning.planners import PLANNERS
from arepo_core.storage.user_files import shipped
from arepo_sim.evaluation.jobs import run_jobs
from arepo_sim.scenarios import BENCHMARK
from arepo_sim.simulator import Simulator

SEED = 1000
SCENARIOS = ["steady", "dust-1", "dust-3"]
# Each entry is a method, changes to its raster, and changes to its planner.
SETTINGS: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    ("planner", {}, {}),
    ("planner", {"rim": False}, {}),
    *(("planner", {}, {name: value}) for name, value in (("iterations", 16), ("rate", 0.012))),
    *(("planner", {}, {"cost": PathCost(0.004, 0.03, bending)}) for bending in (1e-5, 2e-4, 6e-4)),
    *(("vanilla", {}, {"smoothing": s, "patience": p}) for s in (0.1, 1) for p in (0, 0.2, 0.3)),
    *(("mpc", {}, {"waste": w, "horizon": h}) for w in (0.08, 0.17, 0.3) for h in (8, 14)),
    *(("mpc", {}, {"spread": spread}) for spread in (0.4, 1.0)),
    *(
        ("raster", {"passes_a_coat": passes, "headroom": 1.0, "rim": rim}, {})
        for passes in (1.05, 1.3, 1.6)
        for rim in (False, True)
    ),
]


def score(name: str, raster: dict[str, Any], planner: dict[str, Any], jobs: int) -> str:
    method = replace(METHODS[name], raster=replace(METHODS[name].raster, **raster))
    scenarios = [BENCHMARK[scenario] for scenario in np.repeat(SCENARIOS, jobs)]
    plant = Simulator(Workcell.load(shipped("config/panel.yaml")), scenarios, seed=SEED)
    tuned = {course: type("Tuned", (kind,), planner) for course, kind in PLANNERS.items()}
    with patch.dict(PLANNERS, tuned):
        figures = run_jobs(plant, method, None).figures
    rrms, waste = (figures[key].reshape(-1, jobs).mean(1) for key in ("rrms_mm", "waste_percent"))
    return f"Rrms {rrms.round(2)} waste {waste.round(1)} {name} {raster | planner}"


def main(jobs: int = 6, workers: int = 2) -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, torch.set_num_threads, (1,)) as pool:
        for future in [pool.submit(score, *setting, jobs) for setting in SETTINGS]:
            print(future.result(), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
