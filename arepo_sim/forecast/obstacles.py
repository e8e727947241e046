"""What keeps a job from passing, and which of the workcell's keys would mend it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.geometry.places import place
from arepo_core.job.inspection import CONFIDENCE, MAX_SIGHTINGS, SLACK, Verdict
from arepo_core.planning.stages import band_over, finest_coat
from arepo_core.policy.model import choose
from arepo_core.spray.deposit import bell
from arepo_core.spray.metrics import fineness
from arepo_core.workcell import MAX_TURNDOWN, Workcell
from arepo_sim.forecast import Forecast
from arepo_sim.forecast.advice import FINEST, advise, narrowest_span

LIKELY = 90.0  # percent of jobs; where so many pass, nothing is in the way
AMPLE_OVERTRAVEL = 1.5  # sigmas; more makes an edge no easier
DWELL_PITCH, DWELL_ROUNDS = 0.5, 400  # sigmas between the places of a dwell map; steps to fit it
MIDDLE = 0.3  # of the span that passes: the part that a dwell map aims to stay within
TIGHT = 0.6  # of the way to a limit; a best map that strays further leaves no room to err


@dataclass(frozen=True)
class Obstacle:
    """A cause, in a sentence with its remedy. `settings` are the keys that carry that out."""

    name: str
    text: str
    settings: dict[str, dict[str, float]] = field(default_factory=dict)


def obstacles(forecast: Forecast) -> list[Obstacle]:
    cell, found = forecast.cell, []
    failed = [job for job in forecast.jobs if job.judgement.verdict is not Verdict.ACCEPTED]
    if refusal := next((job.refusal for job in forecast.jobs if job.refusal), ""):
        found.append(Obstacle("site", f"`start` would refuse this surface: {refusal}."))
    if forecast.accepted_percent < LIKELY:
        for check in (_high_rock, _thick_coat, _slow_valve, _sharp_shapes, _noisy_camera):
            found += check(cell, failed[0].substrate)
        found = found or [_chance(forecast, failed[0].judgement.reason)]
    try:
        choose(cell, None, None)
    except InputError as error:
        found.append(Obstacle("model", f"The shipped model does not apply, since {error}."))
    return found


def remedied(cell: Workcell, found: list[Obstacle]) -> Workcell:
    for obstacle in found:
        cell = cell.changed(**obstacle.settings)
    return cell


def _high_rock(cell: Workcell, substrate: NDArray) -> Iterator[Obstacle]:
    excess = np.where(cell.surface.mask, substrate - band_over(cell, substrate).highest, -np.inf)
    if excess.max() > -finest_coat(cell):
        how = "above" if excess.max() > 0 else "within one pass of"
        yield Obstacle(
            "high_rock",
            f"The rock stands {how} the highest level that passes, at "
            f"{1e3 * substrate.flat[excess.argmax()]:.0f} mm at {place(cell, excess)}. Cut it "
            "back, raise surface.target_thickness, or give surface.min_thickness or `mode: layer`.",
        )


def _thick_coat(cell: Workcell, substrate: NDArray) -> Iterator[Obstacle]:
    coat, span = finest_coat(cell), narrowest_span(cell, substrate)
    if coat > 1.5 * FINEST * span:
        flow = max(advise(cell, substrate).min_flow_m3_s, 1.1 * cell.spray.flow / MAX_TURNDOWN)
        flow = min(float(f"{flow:.2g}"), cell.spray.flow)
        yield Obstacle(
            "thick_coat",
            f"The thinnest coat is too thick to finish with: one pass at the lowest flow lays "
            f"{1e3 * coat:.1f} mm, and the heights that pass span {1e3 * span:.1f} mm. Lower "
            f"spray.min_flow to {flow:g} m^3/s, speed the arm up, or widen surface.tolerance.",
            {"spray": {"min_flow": flow}},
        )


def _slow_valve(cell: Workcell, substrate: NDArray) -> Iterator[Obstacle]:
    spray, span = cell.spray, narrowest_span(cell, substrate)
    rise = spray.lowest_share * spray.placed_flow / (2 * math.pi * spray.sigma**2)  # m/s
    if spray.valve_interval * rise > span:
        interval = float(f"{span / 2 / rise:.1g}")
        yield Obstacle(
            "slow_valve",
            f"The valve is too slow to mend with: in spray.valve_interval a spot rises by "
            f"{1e3 * spray.valve_interval * rise:.0f} mm. Shorten it to {interval:g} s.",
            {"spray": {"valve_interval": interval}},
        )


def _sharp_shapes(cell: Workcell, substrate: NDArray) -> Iterator[Obstacle]:
    given = _best_misfit(cell, substrate)
    if given.max() < TIGHT:
        return
    ample = float(f"{AMPLE_OVERTRAVEL * cell.spray.sigma:.2g}")
    settings = {"nozzle": {"overtravel": max(ample, cell.nozzle.overtravel)}}
    free = _best_misfit(cell.changed(**settings), substrate)
    gain = np.where(given >= TIGHT, given - free, 0)
    if free.max() < TIGHT or gain.max() > TIGHT:
        yield Obstacle(
            "overtravel",
            f"There is too little overtravel: the edge at {place(cell, gain)} cannot be filled "
            f"without overfilling beside it. Raise nozzle.overtravel to {ample:g} m.",
            settings,
        )
    if free.max() >= TIGHT:
        yield Obstacle(
            "sharp_relief",
            f"The relief is sharper than the footprint: at {place(cell, free)} even the best "
            f"pattern of spray {'fails' if free.max() > 1 else 'leaves no room to err'}. Use a "
            "smaller spray.sigma or a wider surface.tolerance, or dress the rock first.",
        )


def _noisy_camera(cell: Workcell, substrate: NDArray) -> Iterator[Obstacle]:
    most = SLACK * fineness(cell) * math.sqrt(MAX_SIGHTINGS) / CONFIDENCE
    if cell.camera.noise > most:
        yield Obstacle(
            "noisy_camera",
            f"The camera is too noisy to confirm the tolerance: camera.noise is "
            f"{1e3 * cell.camera.noise:g} mm, and should be under {1e3 * most:.2g} mm. Bring it "
            "nearer, or use larger cells or a wider surface.tolerance.",
            {"camera": {"noise": float(f"{most / 2:.1g}")}},
        )


def _chance(forecast: Forecast, example: str) -> Obstacle:
    remedies = "A lower spray.min_flow, more nozzle.overtravel or a wider surface.tolerance helps"
    if forecast.scenario.startswith("dust"):
        remedies += ", and so does a flow meter"
    text = f"The last coat errs by about as much as the tolerance allows. In one job, {example}."
    return Obstacle("little_margin", f"{text} {remedies}.")


def _best_misfit(cell: Workcell, substrate: NDArray) -> NDArray:
    """[rows, columns] how far the best dwell map strays from the middle; 1 is at a limit.

    Such a map needs no path, so no job can do better. It is fitted by projected Nesterov steps.
    """
    band, sigma = band_over(cell, substrate), cell.spray.sigma
    counts = cell.surface.mask & (substrate < band.highest - finest_coat(cell))
    middle, half = (band.highest + band.lowest) / 2 - substrate, (band.highest - band.lowest) / 2
    to_x, to_y = (
        bell(
            np.linspace(low, high, math.ceil((high - low) / DWELL_PITCH / sigma) + 1) - at[:, None],
            sigma,
        )
        for at, low, high in zip((cell.surface.x, cell.surface.y), *cell.fence, strict=True)
    )
    step = 1 / (np.linalg.norm(to_x, 2) * np.linalg.norm(to_y, 2)) ** 2
    dwell = ahead = np.zeros((to_y.shape[1], to_x.shape[1]))
    for done in range(DWELL_ROUNDS):
        error = (to_y @ ahead @ to_x.T - middle) * counts
        beyond = error - error.clip(-MIDDLE * half, MIDDLE * half)
        dwell, before = (ahead - step * to_y.T @ beyond @ to_x).clip(min=0), dwell
        ahead = dwell + done / (done + 3) * (dwell - before)
    return abs(error) / half
