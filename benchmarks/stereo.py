"""The figures of docs/perception.md: our stereo matching beside OpenCV's SGBM, on one core.

OMP_NUM_THREADS=1 python benchmarks/stereo.py [--data ../shared/data] [--tune]
"""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tyro

from arepo_core.perception.camera import Calibration, CameraPose, CameraView, Floats
from arepo_core.perception.camera_files.images import read_depth, read_grey
from arepo_core.perception.depth import DepthMapper
from arepo_core.perception.pipeline import Perception
from arepo_core.perception.stereo import StereoMapper
from arepo_core.workcell import Workcell
from arepo_sim.rendering import Dust, Renderer

ROOT = Path(__file__).resolve().parents[1]
PANEL = Workcell.load(ROOT / "config/panel.yaml")
# The scans' 200 x 150 samples are about 3.7 mm apart; a cell is 5 x 5 of them.
SANDBOX = PANEL.changed(
    surface={"width": 0.74, "height": 0.555, "resolution": 0.0185},
    spray={"sigma": 0.04},
    nozzle={"standoff": 0.5},
    camera={"height_range": (-0.02, 0.25), "position": (0.3, 0.2775, 1.2)},
)
MODES = {"3way": cv2.STEREO_SGBM_MODE_SGBM_3WAY, "5way": cv2.STEREO_SGBM_MODE_SGBM}


@dataclass(frozen=True)
class Settings:
    mode: str
    block: int  # px
    smoothness: float  # P1 per pixel of the block; P2 is four times P1
    blur: float  # px, applied to both images first
    cap: int  # of the gradient prefilter


USUAL = Settings("3way", 5, 8, 0, 15)  # the penalties that OpenCV's manual suggests
TUNED = {  # what --tune finds
    "Sand on the panel": Settings("5way", 13, 0, 1, 63),
    "Sand at real relief": Settings("5way", 3, 0, 0, 63),
    "Panel in dust-1": Settings("5way", 13, 8, 1, 15),
    "Middlebury": Settings("3way", 3, 2, 0, 63),
}


@dataclass(frozen=True)
class Case:
    cell: Workcell
    cameras: tuple[Calibration, Calibration, CameraPose]
    images: tuple[np.ndarray, np.ndarray]
    truth: Floats  # [rows, columns] in m, NaN where unknown


class Sgbm:
    """SGBM over only the working disparities and the part of the image that shows the surface.

    Its points go through DepthMapper, and so get the same outlier rejection as ours.
    """

    def __init__(self, case: Case, settings: Settings) -> None:
        left, right, pose = case.cameras
        self.settings, self.mapper = settings, DepthMapper(case.cell, left, pose)
        self.focal_baseline = -right.projection[0, 3]
        self.offset = left.projection[0, 2] - right.projection[0, 2]
        depths = pose.position[2] - np.array(case.cell.height_range)  # every case looks down
        lowest, highest = self.focal_baseline / depths + self.offset
        self.first, count = int(lowest), 16 * int(np.ceil((highest - int(lowest) + 1) / 16))
        rows, columns = self.mapper.grid.image_region(margin=2)
        self.region = rows, slice(max(columns.start - self.first - count, 0), columns.stop)
        p1 = max(int(settings.smoothness * settings.block**2), 1)
        self.matcher = cv2.StereoSGBM.create(
            self.first, count, settings.block, p1, 4 * p1, 1, settings.cap, 10, 0, 0,
            MODES[settings.mode],
        )  # fmt: skip

    def match(self, *images: np.ndarray) -> np.ndarray:
        left, right = (image[self.region] for image in images)
        if blur := self.settings.blur:
            left, right = (cv2.GaussianBlur(image, (0, 0), blur) for image in (left, right))
        return self.matcher.compute(left, right)

    def __call__(self, left: np.ndarray, right: np.ndarray) -> Floats:
        disparity = self.match(left, right) / 16
        disparity[disparity < self.first] = np.nan
        depth = np.full(left.shape, np.nan, np.float32)
        depth[self.region] = self.focal_baseline / (disparity - self.offset)
        return self.mapper(depth)


def cpu_ms(function: Callable[..., Any], *arguments: Any) -> float:
    times = []
    for _ in range(5):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return 1000 * float(np.median(times))


def dust_1(cell: Workcell, rng: np.random.Generator) -> tuple[Floats, Dust]:
    """A nozzle position and the dust of the `dust-1` scenario around it."""
    nozzle = rng.uniform(0, [cell.surface.width, cell.surface.height])
    plume = nozzle + rng.normal(0, 0.1, 2)
    distance = np.hypot(cell.surface.x - plume[0], cell.surface.y[:, None] - plume[1])
    hidden = (rng.random(distance.shape) < 0.65) | (distance < np.quantile(distance, 0.15))
    return nozzle, Dust(hidden, plume)


def sand(data: Path, cell: Workcell, relief: float | None, dusty: bool = False) -> Iterator[Case]:
    """A rendered pair of each scan, with its lowest point at z = 0 and `relief` m if given."""
    renderer, rng = Renderer(cell), np.random.default_rng(0)
    rows, columns = cell.surface.shape
    for number in range(1, 12):
        heights = -np.load(data / f"sand_kinect/DEM{number}.npz")["arr_0"] / 1000
        heights -= heights.min()
        if relief:
            heights = cv2.resize(heights * relief / heights.max(), (5 * columns, 5 * rows))
        images = renderer.stereo(heights, *(dust_1(cell, rng) if dusty else ()))
        truth = heights.reshape(rows, 5, columns, 5).mean((1, 3))
        yield Case(cell, (renderer.left, renderer.right, renderer.pose), images, truth)


def middlebury(data: Path) -> Case:
    """The motorcycle as a wall 5 m from the camera, in 4 cm cells.

    A cell's truth is known where true points fill it and lie within 10 cm of each other.
    """
    folder, focal, distance = data / "middlebury_motorcycle", 994.978, 5.0
    left, right = (
        Calibration(741, 500, np.array([[focal, 0, cx, tx], [0, focal, 254.877, 0], [0, 0, 1, 0]]))
        for cx, tx in ((311.193, 0), (311.193 + 31.086, -focal * 0.193001))
    )
    cell = PANEL.changed(
        surface={"width": 3.2, "height": 2.0, "resolution": 0.04},
        spray={"sigma": 0.04},
        camera={"height_range": (0, 3), "noise": 0.005, "position": (1.4, 0.8, distance)},
    )
    pose = CameraPose.from_quaternion((1.4, 0.8, distance), (1, 0, 0, 0))
    disparity = np.load(folder / "motorcycle_disp.npz")["arr_0"]
    v, u = np.nonzero(np.isfinite(disparity))
    depth = focal * 0.193001 / (disparity[v, u] + 31.086)
    x, y, z = (pose.position + CameraView(left, pose).rays(np.stack([u, v], 1)) * depth[:, None]).T
    count, total, squares = (
        np.histogram2d(y, x, cell.surface.shape, [(0, 2.0), (0, 3.2)], weights=weights)[0]
        for weights in (None, z, z * z)
    )
    mean = total / count.clip(1)
    filled = count > 0.5 * (0.04 * focal / (distance - mean)) ** 2
    truth = np.where(filled & (squares / count.clip(1) - mean**2 < 0.05**2), mean, np.nan)
    images = [read_grey(folder / f"motorcycle_{side}.png", side) for side in ("left", "right")]
    return Case(cell, (left, right, pose), (images[0], images[1]), truth)


def errors_mm(cases: list[Case], mapper: Callable[..., Floats]) -> Floats:
    """One value for each cell whose truth is known; NaN where the mapper did not see it."""
    return 1000 * np.concatenate(
        [(mapper(*case.images) - case.truth)[np.isfinite(case.truth)] for case in cases]
    )


def rms(errors: Floats) -> float:
    return float(np.sqrt(np.nanmean(errors**2)))


def tuned(cases: list[Case]) -> Settings:
    """The most accurate settings among those that see nearly as much as any."""
    results = {}
    for values in itertools.product(MODES, (3, 5, 9, 13), (0, 2, 8), (0, 1, 2), (15, 63)):
        errors = errors_mm(cases[:2], Sgbm(cases[0], Settings(*values)))
        results[Settings(*values)] = rms(errors), np.isfinite(errors).mean()
    enough = 0.9 * max(seen for _, seen in results.values())
    return min((s for s in results if results[s][1] >= enough), key=lambda s: results[s][0])


def compare(name: str, cases: list[Case], settings: Settings) -> None:
    first = cases[0]
    ours = StereoMapper(first.cell, *first.cameras)
    peers = {"SGBM, tuned": Sgbm(first, settings), "SGBM, usual": Sgbm(first, USUAL)}
    our_errors = errors_mm(cases, ours)
    # Interleaved, so that a busy moment slows all alike. SGBM's gridding is not counted.
    timed: list[Callable[..., Any]] = [ours, *(peer.match for peer in peers.values())]
    times = np.median([[cpu_ms(f, *case.images) for f in timed] for case in cases], axis=0)
    rows = {"arepo": our_errors} | {key: errors_mm(cases, peer) for key, peer in peers.items()}
    shared = np.isfinite(list(rows.values())).all(0)
    for (method, errors), ms in zip(rows.items(), times, strict=True):
        print(
            f"| {name} | {method} | {100 * np.isfinite(errors).mean():.1f} | {rms(errors):.3f} "
            f"| {rms(errors[shared]):.2f} | {np.nanmedian(np.abs(errors)):.2f} "
            f"| {np.nanmean(errors):+.2f} | {np.nanmax(np.abs(errors)):.1f} | {ms:.1f} |"
        )


def floor(data: Path, name: str) -> tuple[float, Floats]:
    """A floor 1 to 2.5 m ahead in a real depth image: the share seen, and mm off a plane."""
    folder = data / "rtabmap_stereo_depth/rgbd"
    cell = PANEL.changed(
        surface={"width": 1.5, "height": 1.5}, camera={"height_range": (-0.1, 0.1), "noise": 0.003}
    )
    path = folder / f"calib/{name}.yaml"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    node = storage.getNode("local_transform").getNode("data")
    mount = np.reshape([node.at(i).real() for i in range(12)], (3, 4))
    pose = CameraPose(mount[:, 3] - [1.0, -0.75, 0], mount[:, :3])
    mapper = DepthMapper(cell, Calibration.load(path), pose)
    heights = 1000 * mapper(read_depth(folder / f"depth/{name}.png"))
    row, column = np.nonzero(np.isfinite(heights))
    design, seen = np.column_stack([np.ones(len(row)), row, column]), heights[row, column]
    return seen.size / heights.size, seen - design @ np.linalg.lstsq(design, seen)[0]


def rendered_dust(frames: int = 100) -> None:
    """What gets through the renderer's dust, on a surface with ridges as a raster leaves them."""
    renderer, rng = Renderer(PANEL), np.random.default_rng(1)
    x, y = np.meshgrid(PANEL.surface.x, PANEL.surface.y)
    surface = 0.03 + 0.008 * np.sin(2 * np.pi * y / 0.5) + 0.005 * x
    stereo = StereoMapper(PANEL, renderer.left, renderer.right, renderer.pose)
    depth = DepthMapper(PANEL, renderer.left, renderer.pose)
    views = [(surface, *dust_1(PANEL, rng)) for _ in range(frames)]
    print(f"dust-1 leaves {100 * np.mean([~dust.hidden for *_, dust in views]):.1f}% of the cells")
    cameras: list[tuple[str, Callable[..., Any], Callable[..., Floats]]] = [
        ("stereo", renderer.stereo, lambda pair: stereo(*pair)),
        ("depth", renderer.depth, depth),
    ]
    for name, render, mapper in cameras:
        errors = 1000 * np.array([mapper(render(*view)) - surface for view in views])
        wrong, seen = np.abs(errors) > 5, np.isfinite(errors)
        print(
            f"{name}: {100 * seen.mean():.1f}% seen; {100 * wrong.sum() / seen.sum():.2f}% of "
            f"those are over 5 mm off, the rest {rms(errors[~wrong]):.2f} mm rms with a bias of "
            f"{np.nanmean(errors[~wrong]):+.2f} mm; {cpu_ms(render, *views[0]):.0f} ms to render, "
            f"{cpu_ms(mapper, render(*views[0])):.0f} ms to map"
        )


def drift(frames: int = 120) -> None:
    """A camera that sinks by 4 mm and tilts by 0.05 degrees over a level layer, in dust-1."""
    level = np.full(PANEL.surface.shape, 0.04)
    for name, count in (("stereo", 2), ("depth", 1)):
        renderer, rng = Renderer(PANEL, margin=0.6), np.random.default_rng(2)
        render: Callable[..., Any] = renderer.stereo if count == 2 else renderer.depth
        perception = Perception(PANEL, [renderer.left, renderer.right][:count], renderer.pose)
        errors, times = [], []
        for frame in range(frames):
            share = np.clip(3 * frame / frames - 0.3, 0, 1)
            turn = cv2.Rodrigues(np.radians([0.05 * share, 0, 0]))[0] @ renderer.pose.rotation
            renderer.move(CameraPose(renderer.pose.position - [0, 0, 0.004 * share], turn))
            shot = render(level, *(dust_1(PANEL, rng) if frame >= 8 else ()))
            images = shot if count == 2 else [shot]
            start = time.process_time()
            corrected = perception(frame * PANEL.control.period, *images)
            middle = time.process_time()
            plain = perception.mapper(*images)
            times.append([middle - start, time.process_time() - middle])
            errors.append([corrected - level, plain - level])
        with_border, without = 1000 * np.mean(times[8:], 0)
        after, before = 1000 * np.nanmedian(errors[-10:], (0, 2, 3))
        print(
            f"drift, {name}: {perception.drift.status.state}; median error {after:+.2f} mm in "
            f"{with_border:.1f} ms a frame, against {before:+.2f} mm in {without:.1f} ms"
        )


def main(data: Path = ROOT.parent / "shared/data", tune: bool = False) -> None:
    """Print the tables.

    Args:
        data: Holds sand_kinect, middlebury_motorcycle and rtabmap_stereo_depth.
        tune: Search SGBM's settings for each scene again, which takes a few minutes.
    """
    cv2.setNumThreads(1)
    scenes = (
        sand(data, PANEL, 0.05),
        sand(data, SANDBOX, None),
        sand(data, PANEL, 0.05, dusty=True),
        [middlebury(data)],
    )
    print("| Scene | Method | Seen % | Rms | Rms, shared cells | Median | Bias | Worst | CPU ms |")
    print("|---" * 9 + "|")
    for (name, settings), generated in zip(TUNED.items(), scenes, strict=True):
        cases = list(generated)
        if tune:
            settings = tuned(cases)
            print(f"{name}: {settings}")
        compare(name, cases, settings)
    for name in ("17", "154"):
        seen, off = floor(data, name)
        print(f"Floor in depth image {name}: {seen:.0%} seen, {rms(off):.1f} mm rms off a plane")
    rendered_dust()
    drift()


if __name__ == "__main__":
    tyro.cli(main)
