"""From a stereo pair to a heightmap, matched in the surface's own grid."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration, CameraPose, CameraView, Floats, Parallax
from arepo_core.perception.grid.mapper import Mapper, Prepared
from arepo_core.perception.grid.patches import MAX_SLOPE, PatchGrid, Search
from arepo_core.perception.stereo.alignment import WindowAligner
from arepo_core.perception.stereo.denoising import denoise
from arepo_core.perception.stereo.pair import ImagePair
from arepo_core.perception.stereo.rectification import Rectifier
from arepo_core.perception.stereo.relief import align_relief, is_curved
from arepo_core.perception.stereo.repetition import repeats
from arepo_core.perception.stereo.rows import HARMLESS, RowShift, measure_rows, remaining_shift
from arepo_core.perception.stereo.sweep import HeightSweep
from arepo_core.workcell import Workcell

PATCH_SIDES = 14.0, 30.0  # px; a smaller patch has too little texture, and a larger is not flat
SAMPLE_SPACING = 2.0  # px; the smoothed images hold no finer detail
STEEP, RETRIES = 0.2, 3  # a patch that fails is tried again beside a slope of this much
MAX_MISFIT = 5  # times the frame's median
BATCH = 512  # windows at a time; cv2.remap takes only so many
WIDENING = 2.0  # of a window's side, where the texture is faint
MIN_FAINT = 0.35  # share of the matches; if fewer are faint, the texture is not the cause

# What is known of one patch. The plane and its height's variance are NaN without a match.
MATCH = np.dtype([("plane", float, 3), ("variance", float), ("misfit", float, 2), ("faint", bool)])
NO_MATCH = np.array((np.nan, np.nan, 0, False), MATCH)


class StereoMapper(Mapper):
    """Measures the surface in a left and a right uint8 grey image.

    It sweeps each patch through the working heights, then aligns it as a tilted plane.
    """

    def __init__(
        self, cell: Workcell, left: Calibration, right: Calibration, pose: CameraPose
    ) -> None:
        self.left, self.right = left, right
        for camera in (left, right):
            camera.check_lens(cell.camera.rectified)
        self.parallax = Parallax.of(left, right, cell.camera.baseline)
        self.rectifiers = Rectifier(left), Rectifier(right)
        self.grid = PatchGrid(cell, CameraView(left, pose), *PATCH_SIDES)
        self.aligner = WindowAligner(int(np.clip(round(self.grid.side / SAMPLE_SPACING), 8, 16)))
        self.wide_aligner = WindowAligner(16)
        self.row_shift: RowShift | None = None  # what `prepare` undoes
        self._rows_known = False
        self._usual = HeightSweep(self.grid, self.parallax, self.grid.usual)
        if not self._usual.in_view.any():
            raise InputError("the camera sees too little of the surface; check its pose")
        (_, columns), shifts = self.grid.image_region(margin=8), self._usual.shifts
        in_right = columns.start - 2 * shifts[-1], columns.stop - 2 * shifts[0]
        if np.ptp(np.clip(in_right, 0, right.width)) < PATCH_SIDES[0]:
            raise InputError(
                "the two cameras do not both see the surface; check the baseline, "
                "camera.position and camera.orientation"
            )

    def prepare(self, *images: np.ndarray) -> ImagePair:
        left, right = images
        self.left.check_image(left, "left")
        self.right.check_image(right, "right")
        if left.dtype != np.uint8 or right.dtype != np.uint8:
            raise InputError(f"the images are {left.dtype} and {right.dtype}, not uint8")
        left, right = self.rectifiers[0](left), self.rectifiers[1](right)
        if not self._rows_known:
            self._measure_rows(left, right)
        return ImagePair.filtered(left, self.row_shift.undo(right) if self.row_shift else right)

    def doubt_rows(self) -> None:
        """Have the next pair's rows measured again, as when a knock has left nothing in sight."""
        self._rows_known = False

    def planes(self, search: Search, frame: Prepared) -> Floats:
        pair, grid = ImagePair(*frame), self.grid
        matches = np.full(len(grid.centres), NO_MATCH)
        planes, variance, misfit = matches["plane"], matches["variance"], matches["misfit"]
        drop: Floats = np.zeros(3)  # v_right - v, as coefficients of (1, u, v)
        for sweep in self._sweeps(search, planes):
            seeds: Floats = np.zeros_like(planes)
            seeds[:, 0] = np.where(np.isnan(planes[:, 0]), sweep(pair), np.nan)
            if not (new := np.flatnonzero(np.isfinite(seeds[:, 0]))).size:
                continue
            if not drop.any():
                drop = remaining_shift(self.aligner, pair, *self._windows(new, seeds[new]))
            matches[new] = self._refine(pair, drop, 2 * len(sweep.shifts), seeds)[new]
        if (seen := np.isfinite(variance)).any():
            # Two surfaces in one window, such as thin dust over sand, still correlate fairly well.
            planes[(misfit > MAX_MISFIT * np.median(misfit[seen], axis=0)).all(1)] = np.nan
            heights = denoise(planes[:, 0].reshape(grid.shape), variance.reshape(grid.shape))
            if is_curved(planes[:, 0].reshape(grid.shape), variance):
                curved = align_relief(grid, self.parallax, pair, planes, drop)
                heights = np.where(np.isfinite(curved), curved, heights)
            planes[:, 0] = heights.ravel()
        return planes

    def _sweeps(self, search: Search, planes: Floats) -> Iterator[HeightSweep]:
        """From the narrowest on, for the patches that the caller's `planes` still lack."""
        yield self._usual
        for heights in self.grid.further_ranges(search):
            if (missing := np.isnan(planes[:, 0])).any():
                sweep = HeightSweep(self.grid, self.parallax, np.where(missing, heights, np.nan))
                if sweep.in_view.any():
                    yield sweep

    def _measure_rows(self, left: NDArray[np.uint8], right: NDArray[np.uint8]) -> None:
        sweep = HeightSweep(self.grid, self.parallax, self.grid.height_range)
        shifts = (sweep if sweep.in_view.any() else self._usual).shifts
        region = self.grid.image_region(margin=0)
        if shift := measure_rows(left, right, region, (2 * shifts[0], 2 * shifts[-1])):
            self.row_shift = shift if abs(shift.largest) > HARMLESS else None
        self._rows_known = True

    def _refine(self, pair: ImagePair, drop: Floats, searched: int, seeds: Floats) -> np.ndarray:
        """Every patch's MATCH, from the level planes [n, 3] of a sweep over `searched` px."""
        promising, matches = np.isfinite(seeds[:, 0]), np.full(len(seeds), NO_MATCH)
        planes, variance, faint = matches["plane"], matches["variance"], matches["faint"]

        def match(wanted: NDArray[np.bool_], widely: bool) -> None:
            for batch in np.split(np.flatnonzero(wanted), range(BATCH, wanted.sum(), BATCH)):
                if batch.size:
                    matches[batch] = self._match(pair, drop, searched, batch, seeds[batch], widely)

        for _ in range(1 + RETRIES):
            if not (tried := promising & np.isnan(variance) & np.isfinite(seeds[:, 0])).any():
                break
            match(tried, widely=False)
            if faint.sum() > MIN_FAINT * (faint | np.isfinite(variance)).sum():
                match(faint & tried, widely=True)
            # Where the surface is steep, a neighbour's plane is a better start than a level one.
            steep = tried & (np.hypot(planes[:, 1], planes[:, 2]) > STEEP)
            seeds = self.grid.extended(np.where(steep[:, None], planes, np.nan))
        return matches

    def _match(
        self,
        pair: ImagePair,
        drop: Floats,
        searched: int,
        patches: NDArray[np.integer],
        seeds: Floats,
        widely: bool,
    ) -> np.ndarray:
        """The MATCH of each of `patches`, aligned from the planes `seeds`."""
        frames, disparity = self._windows(patches, seeds)
        if widely:
            frames[..., 1:] *= WIDENING
            disparity[:, 1:] *= WIDENING
        aligner = self.wide_aligner if widely else self.aligner
        found = aligner(pair, frames, disparity, drop[0] + frames[..., 0] @ drop[1:])
        good = np.isfinite(found.deviation) & ~repeats(pair.gradient, frames[..., 0], searched)
        good &= self.rectifiers[0].shows(frames[:, 0], frames[:, 1])
        good &= self.rectifiers[1].shows(frames[:, 0] - found.disparity, frames[:, 1])
        matches = np.full(len(patches), NO_MATCH)
        planes, matches["misfit"], matches["faint"] = matches["plane"], found.misfit, found.faint
        planes[good] = self._triangulate(patches[good], frames[good], found.disparity[good])
        planes[np.hypot(planes[:, 1], planes[:, 2]) > MAX_SLOPE] = np.nan
        below_camera = self.grid.view.position[2] - planes[:, 0]
        height_per_pixel = below_camera / (found.disparity[:, 0] - self.parallax.offset)
        matches["variance"] = (height_per_pixel * found.deviation) ** 2
        return matches

    def _windows(self, patches: NDArray[np.integer], planes: Floats) -> tuple[Floats, Floats]:
        """Where planes [n, 3] lie in the left image [n, 2, 3], and their disparity [n, 3]."""
        pixels, depth, edges = self.grid.in_image(patches, planes)
        # A distant or foreshortened patch borrows from its neighbours to fill a window.
        growth = (PATCH_SIDES[0] / (np.hypot(edges[:, 0], edges[:, 1]) + 1e-9)).clip(1, 2)
        frames = np.concatenate([pixels[..., None], edges * growth[:, None]], axis=2)
        forward = self.grid.view.to_pixels[2]
        deepening = (forward[:2] + forward[2] * planes[:, 1:]) * self.grid.pitch * growth
        tilt = -self.parallax.scale * deepening / depth[:, None] ** 2
        return frames, np.column_stack([self.parallax.disparity(depth), tilt])

    def _triangulate(
        self, patches: NDArray[np.integer], frames: Floats, disparity: Floats
    ) -> Floats:
        """Planes [n, 3] at the patches' centres, through three points of each window."""
        view, corners = self.grid.view, np.array([[1, 1, 1], [0, 0.1, 0], [0, 0, 0.1]])
        depth = self.parallax.depth(disparity @ corners)
        rays = view.rays((frames @ corners).swapaxes(1, 2))
        origin, first, second = (view.position + rays * depth[..., None]).swapaxes(0, 1)
        normal = np.cross(first - origin, second - origin)
        slopes = -normal[:, :2] / normal[:, 2:]
        rise = (slopes * (self.grid.centres[patches] - origin[:, :2])).sum(1)
        return np.column_stack([origin[:, 2] + rise, slopes])
