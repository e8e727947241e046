"""Telling dust that reads as surface from the surface, by the cliff all around it."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from arepo_core.perception.camera import Floats
from arepo_core.workcell import Workcell

CLIFF_NOISES = 8  # a step of this many times the noise is a cliff
CLIFF_SLOPE = 0.1  # each metre between two patches allows this much more, up to one spray sigma
REACH = 2.5  # patches; those farther apart never join
FEWEST = 2  # still patches that make a thing; a lone one may be a false match that repeats


def floating_islands(
    planes: Floats, pitch: Floats, cell: Workcell, solid: NDArray[np.bool_] | None = None
) -> NDArray[np.bool_]:
    """[rows, columns], true on measured patches that cannot belong to a sprayed surface.

    Patches join if they are close and their slopes explain their difference in height. A group is
    dropped if it is narrower than the spray can lay and stands above much of what surrounds it,
    or if it is a lone patch that lies below.

    Args:
        planes: [rows, columns, 3], height in m, dz/dx and dz/dy; NaN where unseen.
        pitch: [2], a patch's size along x and y in m.
        solid: [rows * columns], true on patches that stand still. A group of them is kept.
    """
    seen = np.isfinite(planes[..., 0])
    if seen.sum() < 2:
        return np.zeros_like(seen)
    _, labels = cv2.distanceTransformWithLabels(
        (~seen).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    # Each seen patch takes the unseen ones nearest to it, and so borders on those across a gap.
    owner = labels.astype(int) - 1
    a = np.concatenate([owner[:, :-1].ravel(), owner[:-1].ravel()])
    b = np.concatenate([owner[:, 1:].ravel(), owner[1:].ravel()])
    height, slopes, index = planes[seen][:, 0], planes[seen][:, 1:], np.argwhere(seen)[:, ::-1]
    apart = index[a] - index[b]
    dx, dy = (apart * pitch).T
    rise_a, rise_b = (slopes[end, 0] * dx + slopes[end, 1] * dy for end in (a, b))
    difference = height[a] - height[b]
    misses = np.maximum(np.abs(difference - rise_a), np.abs(difference - rise_b))
    noise = max(cell.camera.noise, float(np.median(misses[a != b])) / 3)
    limit = CLIFF_NOISES * noise + CLIFF_SLOPE * np.minimum(np.hypot(dx, dy), cell.spray.sigma)
    # A patch on a puff's rim can have any slope, so only the gentler of the two is believed.
    step = difference - np.clip(0, np.minimum(rise_a, rise_b), np.maximum(rise_a, rise_b))
    cliff = np.sign(step) * (np.abs(step) > limit)

    joined = (misses < limit) & (np.hypot(*apart.T) < REACH)
    joints = sparse.coo_array((joined[joined], (a[joined], b[joined])), (len(height),) * 2)
    count, group = connected_components(joints, directed=False)
    between = group[a] != group[b]
    first, second, cliff = group[a[between]], group[b[between]], cliff[between]
    size, border = np.bincount(group), np.bincount(np.append(first, second), minlength=count)
    above = np.bincount(first, cliff, count) - np.bincount(second, cliff, count)
    narrow = (size * pitch.prod() < np.pi * cell.spray.sigma**2) | (size == 1)
    dropped = (narrow & (above > border / 3)) | ((size == 1) & (above < -border / 2))
    if solid is not None:
        dropped &= np.bincount(group, solid[seen.ravel()]) < np.maximum(size / 2, FEWEST)
    return seen & dropped[group[owner]]
