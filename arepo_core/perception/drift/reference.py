"""The border as calibration saw it, against which a move of the camera since then shows."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from arepo_core.perception.camera import CameraPose, Floats
from arepo_core.perception.drift.fit import DriftFit, DriftFitter, largest, summarise
from arepo_core.perception.drift.sideways import find_shift
from arepo_core.workcell import Reference, Workcell

MIN_KNOWN = 36  # cells of the strips that the reference must hold
MIN_SEEN = 1 / 3  # share of those that must be seen now
MIN_UNCHANGED = 0.35  # share of those seen that must lie on the fitted plane
LEAST_NOISE = 0.25  # share of camera.noise; the border's cells are larger than the surface's
SLACK = 0.25  # share of the tolerance; the reference is a single frame, and may be days old


class Ground:
    """The reference's heights in `work_surface`, if the camera that took it stood at `pose`."""

    def __init__(self, reference: Reference, pose: CameraPose) -> None:
        taken = CameraPose.from_quaternion(reference.position, reference.orientation)
        self.turn = taken.rotation @ pose.rotation.T
        self.move = taken.position - self.turn @ pose.position
        self.pitch, self.first, heights = reference.pitch, reference.first, reference.grid
        self.layers = np.nan_to_num(heights), np.isfinite(heights).astype(float)

    def __call__(self, xy: Floats) -> Floats:
        """[...] in m at the places `xy` [..., 2]; NaN where calibration saw nothing."""
        heights = np.zeros(xy.shape[:-1])
        for _ in range(2):  # in a tilted frame, where a point lies depends on its height
            lifted = np.concatenate([xy, np.nan_to_num(heights)[..., None]], -1)
            taken = lifted @ self.turn.T + self.move
            index = np.moveaxis(taken[..., :2] / self.pitch - self.first - 0.5, -1, 0)[::-1]
            # In the default mode, rounding decides whether the outermost cells are inside.
            total, weight = (
                ndimage.map_coordinates(a, index, order=1, mode="grid-constant")
                for a in self.layers
            )
            heights = lifted[..., 2] + total / np.where(weight > 0.9, weight, np.nan)
            heights -= taken[..., 2]
        return heights


class BorderReference:
    """Compares the border with `camera.reference`. `points` are as for DriftTracker."""

    def __init__(self, cell: Workcell, reference: Reference, points: Sequence[Floats]) -> None:
        self.cell, self.points = cell, points
        self.slack = max(SLACK * cell.surface.tolerance, cell.camera.noise)
        self.scatter = max(self.slack, 2 * cell.camera.noise)  # m, of an unchanged cell
        poses = [(reference.position, reference.orientation)]
        now = cell.camera.position, cell.camera.orientation
        self.pose_edited, self.placed_by_tf = now != poses[0], now[0] is None
        # An edit follows either a camera that was moved, or a frame that was.
        poses += [(now[0], now[1])] if self.pose_edited and now[0] and now[1] else []
        self.grounds = [Ground(reference, CameraPose.from_quaternion(*pose)) for pose in poses]

    @property
    def usable(self) -> bool:
        """Whether it holds enough of these strips to judge by."""
        return any(
            _count([ground(xy) for xy in self.points]) >= MIN_KNOWN for ground in self.grounds
        )

    def drift(self, heights: Sequence[Floats]) -> DriftFit | None:
        """The plane by which the strips' `heights` are off; None if no plane explains them.

        Under an edited pose, a plane may be the edit itself. It counts only if it is too small to
        matter, or the same whatever the edit meant.
        """
        fits = [self._fit(ground, heights) for ground in self.grounds]
        best = min(filter(None, fits), key=lambda fit: largest(fit.plane), default=None)
        if best is None or largest(best.plane) < self.slack:
            return best
        agreed = all(fit and largest(fit.plane - best.plane) < self.slack for fit in fits)
        return best if agreed and not self.placed_by_tf else None

    def moved_sideways(self, heights: Sequence[Floats]) -> bool:
        return all(self._shifted(ground, heights) for ground in self.grounds)

    def _fit(self, ground: Ground, heights: Sequence[Floats]) -> DriftFit | None:
        size = np.array([self.cell.surface.width, self.cell.surface.height])
        places, level = [xy / size - 0.5 for xy in self.points], np.zeros(3)
        expected = [ground(xy) for xy in self.points]
        changes: list[Floats] = [now - then for now, then in zip(heights, expected, strict=True)]
        if _count(changes) < MIN_SEEN * max(_count(expected), MIN_KNOWN):
            return None
        segments = summarise(places, changes, level)
        fit = DriftFitter(places, self.slack)(segments, changes, level) if segments else None
        if fit is None or self._shifted(ground, heights):
            return None
        # On other ground of the same mean level, the stretches agree but their cells do not.
        unchanged = sum(
            np.sum(np.abs(change - fit.plane[0] - xy @ fit.plane[1:]) < self.scatter)
            for change, xy in zip(changes, places, strict=True)
        )
        return fit if unchanged >= MIN_UNCHANGED * _count(changes) else None

    def _shifted(self, ground: Ground, heights: Sequence[Floats]) -> bool:
        """Whether relief has moved on as many strips as it has stayed: a bucket may move alone."""
        shifts = [
            find_shift(ground, xy, now, ground.pitch, LEAST_NOISE * self.cell.camera.noise)
            for xy, now in zip(self.points, heights, strict=True)
        ]
        votes = [shift > self.cell.camera.max_drift for shift in shifts if shift is not None]
        return any(votes) and 2 * sum(votes) >= len(votes)


def _count(strips: Sequence[Floats]) -> int:
    return sum(int(np.isfinite(strip).sum()) for strip in strips)
