"""The planned path of each coat, and the layer that it leaves."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from arepo_core.spray.metrics import goal_surface
from arepo_core.workcell import Workcell
from arepo_sim.forecast.rehearsal import Rehearsed

WIDTH, LABELS = 12.0, 1.1  # inches: across the picture, and round each map
MOST_STAGES = 5
WIDE = 2.5  # width over height, from which the maps stand one under another


def draw(cell: Workcell, job: Rehearsed, path: Path) -> None:
    surface, stages = cell.surface, job.stages[:MOST_STAGES]
    columns = 1 if surface.width > WIDE * surface.height else 2 if len(stages) < 4 else 3
    rows = len(stages) // columns + 1
    height = min(surface.height / surface.width, 1.5) * 0.8 * WIDTH / columns + LABELS
    figure = Figure((WIDTH, rows * height), layout="constrained")
    axes = [figure.add_subplot(rows, columns, n + 1) for n in range(len(stages) + 1)]
    for ax, stage in zip(axes, stages, strict=False):
        rock = _show(ax, cell, job.substrate, "copper_r", alpha=0.35)
        runs = stage.raster.runs
        for run, after in zip(runs, [*runs[1:], runs[-1][-1:]], strict=True):
            ax.plot(*run.T, color="navy", linewidth=0.7)
            ax.plot(*np.transpose([run[-1], after[0]]), ":", color="red", linewidth=1)
        ax.plot(*runs[0][0], "o", color="green")
        ax.set_title(
            f"{stage.name.capitalize()}, in {len(runs)} run{'s' * (len(runs) > 1)}", size=10
        )
        if stage is stages[0]:
            figure.colorbar(rock, label="substrate, mm", shrink=0.7)
    error, limit = job.heights - goal_surface(cell, job.substrate), 1e3 * surface.tolerance
    layer = _show(axes[-1], cell, error, "coolwarm")
    layer.set_clim(-limit, limit)
    figure.colorbar(layer, label="height less goal, mm", shrink=0.7)
    axes[-1].set_title(f"One rehearsal's layer: {job.judgement.verdict}", size=10)
    figure.suptitle("Blue: valve open. Dotted red: a hop, with the valve shut. Green: the start.")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def _show(ax: Axes, cell: Workcell, heights: NDArray, palette: str, alpha: float = 1) -> AxesImage:
    surface, ((left, bottom), (right, top)) = cell.surface, cell.fence
    ax.set(xlim=(left, right), ylim=(bottom, top), xlabel="x, m", ylabel="y, m")
    shown, extent = (
        np.where(surface.mask, 1e3 * heights, np.nan),
        (0, surface.width, 0, surface.height),
    )
    return ax.imshow(shown, palette, alpha=alpha, origin="lower", extent=extent)
