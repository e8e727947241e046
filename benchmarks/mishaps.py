"""Seeded jobs through `Controller`: with random mishaps at random times, or with nothing wrong."""

import json
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
import tyro

from arepo_core import Controller, InputError, Workcell
from arepo_core.storage.user_files import shipped
from arepo_sim.evaluation.whole_job import run_whole_job
from arepo_sim.mishap import Mishap
from arepo_sim.scenarios import BENCHMARK, MISMATCHES, SCENARIOS
from arepo_sim.troubled_cell import TroubledCell

HEALTHY = [*(name for name in BENCHMARK if name != "surge"), *MISMATCHES]
HEALTHY += ["clear", "clear-steady", "piston"]


def run_job(cell: Workcell, scenario, seed: int, mishap: Mishap | None, valve: bool) -> dict:
    plant = TroubledCell(cell, scenario, seed, mishap)
    job = {"seed": seed, "mishap": mishap and asdict(mishap)}
    try:
        ending = run_whole_job(plant, Controller(cell, switches_valve=valve))
    except InputError as error:
        return job | {"verdict": "refused", "reason": str(error), "peak": 0.0}
    layer = (plant.surface - plant.world.substrate - plant.foreign)[0].numpy()
    return job | {
        "verdict": ending.verdict or "no end",
        "reason": ending.reason,
        "shut_s": ending.shut_at,
        "end_s": plant.time,
        "rrms_mm": ending.figures["rrms_mm"],
        "beyond_mm": ending.figures["beyond_mm"],
        "peak": float(layer.max() / cell.surface.target_thickness),
    }


def troubled_job(cell: Workcell, seed: int, kind: str | None) -> dict:
    """The dust, the flow, the meter and the valve are drawn too, the easy ends included."""
    random = np.random.default_rng(seed)
    while (mishap := Mishap.drawn(random, 110.0)).kind != (kind or mishap.kind):
        pass
    dropped, plume = random.uniform(-0.2, 1.1, 2).clip(0, 1) * [0.95, 0.85]
    name = random.choice(["steady", "dust-1", "piston"], p=[0.5, 0.35, 0.15])
    metered = mishap.kind.startswith("meter") or random.random() < 0.4
    scenario = replace(SCENARIOS[name], dropped=dropped, plume=plume, metered=metered)
    valve = bool(random.random() < 0.8)
    conditions = f"{name}, {dropped:.2f}, {plume:.2f}, meter {metered}, valve {valve}"
    return run_job(cell, scenario, seed, mishap, valve) | {"group": mishap.kind, "in": conditions}


def healthy_job(cell: Workcell, seed: int, name: str | None) -> dict:
    name = name or HEALTHY[seed % len(HEALTHY)]
    return run_job(cell, SCENARIOS[name], seed, None, seed % 3 > 0) | {"group": name}


def summarise(jobs: list[dict]) -> None:
    print("| Kind | Jobs | Outcomes | Fault after (median, worst), s | Highest place, targets |")
    print("|---|---|---|---|---|")
    for group in sorted({job["group"] for job in jobs}):
        some = [job for job in jobs if job["group"] == group]
        counts = Counter(job["verdict"] for job in some)
        outcomes = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        faults = [job for job in some if job["verdict"] == "fault" and job["mishap"]]
        delays = [job["shut_s"] - job["mishap"]["time"] for job in faults]
        after = f"{np.median(delays):.1f}, {max(delays):.1f}" if delays else ""
        peak = max(job["peak"] for job in some)
        print(f"| `{group}` | {len(some)} | {outcomes} | {after} | {peak:.2f} |")
    accepted = [job["beyond_mm"] for job in jobs if job["verdict"] == "accepted"]
    print(f"\n{dict(Counter(job['verdict'] for job in jobs))}")
    print(f"The worst accepted cell lies {max(accepted, default=np.nan):.2f} mm beyond tolerance.")


def main(
    jobs: int = 500,
    first_seed: int = 0,
    healthy: bool = False,
    only: str | None = None,
    workcell: Path | None = None,
    log: Path = Path("runs/mishaps.jsonl"),
) -> None:
    """Args:
    jobs: How many.
    first_seed: Each job takes the next seed.
    healthy: Count false alarms, in the scenarios in which nothing goes wrong.
    only: One kind of mishap, or with --healthy one scenario.
    workcell: By default the benchmark panel.
    log: Gets a line for each job. Jobs that it holds already are counted, and not run again.
    """
    torch.set_num_threads(1)
    cell = Workcell.load(workcell or shipped("config/panel.yaml"))
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a+") as file:
        file.seek(0)
        done = [json.loads(line) for line in file]
        for seed in sorted({*range(first_seed, first_seed + jobs)} - {job["seed"] for job in done}):
            done.append((healthy_job if healthy else troubled_job)(cell, seed, only))
            print(json.dumps(done[-1]), file=file, flush=True)
    summarise(done)


if __name__ == "__main__":
    tyro.cli(main)
