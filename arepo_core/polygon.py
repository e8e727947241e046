"""Simple polygons, given as their corners [n, 2] in m."""

import numpy as np
from numpy.typing import NDArray

ON_LINE = 1e-6  # m; a point so near an edge lies on it


def flaw(corners: NDArray) -> str:
    """Why `corners` bound no area; empty if they do."""
    edges = np.roll(corners, -1, 0) - corners
    offsets = corners - corners[:, None]
    # [edge, corner]: how far the corner lies to the left of the edge, times the edge's length.
    left = edges[:, :1] * offsets[..., 1] - edges[:, 1:] * offsets[..., 0]
    side = np.sign(left) * (abs(left) > ON_LINE * np.hypot(*edges.T)[:, None])
    if not side.any():
        return "its points lie on one line"
    straddles = side * np.roll(side, -1, 1) < 0
    if len(crossings := np.argwhere(straddles & straddles.T)):
        first, second = ("[{:g}, {:g}]".format(*corners[edge]) for edge in crossings[0])
        return (
            f"the edge from {first} crosses the edge from {second}; "
            "list the points in their order round the shape"
        )
    return ""


def covered(corners: NDArray, x: NDArray, y: NDArray, with_edge: bool) -> NDArray[np.bool_]:
    """[len(y), len(x)], true at the points of a grid that lie inside. Both axes ascend."""
    nudges = ON_LINE * np.array([[1, 0.5], [-0.5, 1], [-1, -0.5], [0.5, -1]])
    views = [_inside(corners + nudge, x, y) for nudge in nudges]
    return np.any(views, 0) if with_edge else np.all(views, 0)


def _inside(corners: NDArray, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
    """A point is inside if an odd number of edges cross its row to its left."""
    (x0, y0), (x1, y1) = corners.T, np.roll(corners, -1, 0).T
    row, edge = np.nonzero((y0 <= y[:, None]) != (y1 <= y[:, None]))
    crossing = x0[edge] + (y[row] - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    flips = np.zeros((len(y), len(x) + 1), bool)
    np.logical_xor.at(flips, (row, np.searchsorted(x, crossing)), True)
    return np.logical_xor.accumulate(flips, 1)[:, :-1]
