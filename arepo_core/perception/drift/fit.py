"""The plane by which a border seems to have moved, when parts of it have really been covered."""

from dataclasses import dataclass

import numpy as np

from arepo_core.perception.camera import Floats
from arepo_core.perception.noise import robust_deviation

SEGMENT = 6  # cells along a strip that are summarised together
MIN_CELLS, MIN_SEGMENTS = 6, 2  # in a segment; in a fit
MIN_SPREAD = 0.12  # share of the surface's size; over a narrower border, no tilt is fitted
MIN_AGREEMENT = 0.4  # share of the segments
MAX_SUNKEN = 0.25  # share of the segments that may lie below the plane
CANDIDATES = 64  # planes through three segments; one is all but sure to rest on clean ones
OUTLIER_ERRORS = 3.5  # standard errors beyond which a difference is not noise
PROVEN, SUSPECTED = 4.0, 1.5  # standard errors of a wedge: on one strip alone, or among others
MEDIAN_ERROR = 1.25  # the standard error of a median, over that of a mean


@dataclass(frozen=True)
class DriftFit:
    """The offset and tilt by which the camera's heights are off."""

    plane: Floats  # [3], m: the coefficients of (1, x, y), with x and y from -1/2 to 1/2
    error: float  # m, the standard error of one segment
    tilt_known: bool  # along both axes


@dataclass(frozen=True)
class Segments:
    """How much each stretch of the border has risen."""

    position: Floats  # [n, 2]
    change: Floats  # [n], m
    error: Floats  # [n], m
    strip: np.ndarray  # [n]


def largest(plane: Floats) -> float:
    """A plane's greatest distance from zero over the surface, in m."""
    return float(np.abs(plane) @ [1, 0.5, 0.5])


def summarise(points: list[Floats], changes: list[Floats], last: Floats) -> Segments | None:
    """The median change of each stretch of border, less the plane `last`; None if few are seen.

    Args:
        points: For each strip [across, along, 2], in the plane's coordinates.
        changes: For each strip [across, along], in m since it was learnt; NaN where unseen.
    """
    rows, scatter = [], []
    for strip, (xy, change) in enumerate(zip(points, changes, strict=True)):
        change = change - last[0] - xy @ last[1:]
        for start in range(0, change.shape[1], SEGMENT):
            part = np.s_[:, start : start + SEGMENT]
            seen = np.isfinite(change[part])
            if (count := seen.sum()) >= MIN_CELLS:
                values = change[part][seen]
                middle = np.median(values)
                rows.append([*xy[part][seen].mean(0), middle, count, strip])
                scatter.append(values - middle)
    if len(rows) < MIN_SEGMENTS:
        return None
    table, noise = np.array(rows), robust_deviation(np.concatenate(scatter))
    error = MEDIAN_ERROR * noise / np.sqrt(table[:, 3])
    return Segments(table[:, :2], table[:, 2], error, table[:, 4].astype(int))


class DriftFitter:
    """Finds the plane that the clean part of the border agrees on.

    Material only ever raises the border, and lies thicker towards the surface. So a segment below
    a plane counts against it, one above hardly does, and a strip that has risen more on its inner
    side is left out until it is seen to be level again.
    """

    def __init__(self, points: list[Floats], slack: float) -> None:
        """`points` are as for `summarise`. `slack`, in m, is a difference too small to matter."""
        self.points, self.slack = points, slack
        self.covered = np.zeros(len(points), bool)

    def __call__(self, segments: Segments, changes: list[Floats], last: Floats) -> DriftFit | None:
        self.covered &= self._wedges(changes, last)[1] > SUSPECTED
        while (usable := ~self.covered[segments.strip]).sum() >= MIN_SEGMENTS:
            agreeing = _consensus(segments, usable, self.slack)
            if agreeing.sum() < max(MIN_SEGMENTS, MIN_AGREEMENT * usable.sum()):
                break
            step, rank = _planes(segments, agreeing[None])
            wedge, score = self._wedges(changes, last + step[0]) * ~self.covered
            # Rebound all around may be too thin to prove on any one strip.
            together = score.sum() > OUTLIER_ERRORS * np.sqrt(np.count_nonzero(score))
            newly = (wedge > self.slack / 2) & (score > (SUSPECTED if together else PROVEN))
            if not newly.any():
                if rank[0] < 2 and self.covered.any():
                    break  # one strip that seems clean among covered ones proves too little
                return DriftFit(last + step[0], float(np.median(segments.error)), rank[0] == 2)
            self.covered |= newly
        return None

    def _wedges(self, changes: list[Floats], plane: Floats) -> Floats:
        pairs = zip(changes, self.points, strict=True)
        return np.array([_wedge(change - xy @ plane[1:]) for change, xy in pairs]).T


def _consensus(segments: Segments, usable: np.ndarray, slack: float) -> np.ndarray:
    """[n], the segments on the best of the planes through three, through all, and as before."""
    draws = np.random.default_rng(0).random((CANDIDATES, len(usable))) + ~usable
    chosen = (draws.argsort(1).argsort(1) < 3) & usable
    planes = np.vstack([np.zeros(3), _planes(segments, np.vstack([usable, chosen]))[0]])
    residual = segments.change - planes[:, :1] - planes[:, 1:] @ segments.position.T
    scaled = residual / np.maximum(OUTLIER_ERRORS * segments.error, slack)
    # Even a covered segment cannot lie below the plane.
    cost = np.where(scaled < 0, (scaled**2).clip(max=3), (scaled**2).clip(max=1) * usable).sum(1)
    best = scaled[cost.argmin()]
    return (np.abs(best) < 1) & usable & ((best < -1).mean() <= MAX_SUNKEN)


def _planes(segments: Segments, chosen: np.ndarray) -> tuple[Floats, np.ndarray]:
    """Planes [k, 3] through the segments `chosen` [k, n], and in how many directions each tilts."""
    weights = chosen / (segments.error + 1e-6) ** 2
    weights /= weights.sum(1, keepdims=True)
    middle, level = weights @ segments.position, weights @ segments.change
    offsets = segments.position - middle[:, None]
    weighted = (offsets * weights[..., None]).swapaxes(1, 2)
    spread, axes = np.linalg.eigh(weighted @ offsets)
    wide = spread > MIN_SPREAD**2
    pull = np.einsum("kij,ki->kj", axes, weighted @ segments.change)
    tilt = np.einsum("kij,kj->ki", axes, pull * wide / spread.clip(1e-9))
    return np.column_stack([level - (tilt * middle).sum(1), tilt]), wide.sum(1)


def _wedge(change: Floats) -> tuple[float, float]:
    """How much more a strip [across, along] has risen inside: in m, and in standard errors."""
    rows = np.flatnonzero(np.isfinite(change).any(1))
    half = len(rows) // 2
    differences = change[rows[:half]] - change[rows[len(rows) - half :]]
    differences = differences[np.isfinite(differences)]
    if len(differences) < MIN_CELLS:
        return 0.0, 0.0
    middle = np.median(differences)
    noise = robust_deviation(differences - middle) + 1e-6
    wedge = float(differences.clip(middle - 2 * noise, middle + 2 * noise).mean())
    return wedge, wedge * np.sqrt(len(differences)) / noise
