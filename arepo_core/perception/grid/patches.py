"""The grid of small planes in which a camera measures the surface."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.geometry.height_range import HeightRange, outside, within
from arepo_core.perception.camera import CameraView, Floats
from arepo_core.perception.grid.islands import floating_islands
from arepo_core.workcell import Workcell

Heightmap = NDArray[np.float32]

MAX_SLOPE = 5.0  # a steeper plane is a wall, which has no one height
MAX_PATCHES = 1_000_000  # bounds the memory; cells are split no further
NEAREST = 0.15  # share of the camera's height within which nothing is looked for
REACH = 2 / 3  # share of the camera's height, either side of z = 0, in which things are found
ARM_REACH = 1.25  # stand-offs up to which things are found in any case, so that the arm is
BAND = 2.0  # targets either side of the height at which a patch is expected


class Search(NamedTuple):
    """Where to look for the patches that are not at the usual heights."""

    expected: Floats | None = None  # [n] m; within a band of these, unless NaN
    wide: HeightRange | None = None  # and then anywhere in here


def usual_heights(cell: Workcell) -> HeightRange:
    """Those that are searched first: `camera.height_range`, or else a band around the target."""
    target = cell.surface.target_thickness
    return cell.camera.height_range or ((1 - BAND) * target, (1 + BAND) * target)


class PatchGrid:
    """Patches that tile the surface, each about as large in the image as a sensor needs.

    A patch is one cell where the cell's side is between `smallest` and `largest` pixels. Larger
    cells are split evenly, and smaller ones share a patch. A patch's plane is (height at its
    centre in m, dz/dx, dz/dy).
    """

    def __init__(self, cell: Workcell, view: CameraView, smallest: float, largest: float) -> None:
        self.cell, self.view = cell, view
        surface, (low, high), z = cell.surface, usual_heights(cell), float(view.position[2])
        if z <= max(low, 0):
            raise InputError(
                f"the camera does not see the surface from z = {z:g} m; "
                "z points out of the surface, towards the nozzle"
            )
        ceiling, (lowest, highest) = z - NEAREST * (z - low), cell.height_range
        self.usual = low, min(high, ceiling)
        self.height_range = lowest, min(highest, ceiling)
        tallest = max(highest, ARM_REACH * cell.nozzle.standoff, REACH * z)
        self.reach = min(lowest, -cell.nozzle.standoff, -REACH * z), min(tallest, ceiling)
        self.band = BAND * surface.target_thickness  # m
        # For a frame on its own, in which all that can be surface is to be found.
        self.search = Search(wide=None if self.usual == self.height_range else self.height_range)
        pixels_per_metre = self._magnification()
        counts = []
        for cells, pitch, scale in zip(
            surface.shape[::-1], surface.pitch, pixels_per_metre, strict=True
        ):
            side = pitch * scale
            if side >= smallest:
                limit = max(int((MAX_PATCHES / np.prod(surface.shape)) ** 0.5), 1)
                counts.append(cells * min(int(np.ceil(side / largest)), limit))
            else:
                counts.append(max(round(cells * side / smallest), 2))
        self.shape = counts[1], counts[0]
        self.pitch = np.array([surface.width, surface.height]) / counts  # m along x and y
        self.side = float(np.mean(self.pitch * pixels_per_metre))  # px, typical
        self.centres = (np.indices(self.shape)[::-1].reshape(2, -1).T + 0.5) * self.pitch  # [n, 2]

    def _magnification(self) -> Floats:
        """Typical px/m along x and along y, over the cells that are in view."""
        surface, (low, high) = self.cell.surface, self.usual
        for z in ((low + high) / 2, np.clip(0, low, high)):
            points = np.stack(np.broadcast_arrays(surface.x, surface.y[:, None], z), -1)
            pixels, depth = self.view.project(points)
            inside = self.view.contains(pixels)
            if inside.any():
                steps = self.view.pixel_steps(pixels[inside], depth[inside])
                return np.median(np.linalg.norm(steps[..., :2], axis=1), axis=0)
        raise InputError(
            "the camera does not see the surface; check camera.position and camera.orientation "
            "(the optical frame has x right, y down and z forward)"
        )

    def further_ranges(self, search: Search) -> list[Floats]:
        """Each patch's lowest and highest z [2, n], in each range to try after the usual one."""
        ranges = []
        if search.expected is not None and np.isfinite(search.expected).any():
            ranges.append(np.add.outer([-self.band, self.band], search.expected))
        if search.wide:
            ranges.append(np.outer(search.wide, np.ones(len(self.centres))))
        return ranges

    def in_image(
        self, patches: NDArray[np.integer], planes: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The pixels [n, 2] and depths [n] of the planes' centres, and their sides [n, 2, 2] px."""
        pixels, depth = self.view.project(np.column_stack([self.centres[patches], planes[:, 0]]))
        steps = self.view.pixel_steps(pixels, depth)
        return pixels, depth, (steps[..., :2] + steps[..., 2:] * planes[:, None, 1:]) * self.pitch

    def image_region(self, margin: int) -> tuple[slice, slice]:
        """The rows and columns of the image in which the surface appears at the usual heights."""
        surface, (width, height) = self.cell.surface, self.view.size
        corners = np.meshgrid([0, surface.width], [0, surface.height], self.usual)
        pixels, _ = self.view.project(np.reshape(corners, (3, -1)).T)
        if np.isnan(pixels).any():
            return slice(0, height), slice(0, width)
        left, top = np.clip(pixels.min(0) - margin, 0, self.view.size).astype(int).tolist()
        right, bottom = np.clip(pixels.max(0) + margin, 0, self.view.size).astype(int).tolist()
        return slice(top, bottom), slice(left, right)

    def extended(self, planes: Floats) -> Floats:
        """For each patch, the mean of the planes [n, 3] beside it, carried on to its centre."""
        padded = np.pad(
            planes.reshape(*self.shape, 3), ((1, 1), (1, 1), (0, 0)), constant_values=np.nan
        )
        beside = np.stack(
            [padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]]
        )
        for plane, axis, side in zip(beside, (0, 0, 1, 1), (1, -1, 1, -1), strict=True):
            plane[..., 0] += side * self.pitch[axis] * plane[..., 1 + axis]
        count = np.isfinite(beside[..., :1]).sum(0)
        return (np.nansum(beside, 0) / np.where(count, count, np.nan)).reshape(-1, 3)

    def heightmap(
        self, planes: Floats, limits: HeightRange, solid: NDArray[np.bool_] | None = None
    ) -> Heightmap:
        """Heights of the cells, from planes [n, 3] that are NaN where nothing was measured.

        Heights outside `limits` are unseen. Patches that are `solid` [n] are known not to be dust.
        """
        planes = planes.astype(np.float32).reshape(*self.shape, 3)
        planes[np.isnan(planes[..., 0]) | outside(planes[..., 0], limits)] = np.nan
        planes[floating_islands(planes, self.pitch, self.cell, solid)] = np.nan
        for axis in (0, 1):
            planes = self._resample(planes.swapaxes(0, axis), axis).swapaxes(0, axis)
        return within(np.ascontiguousarray(planes[..., 0]), limits)

    def _resample(self, planes: Floats, axis: int) -> Floats:
        """Planes of the cells from those of the patches, along the array's first dimension."""
        patches, cells = len(planes), self.cell.surface.shape[axis]
        if patches == cells:
            return planes
        rise = planes[..., 2 - axis] * self.pitch[1 - axis]  # m per patch
        if patches > cells:
            split = patches // cells
            parts = planes.reshape(cells, split, -1, 3).copy()
            offsets = np.arange(split) - (split - 1) / 2
            seen = np.isfinite(parts[..., :1]).sum(1)
            mean = np.nansum(parts, 1) / np.where(2 * seen >= split, seen, np.nan)
            # Where patches are missing, the others' centre is not the cell's.
            shift = (np.isfinite(parts[..., 0]) * offsets[:, None]).sum(1) / seen[..., 0].clip(1)
            mean[..., 0] -= shift * mean[..., 2 - axis] * self.pitch[1 - axis]
            return mean
        position = (np.arange(cells) + 0.5) * patches / cells - 0.5
        own = np.rint(position).astype(int)
        offset = (position - own)[:, None]
        other = np.clip(own + np.where(position > own, 1, -1), 0, patches - 1)
        step = (other - own)[:, None]
        # What the two planes disagree by: on a smooth surface, next to nothing.
        gap = planes[other, :, 0] - planes[own, :, 0] - step * (rise[own] + rise[other]) / 2
        bend = step * (rise[other] - rise[own])
        smooth = np.abs(gap) < 0.25 * self.pitch[1 - axis]
        # A plane's height is its patch's mean, which on a curve is bend / 24 off the centre's.
        curve = np.abs(offset) * gap + bend * (offset**2 / 2 - (1 - (patches / cells) ** 2) / 24)
        result = planes[own]
        result[..., 0] += offset * rise[own] + np.where(smooth, curve, 0)
        return result
