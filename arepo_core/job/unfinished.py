"""A layer that was begun. No later scan could tell its buried substrate, or its plan."""

import math
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.geometry.places import centre, patches, place
from arepo_core.spray.metrics import fineness
from arepo_core.steering.resumption import Bookmark
from arepo_core.workcell import Workcell

FORMAT = 3
# Shares of the cells that may differ. The last strokes before a crash were never noted.
LOWER_SHARE, HIGHER_SHARE = 0.1, 0.4
BETWEEN = 0.97  # share of the cells that lie between the substrate and the layer, after a fall
INTACT = 1.0  # deviations of a frame by which what has not fallen may typically differ
GONE = 0.3  # of what was laid; with less of it left, the panel is a fresh one
ALIKE = 0.6  # share of the cells that agree, but for a shift and a tilt, on the same rock


@dataclass(frozen=True)
class UnfinishedLayer:
    """What is kept of a job that was cut off, to recognise its surface and go on."""

    bookmark: Bookmark
    estimate: NDArray[np.float32]  # [rows, columns] m, the surface as it was last known

    def matches(self, cell: Workcell, scan: NDArray) -> bool:
        """Whether `scan` [rows, columns] shows this layer, and not another panel in its place.

        Raises InputError for this panel, changed: neither going on nor a new layer would be right.
        """
        seen = np.isfinite(scan) & cell.surface.mask
        change, laid = scan - self.estimate, self.estimate - self.bookmark.substrate
        slack = cell.surface.tolerance + 2 * cell.camera.noise
        covered = seen & (laid > slack)
        # Our own material may have fallen off, if the rest is as it was.
        stays = patches(cell, covered & (laid > 2 * slack) & (abs(change) < slack))
        between = ((change < slack) & (change + laid > -slack))[seen].mean() > BETWEEN
        if between and stays.any() and np.median(abs(change[stays])) < INTACT * cell.camera.noise:
            return True
        if covered.any() and np.quantile(1 + change[covered] / laid[covered], 0.8) < GONE:
            return False
        lower, higher = seen & (change < -slack), seen & (change > slack)
        offset = float(np.median(change[seen]))
        if (
            lower.sum() < LOWER_SHARE * seen.sum()
            and higher.sum() < HIGHER_SHARE * seen.sum()
            and abs(offset) < cell.surface.tolerance
        ):
            return True
        terms = np.stack([np.ones(seen.sum()), *np.nonzero(seen)], 1)
        untilted = change[seen] - terms @ np.linalg.lstsq(terms, change[seen])[0]
        close = fineness(cell) + 2 * cell.camera.noise
        alike = (np.mean(abs(rest) < close) for rest in (change[seen] - offset, untilted))
        if max(alike) < ALIKE:
            return False
        differs = seen & (abs(change) >= min(slack, np.abs(change[seen]).max()))
        raise InputError(
            f"the last layer has changed by {1e3 * np.median(change[differs]):+.0f} mm "
            f"around {place(cell, centre(differs))}; put the panel and the camera back, or call "
            "`cancel` to give that layer up, as for a new surface"
        )

    def on_grid(self, shape: tuple[int, int]) -> Self:
        """The same layer in other cells, after `surface.resolution` was edited."""
        mark = self.bookmark
        substrate, need, scanned, estimate = (
            np.asarray(cv2.resize(values.astype(np.float32), shape[::-1]), np.float32)
            for values in (mark.substrate, mark.need, mark.scanned, self.estimate)
        )
        mark = replace(mark, substrate=substrate, need=need, scanned=scanned > 0.99)
        return type(self)(mark, estimate)

    def pack(self) -> NDArray[np.float32]:
        mark = self.bookmark
        maps = mark.substrate, mark.need, self.estimate, mark.scanned
        parts = FORMAT, mark.progress, *maps, mark.speed, mark.start, mark.reserve, mark.share
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    @classmethod
    def unpack(cls, vector: NDArray, shape: tuple[int, int]) -> Self | None:
        """None if `vector` is not a layer with these rows and columns."""
        cells = math.prod(shape)
        if vector.shape == (2 + 3 * cells,) and vector[0] == 1:
            vector = np.concatenate([[2], vector[1:], np.ones(cells), [1, 0, 0]])
        if vector.shape == (5 + 4 * cells,) and vector[0] == 2:
            vector = np.concatenate([[FORMAT], vector[1:], [0, 1]])
        if vector.shape != (7 + 4 * cells,) or vector[0] != FORMAT or not np.isfinite(vector).all():
            return None
        substrate, need, estimate, scanned = vector[2:-5].astype(np.float32).reshape(4, *shape)
        speed, x, y, reserve, share = vector[-5:].tolist()
        progress, speed = float(vector[1]), round(speed, 2)
        mark = Bookmark(substrate, need, progress, scanned > 0, speed, (x, y), reserve, share)
        return cls(mark, estimate)


def finished(mark: Bookmark, heights: NDArray) -> UnfinishedLayer:
    """The record of a layer that has its verdict, so that `start` mends it and lays no second."""
    return UnfinishedLayer(replace(mark, need=0 * mark.need, progress=0.0), heights.astype("f4"))
