"""The concrete that a blind raster needs to lay a least thickness, as crews do today.

It sprays with an open valve, at ever higher aims, until enough jobs are thick enough everywhere.
"""

from pathlib import Path

import numpy as np
import torch
import tyro

from arepo_core import Workcell
from arepo_core.methods import METHODS
from arepo_core.storage.user_files import shipped
from arepo_sim.evaluation.jobs import run_jobs
from arepo_sim.scenarios import scenario_named
from arepo_sim.simulator import Simulator


def main(
    workcell: Path | None = None, scenario: str = "dust-2", jobs: int = 100, share: float = 0.95
) -> None:
    """Args:
    workcell: One in layer mode, with surface.min_thickness; by default config/least_thickness.yaml.
    scenario: Only its flow matters to a blind raster.
    jobs: For each aim.
    share: Of the jobs that must pass.
    """
    torch.set_num_threads(1)
    cell = Workcell.load(workcell or shipped("config/least_thickness.yaml"))
    least = cell.surface.min_thickness
    print("| Aim, mm | Jobs that are thick enough, % | Litres |\n|---|---|---|")
    for aim in least * np.arange(1.3, 3.0, 0.05):
        aimed = cell.changed(surface={"target_thickness": aim})
        plant = Simulator(aimed, scenario_named(scenario), jobs)
        figures = run_jobs(plant, METHODS["raster"], None).figures
        passed = np.mean(figures["min_thickness_mm"] >= 1e3 * least)
        print(f"| {1e3 * aim:.0f} | {100 * passed:.0f} | {figures['volume_l'].mean():.0f} |")
        if passed >= share:
            break


if __name__ == "__main__":
    tyro.cli(main)
