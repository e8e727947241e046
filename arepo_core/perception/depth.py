"""From a depth image to a heightmap."""

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.geometry.height_range import HeightRange
from arepo_core.perception.alignment import Region
from arepo_core.perception.camera import Calibration, CameraPose, Floats, View
from arepo_core.perception.lens import raw_rays
from arepo_core.perception.patches import (
    MAX_SLOPE,
    Heightmap,
    PatchGrid,
    Search,
    usual_heights,
)
from arepo_core.workcell import Workcell

PATCH_SIDES = 3.5, 24.0  # px, smallest and largest
MIN_COVER = 0.1  # share of a patch's pixels that must lie on its plane
MIN_AGREEMENT = 0.6  # share of the points over a patch that must lie on its plane
OUTLIER_DEVIATIONS = 3.5
MIN_FACING = 0.15  # a plane seen more edge-on is made of pixels that blend two depths


class DepthMapper:
    """Fits a plane to the points over each patch, leaving out those that stand off it."""

    def __init__(self, cell: Workcell, calibration: Calibration, pose: CameraPose) -> None:
        self.cell, self.calibration = cell, calibration
        calibration.check_lens(cell.camera.rectified)
        self.view = View(calibration, pose)
        self.grid = PatchGrid(cell, self.view, *PATCH_SIDES)
        self._crops: dict[HeightRange, tuple[Region, Floats]] = {}
        self.pose = pose
        # In patches along x and y, and in metres along z.
        self.units = np.append(self.grid.pitch, 1)
        self.origin = (pose.position / self.units).astype(np.float32)[:, None]
        self.region, _ = self._crop(self.grid.usual)

    def __call__(self, depth: NDArray[np.floating] | NDArray[np.uint16]) -> Heightmap:
        """[rows, columns] in m, NaN where unseen, from float metres or uint16 millimetres."""
        return self.measure(*self.prepare(depth))

    def prepare(self, depth: NDArray[np.floating] | NDArray[np.uint16]) -> tuple[np.ndarray, ...]:
        """The checked image, which all mappers of this camera can share."""
        self.calibration.check_image(depth, "depth")
        return (depth,)

    def measure(self, depth: NDArray[np.floating] | NDArray[np.uint16]) -> Heightmap:
        return self.grid.heightmap(self.planes(self.grid.search, depth), self.grid.height_range)

    def planes(self, search: Search, *images: np.ndarray) -> Floats:
        """[n, 3] of a prepared image; NaN where nothing is found."""
        (depth,), grid = images, self.grid
        following = search.expected is not None and np.isfinite(search.expected).any()
        region, rays = self._crop(search.wide or (grid.reach if following else grid.usual))
        patch, points = self._points_over_patches(rays, self._metres(depth[region]))
        count = len(grid.centres)
        bands = [np.outer(grid.usual, np.ones(count))]
        if following:
            bands.append(np.add.outer([-grid.band, grid.band], np.asarray(search.expected)))
        if search.wide:
            bands.append(np.outer(search.wide, np.ones(count)))
        planes, deviations = np.full((count, 3), np.nan), np.full(count, np.nan)
        wanted = np.ones(count, bool)
        # Cutting at a band's limit would bias a surface that lies within its noise of it.
        slack = 10 * self.cell.camera.noise
        for low, high in bands:
            lowest, highest = np.where(wanted, [low - slack, high + slack], np.nan).astype("f4")
            chosen = np.flatnonzero(
                (points[2] > lowest.take(patch)) & (points[2] < highest.take(patch))
            )
            if len(chosen):
                chosen = chosen[np.argsort(patch[chosen], kind="stable")]
                self._fit_patches(patch[chosen], points.take(chosen, axis=1), planes, deviations)
            # A plane that leaves its band was fitted to only a part of its patch.
            rise = np.abs(planes[:, 1:]) @ grid.pitch / 2
            wanted &= ~((planes[:, 0] - rise >= low) & (planes[:, 0] + rise <= high))
            slack = max(slack, grid.pitch.mean())
        return planes

    def _fit_patches(
        self, patch: NDArray[np.integer], points: Floats, planes: Floats, deviations: Floats
    ) -> None:
        """Write into `planes` and `deviations` what points [3, n], in order of patch, show."""
        starts = np.flatnonzero(np.diff(patch, prepend=-1))
        counts, patches = np.diff(starts, append=len(patch)), patch[starts]
        fitted, agreeing, reach, deviation = self._fit(points, starts, counts)
        fitted[:, 1:] /= self.grid.pitch
        deviations[patches] = deviation
        # A cloud of dust fills the band, so that all of it is within a few of its own deviations.
        typical = min(3 * float(np.nanmedian(deviations)), np.ptp(usual_heights(self.cell)) / 8)
        good = (
            (deviation < max(typical, 0.1 * self.grid.pitch.mean(), 6 * self.cell.camera.noise))
            & (agreeing >= MIN_AGREEMENT * counts)
            & (agreeing >= MIN_COVER * self._pixels_covered(patches, fitted))
            & (agreeing >= 3)
            & (reach < 1.5)
            & (np.hypot(fitted[:, 1], fitted[:, 2]) < MAX_SLOPE)
            & (self._facing(patches, fitted) > MIN_FACING)
        )
        planes[patches[good]] = fitted[good]

    def _crop(self, heights: HeightRange) -> tuple[Region, Floats]:
        """The part of the image that can show the surface at `heights`, and its rays [3, n]."""
        if heights not in self._crops:
            if lens := self.calibration.lens:
                # Resampling would blend depths across edges, so each raw pixel keeps its own ray.
                rays = raw_rays(lens, self.view.size) @ self.pose.rotation.T.astype(np.float32)
                region = self._region_of(rays, heights)
                rays = rays[region].reshape(-1, 3)
            else:
                region = self.grid.image_region(heights, margin=2)
                v, u = np.mgrid[region]
                rays = self.view.rays(np.stack([u.ravel(), v.ravel()], -1).astype(float))
            self._crops[heights] = region, np.ascontiguousarray((rays / self.units).T, np.float32)
        return self._crops[heights]

    def _region_of(self, rays: Floats, heights: HeightRange) -> Region:
        """The rows and columns whose `rays` [height, width, 3] can meet the surface."""
        position, surface = self.view.position, self.cell.surface
        per_drop = rays[..., :2] / np.maximum(-rays[..., 2:], 1e-6)
        low, high = (position[:2] + per_drop * (position[2] - z) for z in heights)
        over = (np.maximum(low, high) > 0) & (
            np.minimum(low, high) < [surface.width, surface.height]
        )
        left, top, width, height = cv2.boundingRect(over.all(-1).astype(np.uint8))
        return slice(top, top + height), slice(left, left + width)

    def _metres(self, depth: NDArray[np.floating] | NDArray[np.uint16]) -> Floats:
        if depth.dtype.kind != "f" and depth.dtype.name != "uint16":
            raise InputError(
                f"the depth image is {depth.dtype.name}; it must be uint16 millimetres "
                "or float metres"
            )
        metres = depth.astype(np.float32).ravel()
        if depth.dtype.kind == "u":
            metres /= 1000
        return np.where((metres > 0) & (metres < 1e4), metres, np.float32(np.nan))

    def _points_over_patches(
        self, rays: Floats, depth: Floats
    ) -> tuple[NDArray[np.integer], Floats]:
        """Each point's patch, and [3, points]: x and y from its centre in patches, and z."""
        x, y, _ = points = rays * depth + self.origin
        rows, columns = self.grid.shape
        points = np.compress((x >= 0) & (x < columns) & (y >= 0) & (y < rows), points, axis=1)
        corner = np.floor(points[:2])
        points[:2] -= corner + 0.5
        return (corner[1] * columns + corner[0]).astype(np.int32), points

    def _fit(
        self, points: Floats, starts: NDArray[np.integer], counts: NDArray[np.integer]
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Planes [n, 3], how many points lie on each, its centre's distance, and their scatter.

        The distance is in standard deviations of the points' positions, and the scatter in m.
        """
        x, y, z = points
        ordinal = np.repeat(np.arange(len(starts), dtype=np.int64), counts)

        def median(values: Floats) -> Floats:
            lowest = values.min()
            micrometres = ((values - lowest) * 1e6).astype(np.int64)
            ranked = np.sort(ordinal << 32 | micrometres)[starts + (counts - 1) // 2]
            return ((ranked & 0xFFFFFFFF) * 1e-6 + lowest).astype(np.float32)

        planes = np.zeros((len(starts), 3))
        planes[:, 0] = median(z)
        residual = z - np.repeat(planes[:, 0].astype(np.float32), counts)
        for _ in range(2):
            deviation = np.maximum(1.48 * median(np.abs(residual)), self.cell.camera.noise)
            keep = np.abs(residual) < np.repeat(OUTLIER_DEVIATIONS * deviation, counts)
            terms = [keep.astype(np.float32), keep * x, keep * y]
            sums = np.array(
                [[np.add.reduceat(a * b, starts) for b in (keep, x, y, residual)] for a in terms]
            ).transpose(2, 0, 1)
            inverse = np.linalg.inv(sums[..., :3] + 1e-3 * np.eye(3))
            planes += (inverse @ sums[..., 3:])[..., 0]
            height, along_x, along_y = np.repeat(planes.T.astype(np.float32), counts, axis=1)
            residual = z - height - along_x * x - along_y * y
        agreeing = sums[:, 0, 0]
        reach = np.sqrt(np.abs(inverse[:, 0, 0] * agreeing - 1))
        return planes, agreeing, reach, deviation

    def _facing(self, patch: NDArray[np.integer], planes: Floats) -> Floats:
        """How squarely each plane faces the camera: 1 as a level one does, and 0 edge-on."""
        across = self.view.position[:2] - self.grid.centres[patch]
        return 1 - (planes[:, 1:] * across).sum(1) / (self.view.position[2] - planes[:, 0] + 1e-9)

    def _pixels_covered(self, patch: NDArray[np.integer], planes: Floats) -> Floats:
        """How many pixels each patch would fill if nothing hid it."""
        pixels, depth = self.view.project(np.column_stack([self.grid.centres[patch], planes[:, 0]]))
        steps = self.view.pixel_steps(pixels, depth)
        (a, b), (c, d) = (steps[..., :2] + steps[..., 2:] * planes[:, None, 1:]).transpose(1, 2, 0)
        return np.abs(a * d - b * c) * self.grid.pitch.prod()
