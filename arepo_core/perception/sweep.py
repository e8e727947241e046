"""The coarse search of stereo matching: roughly how high is each patch?"""

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.height_range import HeightRange
from arepo_core.perception.camera import Floats
from arepo_core.perception.patches import PatchGrid

TILE = 4  # px of the half-size image; correlations are kept once per tile
WINDOW = 2  # tiles a side in one correlation
MARGIN = 5 * TILE  # px of the whole image around the walks
MIN_SCORE = 0.3
MAX_RIVAL = 0.9  # a second peak with this share of the best one's score makes it ambiguous
NEAREST = 0.1  # share of the depth of a walk's start, at which it ends short of the camera


class HeightSweep:
    """Correlates the half-size images at each working disparity, then walks up every patch.

    It may be called only if `in_view` holds any patch.
    """

    def __init__(
        self,
        grid: PatchGrid,
        focal_baseline: float,
        centre_offset: float,
        heights: HeightRange | Floats,
    ) -> None:
        """Disparity in px is `focal_baseline` / depth + `centre_offset`.

        `heights` are the lowest and highest to try: for all patches, or [2, n] with NaN to skip.
        """
        view = grid.view
        low, high = (np.full(len(grid.centres), z) for z in heights)
        if (closing := -view.to_pixels[2, 2]) > 0:
            _, depth = view.project(np.column_stack([grid.centres, low]))
            high = np.minimum(high, low + (1 - NEAREST) * depth / closing)
        ends = np.stack([np.column_stack([grid.centres, z]) for z in (low, high)])
        pixels, depth = view.project(ends)
        middle, _ = view.project(ends.mean(0))
        in_view = (view.contains(pixels).any(0) | view.contains(middle)) & np.isfinite(depth).all(0)
        self.in_view = in_view
        if not in_view.any():
            return
        pixels, inverse_depth = pixels[:, in_view], 1 / depth[:, in_view]
        disparity = focal_baseline * inverse_depth + centre_offset
        first = int(np.floor(disparity.min() / 2)) - 1
        last = int(np.ceil(min(disparity.max(), view.size[0]) / 2)) + 1
        self.shifts = range(first, last + 1)

        left, top = np.clip(pixels.min((0, 1)) - MARGIN, 0, view.size).astype(int) // 2
        right, bottom = np.clip(pixels.max((0, 1)) + MARGIN, 0, view.size).astype(int) // 2
        self.top, self.left = int(top), int(left)
        self.tiles = int(bottom - top) // TILE, int(right - left) // TILE
        if min(self.tiles) < WINDOW or len(self.shifts) < 3:
            in_view[:] = False
            return

        # Pixels and disparity are both linear in inverse depth, so the walk is even in that.
        span = min(np.abs(disparity[1] - disparity[0]).max(), view.size[0])
        travel = min(np.abs(pixels[1] - pixels[0]).max(), max(view.size))
        self.steps = int(max(span, travel / (2 * TILE))) + 3
        along = np.linspace(0, 1, self.steps, dtype=np.float32)

        def walk(values: Floats) -> Floats:
            start, end = values.astype(np.float32)[..., None]
            return start + (end - start) * along

        self.heights, self.inverse_depth = np.array([low, high])[:, in_view], inverse_depth
        self.shift = walk(disparity) / 2 - first  # [patches, steps], index into `shifts`
        # A window's centre is at the corner that its tiles share.
        column = (walk(pixels[..., 0]) / 2 - self.left + 0.5) / TILE
        row = (walk(pixels[..., 1]) / 2 - self.top + 0.5) / TILE
        self.inside = (
            (np.abs(column - self.tiles[1] / 2) < self.tiles[1] / 2)
            & (np.abs(row - self.tiles[0] / 2) < self.tiles[0] / 2)
            & (self.shift < len(self.shifts) - 1)
        )
        tile = np.rint(row).clip(0, self.tiles[0] - 1) * self.tiles[1]
        tile += np.rint(column).clip(0, self.tiles[1] - 1)
        below = self.shift.astype(int).clip(0, len(self.shifts) - 2)
        self.lookup = below * np.prod(self.tiles) + tile.astype(int)
        self.fraction = (self.shift - below).astype(np.float32)
        # A walk reads the layers on either side of it, and one more to find its peak.
        self.layers = np.flatnonzero(np.convolve(np.bincount(below.ravel()), np.ones(4))[1:])
        self.layers = self.layers[self.layers < len(self.shifts)]

    def __call__(self, left: NDArray[np.uint8], right: NDArray[np.uint8]) -> Floats:
        """A height in m for each patch; NaN where none matches, or more than one."""
        volume, layer_size = self._correlations(left, right).ravel(), self.tiles[0] * self.tiles[1]
        below, above = volume.take(self.lookup), volume[layer_size:].take(self.lookup)
        scores = (below + (above - below) * self.fraction) * self.inside
        patches, best = np.arange(len(scores)), scores.argmax(1)
        peak = scores[patches, best]
        far = np.abs(self.shift - self.shift[patches, best, None]) > 1.5
        far[:, 1:] &= scores[:, 1:] >= scores[:, :-1]
        far[:, :-1] &= scores[:, :-1] >= scores[:, 1:]
        unique = (scores * far).max(1) < MAX_RIVAL * peak

        layer, tile = np.divmod(self.lookup[patches, best], layer_size)
        layer = (layer + (self.fraction[patches, best] > 0.5)).clip(1, len(self.shifts) - 2)
        before, at, after = (volume[(layer + k) * layer_size + tile] for k in (-1, 0, 1))
        vertex = ((after - before) / (2 * (2 * at - before - after).clip(1e-3))).clip(-0.7, 0.7)
        along = (layer + vertex - self.shift[:, 0]) / (self.shift[:, -1] - self.shift[:, 0] + 1e-6)
        # Seen edge-on, a patch's disparity says little about its height; its step in the walk does.
        along = np.clip(along, (best - 2) / (self.steps - 1), (best + 2) / (self.steps - 1))
        heights = np.full(len(self.in_view), np.nan)
        heights[self.in_view] = np.where(unique & (peak > MIN_SCORE), self._height(along), np.nan)
        return heights

    def _height(self, along: Floats) -> Floats:
        """Each patch's height in m at a share of its walk, which starts at the lowest."""
        (low, high), (start, end) = self.heights, self.inverse_depth
        along = along.clip(0, 1)
        return low + (high - low) * along * end / (start + (end - start) * along)

    def _correlations(self, left: NDArray[np.uint8], right: NDArray[np.uint8]) -> Floats:
        """[shifts, tile rows, tile columns], each between about -1 and 1."""
        width, reach = self.tiles[1] * TILE, len(self.shifts) - 1
        reference = self._texture(left, self.left, width)
        other = self._texture(right, self.left - self.shifts[-1], width + reach)
        volume = np.zeros((len(self.shifts), *self.tiles), np.float32)
        for index in self.layers:
            product = cv2.multiply(reference, other[:, reach - index :][:, :width])
            for _ in range(2):
                product = cv2.resize(product, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            cv2.blur(product, (WINDOW, WINDOW), dst=volume[index])
        return volume

    def _texture(self, image: NDArray[np.uint8], start: int, width: int) -> Floats:
        """The half-size image from column `start`, at zero mean and unit contrast everywhere."""
        texture = np.zeros((self.tiles[0] * TILE, width), np.float32)
        first, last = max(start, 0), min(start + width, image.shape[1] // 2)
        if first < last:
            crop = image[2 * self.top : 2 * (self.top + len(texture)), 2 * first : 2 * last]
            half = cv2.pyrDown(crop).astype(np.float32)
            half -= cv2.blur(half, (5, 5))
            contrast = np.sqrt(cv2.blur(half * half, (5, 5)) + 0.25)
            np.divide(half, contrast, out=texture[:, first - start : last - start])
        return texture
