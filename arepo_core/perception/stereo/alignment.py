"""The fine step of stereo matching: align small windows to a fraction of a pixel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arepo_core.perception.camera import Floats
from arepo_core.perception.stereo.pair import ImagePair, sample

ITERATIONS = 3  # enough from the sweep's start, which is within about a pixel
MIN_CORRELATION = 0.7  # of a whole window
MIN_PART_CORRELATION = 0.4  # of each of its quarters and of its middle, which dust may hide alone
MAX_DEVIATION = 0.1  # px, of the disparity
MAX_LAST_STEP = 0.1, 0.4, 0.4  # px; a window that still moves more has not converged
PIXELS_PER_NOISE_GRAIN = 6  # smoothing makes the noise of this many pixels alike


class Alignment(NamedTuple):
    """Where n windows were found in the right image, and how well they match there."""

    disparity: Floats  # [n, 3]
    deviation: Floats  # [n], px; NaN where the window does not match
    correlation: Floats  # [n]
    misfit: Floats  # [n, 2], what is unexplained: in squared grey levels, and as a share
    faint: NDArray[np.bool_]  # [n], true where the window is alike but has too little texture


class WindowAligner:
    """Finds each window's plane of disparities by Gauss-Newton, whatever the gain and shading.

    A window's own coordinates (a, b) run from -1/2 to 1/2. An affine function on it is three
    coefficients of (1, a, b).
    """

    def __init__(self, samples_per_side: int) -> None:
        ticks = (np.arange(samples_per_side) + 0.5) / samples_per_side - 0.5
        a, b = (axis.ravel() for axis in np.meshgrid(ticks, ticks))
        self.basis = np.array([np.ones_like(a), a, b], np.float32)  # [3, samples]
        self.fit = np.linalg.pinv(self.basis)
        self.products = (self.basis[:, None] * self.basis).reshape(9, -1).T
        middle = np.maximum(np.abs(a), np.abs(b)) < 0.25
        quarters = [(i * a >= 0) & (j * b >= 0) for i in (-1, 1) for j in (-1, 1)]
        parts = np.array([np.ones_like(middle), middle, *quarters], np.float32).T
        self.parts = parts / parts.sum(0)  # [samples, 6]

    def __call__(
        self, pair: ImagePair, frames: Floats, disparity: Floats, drop: Floats
    ) -> Alignment:
        """Refine each window's disparity, and judge the match.

        Args:
            frames: [n, 2, 3], the affine u and v of each window in the left image.
            disparity: [n, 3], the affine u - u_right to start from, within about a pixel.
            drop: [n], v_right - v.
        """
        frames, disparity = frames.astype(np.float32), disparity.astype(np.float32)
        u, v = frames[:, 0] @ self.basis, frames[:, 1] @ self.basis
        template, slope = self._sample(pair.smooth_left, u, v), self._sample(pair.gradient, u, v)
        v += drop.astype(np.float32)[:, None]
        energy = np.square(template).sum(1) + 1e-3
        hessian = (np.square(slope) @ self.products).reshape(-1, 3, 3)
        inverse = np.linalg.inv(hessian + 1e-2 * np.eye(3))
        for _ in range(ITERATIONS):
            warped = self._sample(pair.smooth_right, u - disparity @ self.basis, v)
            gain = np.sqrt(energy / (np.square(warped).sum(1) + 1e-3))
            mismatch = (slope * (gain[:, None] * warped - template)) @ self.basis.T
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
        misfit = np.column_stack([residual, (1 - correlation).clip(0.002)])
        deviation = np.where(matches, deviation, np.nan)
        return Alignment(disparity, deviation, correlation, misfit, faint)

    def _sample(self, image: Floats, u: Floats, v: Floats) -> Floats:
        """[n, samples], less the ramp that fits each window best."""
        values = sample(image, u, v)
        return values - values @ self.fit @ self.basis

    def _correlations(self, first: Floats, second: Floats) -> Floats:
        """[n, 6], over the whole window, its middle and its quarters."""
        mean_first, mean_second = first @ self.parts, second @ self.parts
        covariance = (first * second) @ self.parts - mean_first * mean_second
        variance_first = (first**2 @ self.parts - mean_first**2).clip(0.01)
        variance_second = (second**2 @ self.parts - mean_second**2).clip(0.01)
        return covariance / np.sqrt(variance_first * variance_second)
