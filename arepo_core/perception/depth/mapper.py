"""From a depth image to a heightmap."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration, CameraPose, CameraView, Floats
from arepo_core.perception.depth.plane_fit import PlaneFits, fit_planes
from arepo_core.perception.grid.mapper import Mapper, Prepared
from arepo_core.perception.grid.patches import MAX_SLOPE, PatchGrid, Search, usual_heights
from arepo_core.workcell import Workcell

PATCH_SIDES = 3.5, 24.0  # px; a smaller patch has too few points, and a larger is not flat
MIN_COVER = 0.1  # share of a patch's pixels that must lie on its plane
MIN_AGREEMENT = 0.6  # share of the points over a patch that must lie on its plane
MAX_OFF_CENTRE = 1.5  # standard deviations; points all at one side say little of the centre
MIN_FACING = 0.15  # a plane seen more edge-on is made of pixels that blend two depths
SLACK = 10  # noises beyond a range; cutting at its limit would bias a surface that lies near it
MAX_DEPTH = 1e4  # m; more stands for no reading


class DepthMapper(Mapper):
    """Measures the surface in a depth image of float metres or uint16 millimetres.

    It fits a plane to the points over each patch, leaving out those that stand off it.
    """

    def __init__(self, cell: Workcell, calibration: Calibration, pose: CameraPose) -> None:
        self.cell, self.calibration, self.pose = cell, calibration, pose
        calibration.check_lens(cell.camera.rectified)
        self.grid = PatchGrid(cell, CameraView(calibration, pose), *PATCH_SIDES)

    def prepare(self, *images: np.ndarray) -> Prepared:
        """Each pixel's point [3, n] in m from the camera, along the axes of `work_surface`."""
        (depth,) = images
        self.calibration.check_image(depth, "depth")
        if depth.dtype.kind != "f" and depth.dtype.name != "uint16":
            raise InputError(
                f"the depth image is {depth.dtype.name}; it must be uint16 millimetres "
                "or float metres"
            )
        metres = depth.astype(np.float32).ravel()
        if depth.dtype.kind == "u":
            metres /= 1000
        metres[(metres <= 0) | (metres >= MAX_DEPTH)] = np.nan
        return (self._rays * metres,)

    def planes(self, search: Search, frame: Prepared) -> Floats:
        grid, count = self.grid, len(self.grid.centres)
        patch, points = self._over_patches(*frame)
        planes, scatter = np.full((count, 3), np.nan), np.full(count, np.nan)
        wanted, slack = np.ones(count, bool), SLACK * self.cell.camera.noise
        for low, high in [np.outer(grid.usual, np.ones(count)), *grid.further_ranges(search)]:
            lowest, highest = np.where(wanted, [low - slack, high + slack], np.nan).astype("f4")
            chosen = np.flatnonzero((points[2] > lowest[patch]) & (points[2] < highest[patch]))
            if len(chosen):
                chosen = chosen[np.argsort(patch[chosen], kind="stable")]
                fits = fit_planes(patch[chosen], points.take(chosen, 1), self.cell.camera.noise)
                fits.planes[:, 1:] /= grid.pitch
                scatter[fits.patches] = fits.scatter
                good = self._plausible(fits, float(np.nanmedian(scatter)))
                planes[fits.patches[good]] = fits.planes[good]
            # A plane that leaves its range was fitted to only a part of its patch.
            rise = np.abs(planes[:, 1:]) @ grid.pitch / 2
            wanted &= ~((planes[:, 0] - rise >= low) & (planes[:, 0] + rise <= high))
            slack = max(slack, grid.pitch.mean())
        return planes

    @cached_property
    def _rays(self) -> Floats:
        """[3, pixels]. Resampling a raw image would blend depths, so each pixel keeps its ray."""
        rays = self.calibration.pixel_rays().reshape(-1, 3)
        return np.ascontiguousarray(self.pose.rotation @ rays.T, np.float32)

    def _over_patches(self, offsets: Floats) -> tuple[NDArray[np.integer], Floats]:
        """Each point's patch, and [3, points]: x and y from its centre in patches, and z in m."""
        (x, y, _), surface = self.pose.position.tolist(), self.cell.surface
        over = (offsets[0] >= -x) & (offsets[0] < surface.width - x)
        over &= (offsets[1] >= -y) & (offsets[1] < surface.height - y)
        points = np.compress(over, offsets, axis=1)
        points += self.pose.position.astype(np.float32)[:, None]
        points[:2] /= self.grid.pitch.astype(np.float32)[:, None]
        rows, columns = self.grid.shape
        column, row = (
            np.floor(points[0]).clip(0, columns - 1),
            np.floor(points[1]).clip(0, rows - 1),
        )
        points[0] -= column + 0.5
        points[1] -= row + 0.5
        return (row * columns + column).astype(np.int32), points

    def _plausible(self, fits: PlaneFits, usual_scatter: float) -> NDArray[np.bool_]:
        """[n], whether each plane is well supported, and neither dust nor a wall."""
        grid, height, slopes = self.grid, fits.planes[:, 0], fits.planes[:, 1:]
        # A cloud of dust fills the range, so that all of it is within a few of its own deviations.
        typical = min(3 * usual_scatter, np.ptp(usual_heights(self.cell)) / 8)
        (a, b), (c, d) = grid.in_image(fits.patches, fits.planes)[2].transpose(1, 2, 0)
        pixels = np.abs(a * d - b * c)  # that each patch would fill if nothing hid it
        # 1 for a level plane, and 0 for one seen edge-on.
        across = self.pose.position[:2] - grid.centres[fits.patches]
        facing = 1 - (slopes * across).sum(1) / (self.pose.position[2] - height + 1e-9)
        return (
            (fits.scatter < max(typical, 0.1 * grid.pitch.mean(), 6 * self.cell.camera.noise))
            & (fits.agreeing >= np.maximum(MIN_AGREEMENT * fits.points, MIN_COVER * pixels).clip(3))
            & (fits.off_centre < MAX_OFF_CENTRE)
            & (np.hypot(*slopes.T) < MAX_SLOPE)
            & (facing > MIN_FACING)
        )
