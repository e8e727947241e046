"""Measuring and undoing a shift between the rows of a stereo pair."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.perception.camera import Floats

WINDOW = 32  # px a side
PROBES = 5  # windows along each side of the region
MAX_SHIFT = 16  # px, up or down
MIN_SCORE = 0.6
MIN_AGREEING = 6  # windows
AGREEMENT = 0.4  # px
HARMLESS = 0.7  # px; the alignment of windows allows for this much by itself


@dataclass(frozen=True)
class RowShift:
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
    middle, shifts = found[:, :2].mean(0), found[:, 2]
    design = np.column_stack([np.ones(len(found)), found[:, :2] - middle])
    fit, agree = np.array([np.median(shifts), 0, 0]), np.ones(len(found), bool)
    for _ in range(3):
        misses = np.abs(shifts - design @ fit)
        agree = misses <= max(2 * np.median(misses), AGREEMENT)
        near = design[agree]
        fit = np.linalg.solve(near.T @ near + np.diag([0, 1e3, 1e3]), near.T @ shifts[agree])
    agree &= np.abs(shifts - design @ fit) < AGREEMENT
    if agree.sum() < max(MIN_AGREEING, len(found) / 2):
        return None
    largest = float(max(design[agree] @ fit, key=abs))
    return RowShift(np.array([fit[0] - fit[1:] @ middle, *fit[1:]]), largest)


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
    smooth = cv2.GaussianBlur(image.astype(np.float32), (5, 5), 0.9)
    return np.asarray(smooth - cv2.blur(smooth, (9, 9)), np.float32)
