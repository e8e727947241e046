"""A job drawn as the frames of an animation, and its finished surface."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.typing import NDArray
from PIL import Image

from arepo_report.figures import as_built, goal
from arepo_report.record import JobRecord, Snapshot

DPI = 96
WIDTH, LABELS = 10.0, 1.45  # inches: across a frame, and above and below its maps together
DUST = "#d4d4d4"
NOZZLE = "#ff5a1f"
TRAVEL = "#00963c"  # no colour of the errors' scale is near it
FAILING = {"thin": ("#000050", "dark blue"), "thick": ("#500000", "dark red")}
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
        titles = [*surfaces, "Estimate's uncertainty", "Error and path\n(green: valve shut)"]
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
            (axes[-1:], f"{'true' if job.truth else 'estimate'} minus goal, mm"),
        ):
            scale = columns[0].images[0]
            bar = figure.colorbar(scale, ax=columns, location="bottom", aspect=20 * len(columns))
            bar.set_label(label, fontsize=9)
            bar.ax.tick_params(labelsize=8)
        self.paths = {  # by whether the valve is open
            True: axes[-1].plot([], [], color="black", linewidth=0.5, alpha=0.45)[0],
            False: axes[-1].plot([], [], color=TRAVEL, linewidth=1.1, linestyle=(0, (3, 1.5)))[0],
        }
        self.openings = axes[-1].plot([], [], ".", color="black", markersize=4)[0]
        self.nozzles = [
            ax.plot([], [], "o", color=NOZZLE, markeredgecolor="white", clip_on=False)[0]
            for ax in axes
        ]
        self.caption = figure.suptitle(" ", fontsize=10)

        self.changing = [*self.maps, *self.paths.values(), self.openings, *self.nozzles]
        self.changing.append(self.caption)
        for artist in self.changing[:-1]:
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
        path, opened = self.job.path[: moment.path_length], self.job.opened[: moment.path_length]
        for is_open, line in self.paths.items():
            legs = opened == is_open
            ends = legs | np.append(legs[1:], False)[: len(legs)]
            line.set_data(*np.where(ends[:, None], path, np.nan).T)
        self.openings.set_data(*path[:-1][opened[1:] & ~opened[:-1]].T)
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
        counted = self.goal - self.job.substrate if surface.mode == "layer" else self.goal
        target = 1e3 * counted[surface.mask].mean()
        parts = [
            f"{moment.time:.0f} s" + f", {moment.stage}" * bool(moment.stage),
            f"{MEASURES[surface.mode]} {target + 1e3 * error.mean():.1f} of {target:.4g} mm",
            f"roughness {1e3 * error.std():.1f} mm",
            f"{np.isnan(moment.seen).mean():.0%} hidden",
        ]
        if len(weights := self.job.timeline.weights_at(moment.time)):
            parts.append("agents' weights " + " ".join(f"{w:.2f}" for w in weights))
        return "    ".join(parts)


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
    """The finished layer against its goal, with `spots` numbered from 1."""
    surface = job.cell.surface
    tolerance, label = surface.tolerance, f"{SOURCES[basis]} {MEASURES[surface.mode]}"
    middle = surface.target_thickness
    if surface.min_thickness:  # the goal then differs from cell to cell, or from the target
        middle, label = 0.0, f"{label} minus goal"
    span = middle - tolerance, middle + tolerance
    ax = _finished_map(job, middle + as_built(job).error, "coolwarm", span, label)
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0.5}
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
            bbox=box,
            arrowprops={"arrowstyle": "-", "shrinkA": 0, "shrinkB": 0},
        )
    return _picture(ax)


def draw_thickness(job: JobRecord, basis: str) -> Image.Image:
    """The finished layer's thickness, on a scale that begins at surface.min_thickness."""
    surface, layer = job.cell.surface, as_built(job)
    thickness = np.where(surface.mask, layer.heights - layer.substrate, np.nan)
    least = surface.min_thickness or 0.0
    span = least, np.nanmax(thickness, initial=least + surface.tolerance)
    return _picture(_finished_map(job, thickness, "YlGn", span, f"{SOURCES[basis]} thickness"))


def _finished_map(
    job: JobRecord, values: NDArray, palette: str, span: tuple[float, float], label: str
) -> Axes:
    """`values` [rows, columns] and their `span` are in m. Cells that fail stand out."""
    surface = job.cell.surface
    aspect = float(np.clip(surface.height / surface.width, 0.4, 1.5))
    figure = Figure((4.8, 0.8 + 3.4 * aspect), DPI, layout="compressed")
    ax = figure.add_subplot(xlabel="x, m", ylabel="y, m")
    place: dict[str, Any] = {"origin": "lower", "interpolation": "nearest"}
    place["extent"] = 0, surface.width, 0, surface.height
    ax.imshow(surface.mask, ListedColormap(["white", UNSEEN]), vmin=0, vmax=1, **place)
    image = ax.imshow(1e3 * values, palette, vmin=1e3 * span[0], vmax=1e3 * span[1], **place)
    figure.colorbar(image, label=f"{label}, mm")
    keys = ["dark grey: not seen"] if np.isnan(values[surface.mask]).any() else []
    for kind, excess in as_built(job).beyond.items():
        if (fails := excess > 0).any():
            colour, name = FAILING[kind]
            ax.imshow(np.where(fails, 1.0, np.nan), ListedColormap([colour]), **place)
            keys.append(f"{name}: too {kind}")
    ax.set_title("; ".join(keys), fontsize=8)
    return ax


def _picture(ax: Axes) -> Image.Image:
    assert isinstance(ax.figure, Figure)
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
