"""A job drawn as the frames of an animation, and its finished surface."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.typing import NDArray
from PIL import Image

from arepo_report.figures import as_built, goal
from arepo_report.record import JobRecord, Snapshot

DPI = 96
WIDTH, LABELS = 10.0, 1.3  # inches: across a frame, and above and below its maps together
DUST = "#d4d4d4"
NOZZLE = "#ff5a1f"
UNSEEN = "#555555"  # the middle of the scale of errors is as light as DUST
MEASURES = {"level": "height", "layer": "thickness"}  # what each mode's target is
SOURCES = {"truth": "true", "scan": "scanned", "estimate": "estimated"}


class Painter:
    """Draws a job's moments as maps side by side. It draws the axes once, which saves seconds."""

    def __init__(self, job: JobRecord) -> None:
        self.job = job
        surface = job.cell.surface
        self.goal = goal(job)
        surfaces = ["Camera", "Estimate", "True surface"][: 3 if job.truth else 2]
        titles = [*surfaces, "Estimate's uncertainty", "Error and path"]
        aspect = float(np.clip(surface.height / surface.width, 0.3, 2))
        size = WIDTH, LABELS + WIDTH / len(titles) * aspect
        self.figure = figure = Figure(
            size, DPI, layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.06)
        )
        self.canvas = FigureCanvasAgg(figure)
        axes = figure.subplots(1, len(titles))
        tolerance = 1e3 * surface.tolerance
        heights = "viridis", 1e3 * job.substrate.min(), 1e3 * self.goal.max() + tolerance
        scales = [heights] * len(surfaces)
        scales += [("magma", 0, tolerance / 2), ("coolwarm", -tolerance, tolerance)]
        self.maps = []
        for ax, title, (palette, low, high) in zip(axes, titles, scales, strict=True):
            image = ax.imshow(
                job.substrate,
                matplotlib.colormaps[palette].with_extremes(bad=DUST),
                vmin=low,
                vmax=high,
                origin="lower",
                extent=(0, surface.width, 0, surface.height),
                interpolation="nearest",
            )
            self.maps.append(image)
            (left, bottom), (right, top) = job.cell.fence
            ax.set(xlim=(left, right), ylim=(bottom, top))
            ax.set_title(title, fontsize=10)
            ax.set_axis_off()
        for columns, label in (
            (axes[:-2], "height, mm (grey: hidden by dust or the arm)"),
            (axes[-2:-1], "standard deviation, mm"),
            (axes[-1:], f"{'true' if job.truth else 'estimate'} minus target, mm"),
        ):
            scale = columns[0].images[0]
            bar = figure.colorbar(scale, ax=columns, location="bottom", aspect=20 * len(columns))
            bar.set_label(label, fontsize=9)
            bar.ax.tick_params(labelsize=8)
        self.path = axes[-1].plot([], [], color="black", linewidth=0.5, alpha=0.45)[0]
        self.nozzles = [
            ax.plot([], [], "o", color=NOZZLE, markeredgecolor="white", clip_on=False)[0]
            for ax in axes
        ]
        self.caption = figure.suptitle(" ", fontsize=10)

        self.changing = [*self.maps, self.path, *self.nozzles, self.caption]
        for artist in (*self.maps, self.path, *self.nozzles):
            artist.set_visible(False)
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(figure.bbox)

    def paint(self, moment: Snapshot) -> Image.Image:
        mask = self.job.cell.surface.mask
        surfaces = [moment.estimate]
        if truth := self.job.truth:
            surfaces.append(truth.substrate if moment.truth is None else moment.truth)
        error = np.where(mask, surfaces[-1] - self.goal, np.nan)
        maps = moment.seen, *surfaces, moment.uncertainty, error
        for image, values in zip(self.maps, maps, strict=True):
            image.set_data(1e3 * values)
        path = self.job.path[: moment.path_length]
        self.path.set_data(*path.T)
        for nozzle in self.nozzles:
            nozzle.set_data(*path[-1:].T)
        self.caption.set_text(self._describe(moment, error[mask]))

        self.canvas.restore_region(self.background)
        for artist in self.changing:
            artist.set_visible(True)
            self.figure.draw_artist(artist)
        return Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")

    def _describe(self, moment: Snapshot, error: NDArray) -> str:
        surface = self.job.cell.surface
        target = surface.target_thickness
        parts = [
            f"{moment.time:.0f} s",
            f"{MEASURES[surface.mode]} {1e3 * (target + error.mean()):.1f} of {1e3 * target:g} mm",
            f"roughness {1e3 * error.std():.1f} mm",
            f"{np.isnan(moment.seen).mean():.0%} hidden",
        ]
        if len(weights := self.job.timeline.weights_at(moment.time)):
            parts.append("agents' weights " + " ".join(f"{w:.2f}" for w in weights))
        return "     ".join(parts)


def choose_moments(job: JobRecord, count: int) -> list[Snapshot]:
    """At most `count`, evenly spread from the first to the last."""
    chosen = np.unique(np.linspace(0, len(job.snapshots) - 1, count).round().astype(int))
    return [job.snapshots[index] for index in chosen]


def draw_frames(job: JobRecord, moments: Sequence[Snapshot]) -> list[Image.Image]:
    painter = Painter(job)
    frames = [painter.paint(moment) for moment in moments]
    # With one palette, a GIF stores only what changes, and its colours do not flicker.
    sample = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames[::-6]]))
    palette = sample.quantize(255, Image.Quantize.FASTOCTREE)
    return [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]


def draw_as_built(job: JobRecord, spots: Sequence[Mapping[str, Any]], basis: str) -> Image.Image:
    """The finished layer against its target, with `spots` numbered from 1."""
    surface = job.cell.surface
    target, tolerance = 1e3 * surface.target_thickness, 1e3 * surface.tolerance
    aspect = float(np.clip(surface.height / surface.width, 0.4, 1.5))
    figure = Figure((4.8, 0.6 + 3.4 * aspect), DPI, layout="compressed")
    canvas, ax = FigureCanvasAgg(figure), figure.add_subplot(xlabel="x, m", ylabel="y, m")
    error, extent = as_built(job).error, (0, surface.width, 0, surface.height)
    show = partial(ax.imshow, origin="lower", extent=extent, interpolation="nearest")
    show(surface.mask, ListedColormap(["white", UNSEEN]), vmin=0, vmax=1)
    palette = matplotlib.colormaps["coolwarm"].with_extremes(under="navy", over="#5c0000")
    image = show(target + 1e3 * error, palette, vmin=target - tolerance, vmax=target + tolerance)
    figure.colorbar(image, label=f"{SOURCES[basis]} {MEASURES[surface.mode]}, mm", extend="both")
    if np.isnan(error[surface.mask]).any():
        ax.set_title("dark grey: not seen", fontsize=9)
    label = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0.5}
    for number, spot in enumerate(spots, 1):
        place = spot["x"], spot["y"]
        inwards = np.copysign(10, np.subtract((surface.width / 2, surface.height / 2), place))
        ax.annotate(
            str(number),
            place,
            tuple(inwards),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=8,
            bbox=label,
            arrowprops={"arrowstyle": "-", "shrinkA": 0, "shrinkB": 0},
        )
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
