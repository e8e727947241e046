"""From a stereo pair to a heightmap, matched in the surface's own grid."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.geometry.height_range import HeightRange
from arepo_core.perception.alignment import Images, WindowAligner
from arepo_core.perception.camera import Calibration, CameraPose, Floats, View, stereo_baseline
from arepo_core.perception.denoising import denoise
from arepo_core.perception.patches import MAX_SLOPE, Heightmap, PatchGrid, Search
from arepo_core.perception.rectification import Rectifier
from arepo_core.perception.relief import ReliefAligner
from arepo_core.perception.repetition import repeats
from arepo_core.perception.rows import HARMLESS, RowShift, measure_rows
from arepo_core.perception.sweep import HeightSweep
from arepo_core.workcell import Workcell

PATCH_SIDES = 14.0, 30.0  # px, smallest and largest
SAMPLE_SPACING = 2.0  # px
STEEP, RETRIES = 0.2, 3  # a patch that fails is tried again beside a slope of this much
MIN_RETRIED = 0.003  # share of the patches for which another pass is worth its overhead
MAX_MISFIT = 5  # times the frame's median
BATCH = 512  # windows at a time, so that their samples stay in the cache
WIDENING = 2.0  # of a window's side, where the texture is faint
MIN_FAINT = 0.35  # share of the matches; if fewer are faint, the texture is not the cause


class Span(NamedTuple):
    """What searching a range of heights takes."""

    sweep: HeightSweep
    images: Images
    relief: ReliefAligner


class Match(NamedTuple):
    """What all windows of one sweep share."""

    images: Images
    misalignment: Floats  # [3], v_right - v as coefficients of (1, u, v) in the crop
    search_width: int  # px


class StereoMapper:
    """Sweeps each patch through the working heights, then aligns it as a tilted plane.

    One mapper serves one thread at a time.
    """

    def __init__(
        self, cell: Workcell, left: Calibration, right: Calibration, pose: CameraPose
    ) -> None:
        self.cell, self.left, self.right = cell, left, right
        for camera in (left, right):
            camera.check_lens(cell.camera.rectified)
        baseline = stereo_baseline(left, right, cell.camera.baseline)
        self.rectifiers = Rectifier(left), Rectifier(right)
        self.focal_baseline = left.projection[0, 0] * baseline  # px m
        self.centre_offset = left.projection[0, 2] - right.projection[0, 2]  # px
        self.view = View(left, pose)
        self.grid = PatchGrid(cell, self.view, *PATCH_SIDES)
        self.aligner = WindowAligner(int(np.clip(round(self.grid.side / SAMPLE_SPACING), 8, 16)))
        self.wide_aligner = WindowAligner(16)
        self.row_shift: RowShift | None = None  # what `prepare` undoes
        self._rows_known = False
        self._spans: dict[HeightRange, Span] = {}
        self._span(self.grid.usual)

    def __call__(self, left_image: NDArray[np.uint8], right_image: NDArray[np.uint8]) -> Heightmap:
        """[rows, columns] in m, NaN where unseen, from grey images as the camera gives them."""
        return self.measure(*self.prepare(left_image, right_image))

    def prepare(
        self, left_image: NDArray[np.uint8], right_image: NDArray[np.uint8]
    ) -> tuple[NDArray[np.uint8], ...]:
        """The checked and rectified pair, which all mappers of this camera can share."""
        self.left.check_image(left_image, "left")
        self.right.check_image(right_image, "right")
        if left_image.dtype != np.uint8 or right_image.dtype != np.uint8:
            raise InputError(
                f"the images are {left_image.dtype} and {right_image.dtype}, not uint8"
            )
        left_image, right_image = self.rectifiers[0](left_image), self.rectifiers[1](right_image)
        if not self._rows_known:
            self._measure_rows(left_image, right_image)
        return left_image, self.row_shift.undo(right_image) if self.row_shift else right_image

    def doubt_rows(self) -> None:
        """Have the next pair's rows measured again, as when a knock has left nothing in sight."""
        self._rows_known = False

    def measure(self, left_image: NDArray[np.uint8], right_image: NDArray[np.uint8]) -> Heightmap:
        planes = self.planes(self.grid.search, left_image, right_image)
        return self.grid.heightmap(planes, self.grid.height_range)

    def planes(self, search: Search, *pair: NDArray[np.uint8]) -> Floats:
        """[n, 3] of a prepared pair; NaN where nothing is found."""
        grid, count = self.grid, len(self.grid.centres)
        following = search.expected is not None and np.isfinite(search.expected).any()
        _, images, relief = self._span(search.wide or (grid.reach if following else grid.usual))
        images.load(*pair)
        planes, variance = np.full((count, 3), np.nan), np.full(count, np.nan)
        misfit = np.zeros((count, 2))
        misalignment: Floats = np.zeros(3)
        for sweep in self._sweeps(search, planes):
            seeds: Floats = np.zeros((count, 3))
            seeds[:, 0] = np.where(np.isnan(planes[:, 0]), sweep(*pair), np.nan)
            if not (new := np.isfinite(seeds[:, 0])).any():
                continue
            if not misalignment.any():
                windows = self._windows(images, grid.centres[new], seeds[new])
                misalignment = self.aligner.misalignment(images, *windows)
            found = self._refine(Match(images, misalignment, 2 * len(sweep.shifts)), seeds)
            planes[new], variance[new], misfit[new] = (values[new] for values in found)
        if not (seen := np.isfinite(variance)).any():
            return planes
        # Two surfaces in one window, such as thin dust over sand, still correlate fairly well.
        planes[(misfit > MAX_MISFIT * np.median(misfit[seen], axis=0)).all(1)] = np.nan
        heights = denoise(planes[:, 0].reshape(grid.shape), variance.reshape(grid.shape)).ravel()
        if relief.suits(planes, variance):
            drop = misalignment - [misalignment[1:] @ images.frame_crop[:, 0], 0, 0]
            curved = relief(pair[0], pair[1], planes, drop)
            heights = np.where(np.isfinite(curved), curved, heights)
        planes[:, 0] = heights
        return planes

    def _sweeps(self, search: Search, planes: Floats) -> Iterator[HeightSweep]:
        """From the narrowest on, for as long as the caller's `planes` lack any patch."""
        yield self._span(self.grid.usual).sweep
        if search.expected is not None:
            expected = np.where(np.isnan(planes[:, 0]), search.expected, np.nan)
            if np.isfinite(expected).any():
                sweep = self._sweep(np.add.outer([-self.grid.band, self.grid.band], expected))
                if sweep.in_view.any():
                    yield sweep
        if search.wide and np.isnan(planes[:, 0]).any():
            yield self._span(search.wide).sweep

    def _sweep(self, heights: HeightRange | Floats) -> HeightSweep:
        return HeightSweep(self.grid, self.focal_baseline, self.centre_offset, heights)

    def _span(self, heights: HeightRange) -> Span:
        if heights not in self._spans:
            sweep = self._sweep(heights)
            if not sweep.in_view.any():
                raise InputError("the camera sees too little of the surface; check its pose")
            rows, columns = self.grid.image_region(heights, margin=8)
            reach = columns.start - 2 * sweep.shifts[-1], columns.stop - 2 * sweep.shifts[0]
            start, stop = np.clip(reach, 0, self.right.width).tolist()
            if stop - start < PATCH_SIDES[0]:
                raise InputError(
                    "the two cameras do not both see the surface; check the baseline, "
                    "camera.position and camera.orientation"
                )
            images = Images((rows, columns), (rows, slice(start, stop)))
            relief = ReliefAligner(self.grid, self.focal_baseline, self.centre_offset, images)
            self._spans[heights] = Span(sweep, images, relief)
        return self._spans[heights]

    def _measure_rows(self, left: NDArray[np.uint8], right: NDArray[np.uint8]) -> None:
        shifts = self._span(self.grid.height_range).sweep.shifts
        region = self.grid.image_region(self.grid.usual, margin=0)
        if shift := measure_rows(left, right, region, (2 * shifts[0], 2 * shifts[-1])):
            self.row_shift = shift if abs(shift.largest) > HARMLESS else None
        self._rows_known = True

    def _refine(self, match: Match, seeds: Floats) -> tuple[Floats, Floats, Floats]:
        """Every patch's plane [n, 3], variance and misfit, from the sweep's level planes."""
        promising = np.isfinite(seeds[:, 0])
        planes, variance = np.full_like(seeds, np.nan), np.full(len(seeds), np.nan)
        misfit, faint = np.zeros((len(seeds), 2)), np.zeros(len(seeds), bool)

        def measure(seeds: Floats, wanted: NDArray[np.bool_], widely: bool) -> None:
            patches = np.flatnonzero(wanted)
            for start in range(0, len(patches), BATCH):
                batch = patches[start : start + BATCH]
                planes[batch], variance[batch], misfit[batch], faint[batch] = self._measure(
                    match, self.grid.centres[batch], seeds[batch], widely
                )

        for _ in range(1 + RETRIES):
            tried = np.isfinite(seeds[:, 0])
            measure(seeds, tried, widely=False)
            if faint.sum() > MIN_FAINT * (faint | np.isfinite(variance)).sum():
                measure(seeds, faint & tried, widely=True)
            # Where the surface is steep, a neighbour's plane is a better start than a level one.
            steep = tried & (np.hypot(planes[:, 1], planes[:, 2]) > STEEP)
            if not steep.any():
                break
            seeds = self.grid.extended(np.where(steep[:, None], planes, np.nan))
            seeds[np.isfinite(variance) | ~promising] = np.nan
            if np.isfinite(seeds[:, 0]).mean() < MIN_RETRIED:
                break
        return planes, variance, misfit

    def _measure(
        self, match: Match, centres: Floats, seeds: Floats, widely: bool
    ) -> tuple[Floats, Floats, Floats, NDArray[np.bool_]]:
        """Planes [n, 3] refined from `seeds` and their heights' variance, NaN without a match.

        Then comes each match's misfit [n, 2], in grey levels and as a share of its texture, and
        last whether a wider window might match.
        """
        images, misalignment, search_width = match
        frames, disparity = self._windows(images, centres, seeds)
        if widely:
            frames[..., 1:] *= WIDENING
            disparity[:, 1:] *= WIDENING
        drop = misalignment[0] + frames[..., 0] @ misalignment[1:]
        aligner = self.wide_aligner if widely else self.aligner
        disparity, deviation, correlation, residual, faint = aligner(
            images, frames, disparity, drop
        )
        good = np.isfinite(deviation)
        if good.any():
            good[good] = ~repeats(images.gradient, frames[good, :, 0], search_width)
        frames, disparity = frames + images.frame_crop, disparity + images.disparity_crop
        good &= self.rectifiers[0].shows(frames[:, 0], frames[:, 1])
        good &= self.rectifiers[1].shows(frames[:, 0] - disparity, frames[:, 1])
        planes = np.full_like(seeds, np.nan)
        planes[good] = self._planes(centres[good], frames[good], disparity[good])
        planes[np.hypot(planes[:, 1], planes[:, 2]) > MAX_SLOPE] = np.nan
        parallax = disparity[:, 0] - self.centre_offset
        height_per_pixel = (self.view.position[2] - planes[:, 0]) / parallax
        misfit = np.column_stack([residual, (1 - correlation).clip(0.002)])
        return planes, (height_per_pixel * deviation) ** 2, misfit, faint

    def _windows(self, images: Images, centres: Floats, planes: Floats) -> tuple[Floats, Floats]:
        """Where planes [n, 3] lie in the left crop [n, 2, 3], and their disparity [n, 3]."""
        pixels, depth = self.view.project(np.column_stack([centres, planes[:, 0]]))
        steps = self.view.pixel_steps(pixels, depth)
        edges = (steps[..., :2] + steps[..., 2:] * planes[:, None, 1:]) * self.grid.pitch
        # A distant or foreshortened patch borrows from its neighbours to fill a window.
        growth = (PATCH_SIDES[0] / (np.hypot(edges[:, 0], edges[:, 1]) + 1e-9)).clip(1, 2)
        frames = np.concatenate([pixels[..., None], edges * growth[:, None]], axis=2)
        forward = self.view.to_pixels[2]
        deepening = (forward[:2] + forward[2] * planes[:, 1:]) * self.grid.pitch * growth
        parallax = self.focal_baseline / depth[:, None]
        tilt = -parallax * deepening / depth[:, None]
        disparity = np.hstack([parallax + self.centre_offset, tilt])
        return frames - images.frame_crop, disparity - images.disparity_crop

    def _planes(self, centres: Floats, frames: Floats, disparity: Floats) -> Floats:
        """Planes [n, 3] at the centres, triangulated from windows in the whole images."""
        corners = np.array([[1, 1, 1], [0, 0.1, 0], [0, 0, 0.1]])
        depth = self.focal_baseline / (disparity @ corners - self.centre_offset)
        rays = self.view.rays((frames @ corners).swapaxes(1, 2))
        origin, first, second = (self.view.position + rays * depth[..., None]).swapaxes(0, 1)
        normal = np.cross(first - origin, second - origin)
        slopes = -normal[:, :2] / normal[:, 2:]
        return np.column_stack([origin[:, 2] + (slopes * (centres - origin[:, :2])).sum(1), slopes])
