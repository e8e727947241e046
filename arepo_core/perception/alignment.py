"""The fine step of stereo matching: align small windows to a fraction of a pixel."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.perception.camera import Floats

Region = tuple[slice, slice]

SMOOTHING = 0.9  # px; a sharper image has aliasing, and interpolates with a bias
ITERATIONS = 3
MIN_CORRELATION = 0.7  # of a whole window
MIN_PART_CORRELATION = 0.4  # of each of its quarters and of its middle
MAX_DEVIATION = 0.1  # px, of the disparity
MAX_LAST_STEP = 0.1, 0.4, 0.4  # px
PIXELS_PER_NOISE_GRAIN = 6  # smoothing makes the noise of this many pixels alike
MAX_PRODUCT = 250_000  # multiplications; above about this, OpenBLAS starts threads
PROBES, PROBE_STEP = 36, 0.5  # windows and px with which the rows' misalignment is measured


class Images:
    """A smoothed pair, cropped to two regions.

    The buffers are reused, because fresh memory for them would take longer than the smoothing.
    """

    def __init__(self, left_region: Region, right_region: Region) -> None:
        self.regions = left_region, right_region
        self.left, self.right = (
            np.empty((rows.stop - rows.start, columns.stop - columns.start), np.float32)
            for rows, columns in self.regions
        )
        self.gradient = np.empty_like(self.left)  # of the left image along its rows
        # What cropping takes from a window's frame and from its disparity.
        (rows, columns), (_, right_columns) = self.regions
        self.frame_crop = np.array([[columns.start, 0, 0], [rows.start, 0, 0]])
        self.disparity_crop = np.array([columns.start - right_columns.start, 0, 0])

    def load(self, left: NDArray[np.uint8], right: NDArray[np.uint8]) -> None:
        kernel = cv2.getGaussianKernel(5, SMOOTHING)
        cv2.sepFilter2D(left[self.regions[0]], cv2.CV_32F, kernel, kernel, self.left)
        cv2.sepFilter2D(right[self.regions[1]], cv2.CV_32F, kernel, kernel, self.right)
        cv2.Sobel(self.left, cv2.CV_32F, 1, 0, self.gradient, ksize=1, scale=0.5)


class Alignment(NamedTuple):
    disparity: Floats  # [n, 3]
    deviation: Floats  # [n], px; NaN where the window does not match
    correlation: Floats  # [n]
    residual: Floats  # [n], squared grey levels that the match leaves unexplained
    faint: NDArray[np.bool_]  # [n], true where the window is alike but has too little texture


class WindowAligner:
    """Gauss-Newton on a plane of disparities per window, with a gain and a ramp of brightness.

    A window's own coordinates (a, b) run from -1/2 to 1/2. An affine function on it is three
    coefficients of (1, a, b).
    """

    def __init__(self, samples_per_side: int) -> None:
        ticks = (np.arange(samples_per_side) + 0.5) / samples_per_side - 0.5
        a, b = (axis.ravel() for axis in np.meshgrid(ticks, ticks))
        self.basis = np.array([np.ones_like(a), a, b], np.float32)  # [3, samples]
        self.fit = np.linalg.pinv(self.basis)
        self.products = np.ascontiguousarray((self.basis[:, None] * self.basis).reshape(9, -1).T)
        middle = np.maximum(np.abs(a), np.abs(b)) < 0.25
        quarters = [(i * a >= 0) & (j * b >= 0) for i in (-1, 1) for j in (-1, 1)]
        parts = np.array([np.ones_like(middle), middle, *quarters], np.float32).T
        self.parts = parts / parts.sum(0)  # [samples, 6]

    def __call__(
        self, images: Images, frames: Floats, disparity: Floats, drop: Floats
    ) -> Alignment:
        """Refine each window's disparity, and judge the match.

        Args:
            frames: [n, 2, 3], the affine u and v of each window in the left image.
            disparity: [n, 3], the affine u - u_right to start from, within about a pixel.
            drop: [n], v_right - v.
        """
        frames, disparity = frames.astype(np.float32), disparity.astype(np.float32)
        u, v = _times(frames[:, 0], self.basis), _times(frames[:, 1], self.basis)
        template, slope = self._sample(images.left, u, v), self._sample(images.gradient, u, v)
        v += drop.astype(np.float32)[:, None]
        energy = _dot(template, template) + 1e-3
        hessian = _times(slope * slope, self.products).reshape(-1, 3, 3)
        inverse = _invert(hessian + np.float32(1e-2) * np.eye(3, dtype=np.float32))
        pull = _times(slope * template, self.basis.T)
        for _ in range(ITERATIONS):
            warped = self._sample(images.right, _times(frames[:, 0] - disparity, self.basis), v)
            gain = np.sqrt(energy / (_dot(warped, warped) + 1e-3))
            mismatch = gain[:, None] * _times(slope * warped, self.basis.T) - pull
            step = np.einsum("nij,nj->ni", inverse, mismatch)
            disparity += step.clip(-2, 2)
        correlations = self._correlations(template, warped)
        correlation = correlations[:, 0]
        area = np.abs(frames[:, 0, 1] * frames[:, 1, 2] - frames[:, 0, 2] * frames[:, 1, 1])
        independent = np.minimum(area / PIXELS_PER_NOISE_GRAIN, len(self.fit)) + 1e-3
        residual = 2 * (1 - correlation).clip(1e-5) * energy
        deviation = np.sqrt(residual * np.abs(inverse[:, 0, 0]) / independent)
        alike = (correlation > MIN_CORRELATION) & (correlations.min(1) > MIN_PART_CORRELATION)
        matches = alike & (deviation < MAX_DEVIATION) & (np.abs(step) < MAX_LAST_STEP).all(1)
        faint = alike & (deviation >= MAX_DEVIATION)
        deviation = np.where(matches, deviation, np.nan)
        return Alignment(disparity, deviation, correlation, residual, faint)

    def misalignment(self, images: Images, frames: Floats, disparity: Floats) -> Floats:
        """[3], v_right - v as coefficients of (1, u, v), up to about a pixel.

        No real rectification is perfect, and on slanted texture a shift across the rows reads as
        disparity. A few windows are aligned a little above, on and below their own row.
        """
        probes = np.linspace(0, len(frames) - 1, min(PROBES, len(frames))).astype(int)
        drops = np.tile([-PROBE_STEP, 0, PROBE_STEP], len(probes))
        result = self(images, frames[probes.repeat(3)], disparity[probes.repeat(3)], drops)
        above, level, below = np.log(result.correlation.clip(0.1)).reshape(-1, 3).T
        sharpness = 2 * level - above - below
        usable = np.isfinite(result.deviation).reshape(-1, 3).any(1) & (sharpness > 1e-3)
        if usable.sum() < 8:
            return np.zeros(3)
        peak = (PROBE_STEP * (below - above)[usable] / (2 * sharpness[usable])).clip(-1.5, 1.5)
        pixels = frames[probes[usable], :, 0]
        middle, drop = pixels.mean(0), np.median(peak)
        # A turn or a change of scale between the cameras, from the windows that agree.
        agree = np.abs(peak - drop) <= 4 * np.median(np.abs(peak - drop))
        design = np.column_stack([np.ones(len(peak)), pixels - middle])[agree]
        fit = np.linalg.solve(design.T @ design + np.diag([0, 1e5, 1e5]), design.T @ peak[agree])
        return np.array([fit[0] - fit[1:] @ middle, *fit[1:]])

    def _sample(self, image: Floats, u: Floats, v: Floats) -> Floats:
        """[n, samples], less the ramp that fits each window best."""
        sampled = cv2.remap(image, u, v, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        values = np.asarray(sampled, np.float32)
        values -= _times(_times(values, self.fit), self.basis)
        return values

    def _correlations(self, first: Floats, second: Floats) -> Floats:
        """[n, 6], over the whole window, its middle and its quarters."""
        mean_first, mean_second = _times(first, self.parts), _times(second, self.parts)
        covariance = _times(first * second, self.parts) - mean_first * mean_second
        variance_first = (_times(first * first, self.parts) - mean_first**2).clip(0.01)
        variance_second = (_times(second * second, self.parts) - mean_second**2).clip(0.01)
        return covariance / np.sqrt(variance_first * variance_second)


def _times(tall: Floats, small: Floats) -> Floats:
    """`tall @ small` on one thread: on a busy machine, waiting for more takes far longer."""
    product = np.empty((len(tall), small.shape[1]), np.float32)
    rows = MAX_PRODUCT // small.size
    for start in range(0, len(tall), rows):
        np.matmul(tall[start : start + rows], small, out=product[start : start + rows])
    return product


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", first, second)


def _invert(matrices: Floats) -> Floats:
    """Inverses of symmetric [n, 3, 3], several times faster than a LAPACK call for each."""
    a, b, c, _, d, e, _, _, f = matrices.reshape(-1, 9).T.astype(float)
    xx, xy, xz = d * f - e * e, c * e - b * f, b * e - c * d
    yy, yz, zz = a * f - c * c, b * c - a * e, a * d - b * b
    determinant = np.maximum(a * xx + b * xy + c * xz, 1e-9)
    cofactors = np.array([xx, xy, xz, xy, yy, yz, xz, yz, zz]) / determinant
    return cofactors.T.reshape(-1, 3, 3).astype(np.float32)
