"""The coarse search of stereo matching: roughly how high is each patch?"""

import cv2
import numpy as np

from arepo_core.geometry.height_range import HeightRange
from arepo_core.perception.camera import Floats, Parallax
from arepo_core.perception.grid.patches import PatchGrid
from arepo_core.perception.stereo.pair import ImagePair

TILE = 4  # px of the half-size image; correlations are kept once per tile
WINDOW = 2  # tiles a side in one correlation
MARGIN = 5 * TILE  # px of the whole image around the walks
MIN_SCORE = 0.3  # low, because the alignment that follows judges each match again
MAX_RIVAL = 0.9  # a second peak with this share of the best one's score makes it ambiguous
PEAK_WIDTH = 1.5  # px of the half-size image; a high score farther from the best is a rival
NEAREST = 0.1  # share of the depth of a walk's start, at which it ends short of the camera


class HeightSweep:
    """Correlates the half-size images at each disparity, then walks up every patch to its peak.

    It may be called only if `in_view` holds any patch.
    """

    def __init__(self, grid: PatchGrid, parallax: Parallax, heights: HeightRange | Floats) -> None:
        """`heights` are the lowest and highest to try: for all, or [2, n] with NaN to skip."""
        view = grid.view
        low, high = (np.full(len(grid.centres), z) for z in heights)
        if (closing := -view.to_pixels[2, 2]) > 0:
            _, depth = view.project(np.column_stack([grid.centres, low]))
            high = np.minimum(high, low + (1 - NEAREST) * depth / closing)
        ends = np.stack([np.column_stack([grid.centres, z]) for z in (low, high)])
        (pixels, depth), (middle, _) = view.project(ends), view.project(ends.mean(0))
        in_view = (view.contains(pixels).any(0) | view.contains(middle)) & np.isfinite(depth).all(0)
        self.in_view = in_view
        if not in_view.any():
            return
        # Each of these is [2, patches in view, ...], at the two ends of the walks.
        self.ends, pixels, self.depth = ends[:, in_view, 2], pixels[:, in_view], depth[:, in_view]
        disparity = parallax.disparity(self.depth)
        first = int(np.floor(disparity.min() / 2)) - 1
        last = int(np.ceil(min(disparity.max(), view.size[0]) / 2)) + 1
        self.shifts = range(first, last + 1)  # px of the half-size image
        self.corner = np.clip(pixels.min((0, 1)) - MARGIN, 0, view.size).astype(int) // 2
        far_corner = np.clip(pixels.max((0, 1)) + MARGIN, 0, view.size).astype(int) // 2
        self.tiles = (far_corner - self.corner) // TILE  # along u and v
        in_view &= min(self.tiles) >= WINDOW and len(self.shifts) >= 3

        # Pixels and disparity are both linear in inverse depth, so the walk is even in that.
        span = min(np.ptp(disparity, axis=0).max(), view.size[0])
        travel = min(np.ptp(pixels, axis=0).max(), max(view.size))
        self.steps = int(max(span, travel / (2 * TILE))) + 3
        # In the volume of correlations. A window's centre is at the corner that its tiles share.
        self.places = np.dstack([(pixels / 2 - self.corner + 0.5) / TILE, disparity / 2 - first])

    def __call__(self, pair: ImagePair) -> Floats:
        """A height in m for each patch; NaN where none matches, or more than one."""
        volume, (columns, rows) = self._correlations(pair), self.tiles.tolist()
        start, end = self.places.astype(np.float32).transpose(0, 2, 1)[..., None]
        u, v, shift = start + (end - start) * np.linspace(0, 1, self.steps, dtype=np.float32)
        inside = (u > 0) & (u < columns) & (v > 0) & (v < rows) & (shift < len(volume) - 1)
        u, v = np.rint(u).astype(int).clip(0, columns - 1), np.rint(v).astype(int).clip(0, rows - 1)
        layer = shift.astype(int).clip(0, len(volume) - 2)
        below, above = volume[layer, v, u], volume[layer + 1, v, u]
        scores = (below + (above - below) * (shift - layer)) * inside  # [patches, steps]
        step = scores.argmax(1)
        best = np.arange(len(scores)), step
        rivals = np.abs(shift - shift[best][:, None]) > PEAK_WIDTH
        rivals[:, 1:] &= scores[:, 1:] >= scores[:, :-1]
        rivals[:, :-1] &= scores[:, :-1] >= scores[:, 1:]
        found = (scores[best] > MIN_SCORE) & ((scores * rivals).max(1) < MAX_RIVAL * scores[best])

        nearest = np.rint(shift[best]).astype(int).clip(1, len(volume) - 2)
        before, at, after = (volume[nearest + k, v[best], u[best]] for k in (-1, 0, 1))
        vertex = ((after - before) / (2 * (2 * at - before - after).clip(1e-3))).clip(-0.7, 0.7)
        along = (nearest + vertex - shift[:, 0]) / (shift[:, -1] - shift[:, 0] + 1e-6)
        # Seen edge-on, a patch's disparity says little about its height; its step in the walk does.
        along = along.clip((step - 2) / (self.steps - 1), (step + 2) / (self.steps - 1)).clip(0, 1)
        (low, high), (far, near) = self.ends, self.depth
        share = along * far / (along * far + (1 - along) * near)
        heights = np.full(len(self.in_view), np.nan)
        heights[self.in_view] = np.where(found, low + (high - low) * share, np.nan)
        return heights

    def _correlations(self, pair: ImagePair) -> Floats:
        """[shifts, tile rows, tile columns], each between about -1 and 1."""
        (left, top), (width, height) = self.corner, TILE * self.tiles
        reference = pair.coarse_left[top : top + height, left : left + width]
        pad = max(map(abs, self.shifts))
        other = np.pad(pair.coarse_right[top : top + height], ((0, 0), (pad, pad)))
        volume = []
        for shift in self.shifts:
            product = cv2.multiply(reference, other[:, pad + left - shift :][:, :width])
            for _ in range(2):  # OpenCV halves an image far faster than it quarters one
                product = cv2.resize(product, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            volume.append(cv2.blur(product, (WINDOW, WINDOW)))
        return np.array(volume)
