"""The shift between the rows of a stereo pair, which on slanted texture reads as disparity.

`measure_rows` finds one of whole pixels, which hides the surface until it is undone. No real
rectification is perfect, so `remaining_shift` finds the fraction that is left in every frame.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.perception.camera import Floats
from arepo_core.perception.stereo.alignment import WindowAligner
from arepo_core.perception.stereo.pair import ImagePair, smooth

WINDOW = 32  # px a side
PROBES = 5  # windows along each side of the region
MAX_SHIFT = 16  # px, up or down
MIN_SCORE = 0.6  # correlation; the best of so many places reaches less by chance
MIN_AGREEING = 6  # windows
AGREEMENT = 0.4  # px
HARMLESS = 0.7  # px; the alignment of windows allows for this much by itself
FINE_PROBES, FINE_STEP = 36, 0.5  # windows, and px above and below their rows


@dataclass(frozen=True)
class RowShift:
    """How far the right image's rows lie from the left's, and how to move them back."""

    REMEDY = "that is corrected, but calibrate the pair again: its disparities may be off too"

    coefficients: Floats  # [3], v_right - v as coefficients of (1, u, v)
    largest: float  # px, with its sign, among the windows that were measured

    @property
    def complaint(self) -> str:
        side = "below" if self.largest > 0 else "above"
        return f"the right image's rows lie {abs(self.largest):.1f} px {side} the left's"

    def undo(self, right: NDArray[np.uint8]) -> NDArray[np.uint8]:
        offset, per_column, per_row = self.coefficients
        warp = np.array([[1, 0, 0], [per_column, 1 + per_row, offset]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        moved = cv2.warpAffine(right, warp, right.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
        return np.asarray(moved, np.uint8)


def measure_rows(
    left: NDArray[np.uint8],
    right: NDArray[np.uint8],
    region: tuple[slice, slice],
    disparities: tuple[int, int],
) -> RowShift | None:
    """From windows in `region` of the left image; None if too few of them agree.

    The coefficients' u is that of the right image. `disparities` are the least and most, in px.
    """
    tops, starts = (
        np.unique(np.linspace(part.start, max(part.stop - WINDOW, 0), PROBES + 2)[1:-1].astype(int))
        for part in region
    )
    matches = (_match(left, right, top, start, disparities) for top in tops for start in starts)
    found = np.array([match for match in matches if match]).reshape(-1, 3)
    if len(found) < MIN_AGREEING:
        return None
    pixels, shifts = found[:, :2], found[:, 2]
    fit: Floats = np.array([np.median(shifts), 0, 0])
    for _ in range(3):
        misses = np.abs(shifts - fit[0] - pixels @ fit[1:])
        agree = misses <= max(2 * np.median(misses), AGREEMENT)
        fit = _affine(pixels[agree], shifts[agree], stiffness=1e3)
    fitted = fit[0] + pixels @ fit[1:]
    agree &= np.abs(shifts - fitted) < AGREEMENT
    if agree.sum() < max(MIN_AGREEING, len(found) / 2):
        return None
    return RowShift(fit, float(max(fitted[agree], key=abs)))


def remaining_shift(
    aligner: WindowAligner, pair: ImagePair, frames: Floats, disparity: Floats
) -> Floats:
    """[3], v_right - v as coefficients of (1, u, v), up to about a pixel.

    A few of the windows are aligned a little above, on and below their own row.
    """
    probes = np.linspace(0, len(frames) - 1, min(FINE_PROBES, len(frames))).astype(int)
    drops = np.tile([-FINE_STEP, 0, FINE_STEP], len(probes))
    result = aligner(pair, frames[probes.repeat(3)], disparity[probes.repeat(3)], drops)
    above, level, below = np.log(result.correlation.clip(0.1)).reshape(-1, 3).T
    sharpness = 2 * level - above - below
    usable = np.isfinite(result.deviation).reshape(-1, 3).any(1) & (sharpness > 1e-3)
    if usable.sum() < 8:
        return np.zeros(3)
    shifts = (FINE_STEP * (below - above)[usable] / (2 * sharpness[usable])).clip(-1.5, 1.5)
    misses = np.abs(shifts - np.median(shifts))
    agree = misses <= 4 * np.median(misses)
    return _affine(frames[probes[usable][agree], :, 0], shifts[agree], stiffness=1e5)


def _affine(pixels: Floats, shifts: Floats, stiffness: float) -> Floats:
    """[3], the fit of (1, u, v). `stiffness`, in px^2, keeps close pixels from tilting it."""
    offsets = pixels - pixels.mean(0)
    tilt = np.linalg.solve(offsets.T @ offsets + stiffness * np.eye(2), offsets.T @ shifts)
    return np.array([shifts.mean() - tilt @ pixels.mean(0), *tilt])


def _match(
    left: NDArray[np.uint8],
    right: NDArray[np.uint8],
    top: int,
    start: int,
    disparities: tuple[int, int],
) -> tuple[float, float, float] | None:
    """Where a window is best found in the right image: u, v, and how far below its own row."""
    first_row, first_column = max(top - MAX_SHIFT, 0), max(start - disparities[1], 0)
    last_column = max(start - disparities[0] + WINDOW, 0)
    window = left[top : top + WINDOW, start : start + WINDOW]
    area = right[first_row : top + WINDOW + MAX_SHIFT, first_column:last_column]
    if min(*window.shape, *area.shape) < WINDOW:
        return None
    scores = cv2.matchTemplate(_texture(area), _texture(window), cv2.TM_CCOEFF_NORMED)
    row, column = map(int, np.unravel_index(scores.argmax(), scores.shape))
    if scores[row, column] < MIN_SCORE or not 0 < row < len(scores) - 1:
        return None
    # The best of each row, because on slanted texture the peak runs across the columns.
    best = scores[:, max(column - 2, 0) : column + 3].max(1)
    above, level, below = best[row - 1 : row + 2]
    if (sharpness := 2 * level - above - below) < 0.01:
        return None
    shift = first_row + row - top + (below - above) / (2 * sharpness)
    return first_column + column + WINDOW / 2, top + WINDOW / 2, float(shift)


def _texture(image: NDArray[np.uint8]) -> Floats:
    smoothed = smooth(image)
    return smoothed - np.asarray(cv2.blur(smoothed, (9, 9)), np.float32)
