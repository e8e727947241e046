"""The benchmark table: which method runs in which scenario, and the figures with intervals."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats

from arepo_core.arrays import to_numpy
from arepo_core.errors import InputError, check_seed
from arepo_core.job.controller import Controller
from arepo_core.methods import Method
from arepo_core.planning.raster import at_flow
from arepo_core.policy.model import Model, choose
from arepo_core.storage.user_files import shipped
from arepo_core.workcell import Workcell
from arepo_sim.evaluation.jobs import run_jobs
from arepo_sim.evaluation.whole_job import Ending, run_whole_job
from arepo_sim.plant import check_device
from arepo_sim.scenarios import BENCHMARK, scenario_named
from arepo_sim.simulator import Simulator
from arepo_sim.troubled_cell import TroubledCell

MAX_JOBS = 10_000
BATCH_CELLS = 128_000  # of the jobs that run side by side
TIMED_DECISIONS = 30
FINISH_SCENARIOS = ("dust-1", "dust-2", "dust-3")
COLUMNS = {
    "passed_percent": ("Jobs that truly pass, %", 0),
    "accepted_percent": ("Jobs that are accepted, %", 0),
    "duration_s": ("Time, s", 0),
    "rrms_mm": ("Rrms, mm", 2),
    "rt_mm": ("Rt, mm", 1),
    "waste_percent": ("Waste, %", 1),
    "volume_l": ("Sprayed, L", 0),
    "min_thickness_mm": ("Minimum thickness, mm", 1),
    "min_height_mm": ("Minimum height, mm", 1),
    "in_tolerance_percent": ("Cells within tolerance, %", 1),
    "in_interval_percent": ("Cells inside the estimate's 90% interval, %", 1),
    "decision_ms": ("One decision, ms", 1),
}


@dataclass(frozen=True)
class Score:
    """How one method did in one scenario."""

    label: str
    scenario: str
    figures: dict[str, NDArray]  # one value per job; per timed decision for `decision_ms`
    error: NDArray  # [rows, columns] m; the job of median roughness, less its goal
    folder: Path | None  # of the model


@dataclass(frozen=True)
class Trial:
    """Scores one method in one scenario. A seed gives every method the same jobs."""

    label: str
    cell: Workcell
    method: Method
    model: Model | None
    folder: Path | None
    scenario: str
    jobs: int
    seed: int
    device: str = "cpu"
    finish: bool = False  # whole jobs, with the valve and the pump, in place of an open valve

    def run(self) -> Score:
        if self.finish:
            return self._run_whole()
        size = max(BATCH_CELLS // math.prod(self.cell.surface.shape), 1)
        weights = self.model.weights if self.model else None
        outcomes = [
            run_jobs(self._simulator(min(size, self.jobs - first), first), self.method, weights)
            for first in range(0, self.jobs, size)
        ]
        figures = {k: np.concatenate([o.figures[k] for o in outcomes]) for k in outcomes[0].figures}
        typical = np.argsort(outcomes[0].figures["rrms_mm"])[len(outcomes[0].errors) // 2]
        figures["decision_ms"] = self._time_decisions()
        return Score(self.label, self.scenario, figures, outcomes[0].errors[typical], self.folder)

    def _run_whole(self) -> Score:
        workers = min(self.jobs, len(os.sched_getaffinity(0)))
        with ProcessPoolExecutor(
            workers, get_context("spawn"), torch.set_num_threads, (1,)
        ) as pool:
            endings = list(pool.map(self._whole_job, range(self.jobs)))
        figures = {key: np.array([it.figures[key] for it in endings]) for key in endings[0].figures}
        typical = endings[np.argsort(figures["rrms_mm"])[self.jobs // 2]]
        return Score(self.label, self.scenario, figures, typical.error, self.folder)

    def _whole_job(self, number: int) -> Ending:
        plant = TroubledCell(self.cell, scenario_named(self.scenario), self._seed(number))
        return run_whole_job(plant, Controller(self.cell, self.model, self.method.name, True))

    def _seed(self, first: int) -> int:
        return (self.seed + first * 1_000_003) % (1 << 31)

    def _simulator(self, jobs: int, first: int) -> Simulator:
        scenario = scenario_named(self.scenario)
        return Simulator(self.cell, scenario, jobs, self._seed(first), self.device)

    def _time_decisions(self) -> NDArray:
        """Processor time of `Controller.step` on one job, in ms."""
        simulator, times = self._simulator(1, 0), []
        controller = Controller(self.cell, self.model, self.method.name)
        command = controller.reset(to_numpy(simulator.scan())[0], to_numpy(simulator.position)[0])
        for _ in range(TIMED_DECISIONS):
            simulator.move(command.velocity[None], self.cell.control.period)
            inputs = simulator.look(), simulator.position, simulator.metered_flow()
            frame, position, flow = (to_numpy(values)[0] for values in inputs)
            start = time.thread_time()
            command = controller.step(frame, position, flow)
            times.append(1e3 * (time.thread_time() - start))
        return np.array(times)


def plan(
    cell: Workcell,
    folders: Sequence[Path],
    methods: Sequence[str],
    scenarios: Sequence[str],
    jobs: int,
    seed: int,
    device: str = "cpu",
    finish: bool = False,
) -> list[Trial]:
    """Everything is checked here, before the first job runs."""
    if not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"jobs must be from 1 to {MAX_JOBS}; got {jobs}")
    check_seed(seed)
    check_device(device)
    if finish and device != "cpu":
        raise InputError("whole jobs run one at a time on the processor; leave out --device")
    baselines = ("planner", "raster") if finish else ("raster", "raster-paced")
    for scenario in scenarios:
        scenario_named(scenario)
    models = {folder: Model.load(folder) for folder in folders}
    own = [model.method for model in models.values()] or ["arepo"]
    trials, sprayed = [], cell if finish else at_flow(cell, 1.0)
    for name in dict.fromkeys(methods or [*own, *baselines]):
        matching: list[Path | None] = [f for f, model in models.items() if model.method == name]
        for folder in matching or [next(iter(models), None)]:
            method, model = choose(sprayed, models[folder] if folder else None, name)
            label = f"{name} ({folder})" if len(matching) > 1 else name
            source = (folder or shipped("models/arepo")) if model else None
            trials += [
                Trial(label, cell, method, model, source, s, jobs, seed, device, finish)
                for s in dict.fromkeys(scenarios or (FINISH_SCENARIOS if finish else BENCHMARK))
            ]
    return trials


def interval(values: NDArray) -> float | None:
    """Half the width of the mean's 95% interval; None for a single value."""
    return (
        float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else None
    )


def summary(scores: Sequence[Score]) -> dict[str, Any]:
    """Each score under "results", and beside it the first method's means over its scenarios."""
    results = [
        {"method": score.label, "scenario": score.scenario, "jobs": len(score.figures["rrms_mm"])}
        | {key: float(values.mean()) for key, values in score.figures.items()}
        | {"interval": {key: interval(values) for key, values in score.figures.items()}}
        for score in scores
    ]
    first = [score for score in scores if score.label == scores[0].label]
    means = {k: float(np.mean([s.figures[k].mean() for s in first])) for k in first[0].figures}
    return means | {"results": results}


def tables(scores: Sequence[Score]) -> str:
    return "\n\n".join(
        table(title, {(s.label, s.scenario): s.figures[key] for s in scores}, digits)
        for key, (title, digits) in COLUMNS.items()
        if key in scores[0].figures
    )


def table(title: str, samples: Mapping[tuple[str, str], NDArray], digits: int = 2) -> str:
    """Markdown, with the mean and half the 95% interval of each row and column's `samples`."""
    labels, columns = (list(dict.fromkeys(names)) for names in zip(*samples, strict=True))

    def entry(values: NDArray) -> str:
        spread = interval(values)
        return f"{values.mean():.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")

    rows = [
        [title, *columns],
        *([row, *(entry(samples[row, c]) for c in columns)] for row in labels),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
