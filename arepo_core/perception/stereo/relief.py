"""The last step of stereo matching on curved ground: align one continuous surface, not planes."""

from functools import lru_cache
from math import comb

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg

from arepo_core.perception.camera import Floats, Parallax
from arepo_core.perception.grid.patches import PatchGrid
from arepo_core.perception.noise import bends
from arepo_core.perception.stereo.pair import ImagePair, along_rows, sample

NODES = 3  # per side of a patch
STIFFNESS = 0.55  # against changes of curvature, where the texture is of mean strength
SHADING = 13  # px; brightness that varies more slowly than this is not matched
MIN_BEND = 10  # standard deviations of a height; below this, planes fit well enough
MIN_CLEAR = 0.5  # share of the patches; with fewer, little is gained for the time
MAX_CHANGE = 0.4  # px of disparity; a larger one means a cliff, which no smooth surface fits
MAX_NODES = 200_000  # more would take longer than a period


def is_curved(heights: Floats, variance: Floats) -> bool:
    """Whether the patches' heights [rows, columns] show clear ground that bends beyond noise."""
    if min(heights.shape) < 3 or NODES**2 * heights.size > MAX_NODES:
        return False
    if _clear(heights).mean() < MIN_CLEAR:
        return False
    return bool(np.nanquantile(bends(heights) ** 2, 0.8) > MIN_BEND**2 * np.nanmedian(variance))


def align_relief(
    grid: PatchGrid, parallax: Parallax, pair: ImagePair, planes: Floats, drop: Floats
) -> Floats:
    """The patches' mean heights [rows, columns] in m; NaN where `planes` [n, 3] measure better.

    A plane fitted to a curved patch leans towards wherever the texture is strongest. A continuous
    surface does not, and its neighbours' pixels also count towards each patch's height. This is
    one Gauss-Newton step on a fine grid of heights whose curvature is held to vary slowly.
    `drop` [3] is v_right - v, as coefficients of (1, u, v).
    """
    view, planes = grid.view, planes.reshape(*grid.shape, 3)
    unseen = np.isnan(planes[..., 0])
    xy = (np.indices(_spread(unseen).shape)[::-1].transpose(1, 2, 0) + 0.5) * grid.pitch / NODES
    # Each node starts on the plane of the nearest patch that was seen.
    nearest = tuple(ndimage.distance_transform_edt(unseen, None, False, return_indices=True))
    own, centres = _spread(planes[nearest]), _spread(grid.centres.reshape(*grid.shape, 2)[nearest])
    heights = own[..., 0] + (own[..., 1:] * (xy - centres)).sum(-1)
    pixels, depth = view.project(np.dstack([xy, heights]))
    u, v = pixels[..., 0], pixels[..., 1]
    maps = np.array([u, v, u - parallax.disparity(depth), v + drop[0] + pixels @ drop[1:]])
    samples = int(np.clip(round(grid.side / NODES), 3, 8))
    strength, mismatch = _compare(pair, np.nan_to_num(maps).astype(np.float32), samples)

    # A change of disparity moves a point along its ray, and so also across the slope.
    rise_y, rise_x = np.gradient(heights, *grid.pitch[::-1] / NODES)
    lever = view.position[2] - heights
    lever += rise_x * (xy[..., 0] - view.position[0]) + rise_y * (xy[..., 1] - view.position[1])
    height_per_pixel = np.nan_to_num(lever * depth / parallax.scale)
    seen = _spread(~unseen)
    weight = seen / (strength[seen].mean() + 1e-6)
    roughness = _roughness(*heights.shape)
    system = roughness.astype(np.float32)
    system.setdiag(system.diagonal() + (weight * strength).ravel())
    load = (weight * mismatch * height_per_pixel).ravel() - roughness @ heights.ravel()
    step, _ = cg(system, load.astype(np.float32), rtol=0.002, maxiter=40)
    means = _block_means(heights + step.reshape(heights.shape), NODES)
    limit = MAX_CHANGE * np.abs(_block_means(height_per_pixel, NODES))
    better = (np.abs(means - planes[..., 0]) < limit) & _clear(planes[..., 0])
    return np.where(better, means, np.nan)


def _compare(pair: ImagePair, maps: Floats, samples: int) -> tuple[Floats, Floats]:
    """Around each node: the mean squared gradient, and that times the error in disparity (px).

    Args:
        maps: [4, rows, columns], each node's u and v in the left image, then in the right one.
        samples: How many to take along each side of a node's square.
    """
    u, v, right_u, right_v = (
        cv2.resize(part, None, fx=samples, fy=samples)[samples:-samples, samples:-samples]
        for part in np.pad(maps, ((0, 0), (1, 1), (1, 1)), mode="reflect", reflect_type="odd")
    )
    left, right = (
        np.subtract(image, cv2.boxFilter(image, cv2.CV_32F, (SHADING, SHADING)))
        for image in (pair.left, pair.right)
    )
    slope = sample(along_rows(left), u, v)
    left, right = sample(left, u, v), sample(right, right_u, right_v)
    energies = (cv2.blur(_block_means(x * x, samples).clip(0.01), (5, 5)) for x in (left, right))
    strength, with_left, with_right = (
        _block_means(slope * x, samples) for x in (slope, left, right)
    )
    return strength, np.sqrt(np.divide(*energies)) * with_right - with_left


@lru_cache(maxsize=8)
def _roughness(rows: int, columns: int) -> sparse.dia_array:
    """Q, such that z Q z is STIFFNESS times the squared third differences of a grid of heights."""

    def squared(size: int, order: int) -> sparse.csr_array:
        difference = sparse.eye_array(size, format="csr")
        for _ in range(order):
            difference = difference[1:] - difference[:-1]
        return difference.T @ difference

    terms = (
        comb(3, k) * sparse.kron(squared(rows, k), squared(columns, 3 - k), "csr") for k in range(4)
    )
    return sparse.dia_array(STIFFNESS * sum(terms))


def _clear(heights: Floats) -> NDArray[np.bool_]:
    """True on the patches that were seen, as were all around them."""
    return cv2.erode(np.isfinite(heights).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0


def _spread(values: np.ndarray) -> np.ndarray:
    """From patches to their nodes."""
    return values.repeat(NODES, 0).repeat(NODES, 1)


def _block_means(values: Floats, side: int) -> Floats:
    size = values.shape[1] // side, len(values) // side
    return np.asarray(cv2.resize(values, size, interpolation=cv2.INTER_AREA))
