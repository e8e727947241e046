"""Methods on the same jobs, whose visibility, flow and meter are drawn at random, ends included.

python benchmarks/visibility.py [--model DIR] [--methods arepo planner] [--device cuda]
"""

from pathlib import Path

import numpy as np
import tyro

from arepo_core import Workcell
from arepo_core.policy.model import choose
from arepo_core.storage.user_files import shipped
from arepo_sim.evaluation.jobs import run_jobs
from arepo_sim.scenarios import Scenario
from arepo_sim.simulator import Simulator
from arepo_sim.training.curriculum import MOST_DROPPED, MOST_PLUME

REGIONS = {
    "All": lambda job: True,
    "Under 30% dropped": lambda job: job.dropped < 0.3,
    "Over 65% dropped": lambda job: job.dropped > 0.65,
    "A plume under 10%": lambda job: job.plume < 0.1,
    "A plume of 10 to 40%": lambda job: 0.1 <= job.plume <= 0.4,
    "A plume over 40%": lambda job: job.plume > 0.4,
    "Constant flow": lambda job: job.flow_spread == 1,
    "A meter": lambda job: job.metered,
}


def draw(random: np.random.Generator) -> Scenario:
    dropped, plume = random.uniform(-0.15, 1.1, 2).clip(0, 1) * (MOST_DROPPED, MOST_PLUME)
    steady, metered = random.random(2) < 1 / 3
    return Scenario(dropped, plume, flow_spread=1.0 if steady else 1.5, metered=bool(metered))


def main(
    model: Path | None = None,
    methods: tuple[str, ...] = ("arepo", "planner", "raster-paced"),
    jobs: int = 200,
    seed: int = 0,
    device: str = "cpu",
) -> None:
    cell, random = Workcell.load(shipped("config/panel.yaml")), np.random.default_rng(seed)
    scenarios, roughness = [draw(random) for _ in range(jobs)], {}
    for name in methods:
        method, loaded = choose(cell, model, name)
        plant = Simulator(cell, scenarios, seed=seed, device=device)
        outcome = run_jobs(plant, method, loaded.weights if loaded else None)
        roughness[name] = outcome.figures["rrms_mm"]
    print("| Rrms, mm: mean (worst job) | Jobs |", " | ".join(f"`{n}`" for n in methods), "|")
    print("|---" * (2 + len(methods)) + "|")
    for region, holds in REGIONS.items():
        if inside := [index for index, job in enumerate(scenarios) if holds(job)]:
            entries = [
                f"{r[inside].mean():.2f} ({r[inside].max():.1f})" for r in roughness.values()
            ]
            print(f"| {region} | {len(inside)} |", " | ".join(entries), "|")
    first, *others = roughness.values()
    print(f"\nThe jobs in which {methods[0]} is furthest behind, and each method's Rrms")
    for index in np.argsort(first - (np.min(others, 0) if others else 0))[::-1][:5]:
        job = scenarios[index]
        print(
            f"{job.dropped:.0%} dropped, plume {job.plume:.0%}, flow spread {job.flow_spread:g},",
            "a meter:" if job.metered else "no meter:",
            *(f"{values[index]:.2f}" for values in roughness.values()),
        )


if __name__ == "__main__":
    tyro.cli(main)
