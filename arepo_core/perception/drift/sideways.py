"""How far the relief of a strip of ground has moved sideways. Flat ground cannot show it."""

from collections.abc import Callable

import numpy as np

from arepo_core.perception.camera import Floats
from arepo_core.perception.noise import cell_noise

REACH = 5  # cells either way that are searched
UNMOVED = 0.2  # cells; a shorter shift cannot be told from none
MIN_GAIN = 1.7  # the factor by which a shift must lower the misfit
MIN_SHARED = 0.5  # share of the strip's seen steps that the shifted reference must hold
MIN_STEPS = 24  # fewer would fit some shift by chance
WHOLE = np.indices((2 * REACH + 1,) * 2).reshape(2, -1).T - REACH
AROUND = np.indices((3, 3)).reshape(2, -1).T - 1


def find_shift(
    ground: Callable[[Floats], Floats], points: Floats, heights: Floats, pitch: float, noise: float
) -> float | None:
    """The distance in m at which `ground` has the strip's relief; None if it has it nowhere.

    Args:
        ground: Heights [...] of the reference at places [..., 2], in m.
        points: [across, along, 2], the strip's cell centres in m, `pitch` apart.
        heights: [across, along] in m, NaN where unseen.
        noise: The least that a cell is taken to have, in m.
    """
    seen = np.isfinite(_steps(heights)).sum()
    if seen < MIN_STEPS:
        return None
    in_place = heights - ground(points)
    # Between its cells the reference's noise averages out, which must not pass for a better fit.
    floor = max(noise, cell_noise(in_place) / 2)

    def misfit(changes: Floats) -> Floats:
        steps = np.abs(_steps(changes))
        shared = np.isfinite(steps).sum(-1)
        mean = np.nansum(steps, -1) / np.maximum(shared, 1)
        return np.where(shared >= MIN_SHARED * seen, floor + mean, np.inf)

    flat, unmoved = misfit(heights), misfit(in_place)
    if flat < 2 * MIN_GAIN * floor or np.isinf(unmoved):
        return None
    best = np.zeros(2)
    for offsets in (WHOLE, AROUND / 2, AROUND / 4, AROUND / 8):
        shifts = best + offsets
        misfits = misfit(heights - ground(points + pitch * shifts[:, None, None]))
        # Along a ridge every shift fits alike, and the shortest is the one to take.
        index = np.argmin(misfits * (1 + 0.1 * np.linalg.norm(shifts, axis=1)))
        best, least = shifts[index], misfits[index]
    distance = float(np.linalg.norm(best))
    rival = min(flat, unmoved) if distance > UNMOVED else flat
    return pitch * distance * (distance > UNMOVED) if MIN_GAIN * least < rival else None


def _steps(heights: Floats) -> Floats:
    """[..., n], the rises between neighbours of [..., across, along], less the plane's share."""
    rises = [np.diff(heights, axis=axis).reshape(*heights.shape[:-2], -1) for axis in (-2, -1)]
    return np.concatenate([rise - _median(rise) for rise in rises], -1)


def _median(values: Floats) -> Floats:
    """[..., 1] of [..., n], without its NaNs. numpy's own is slow, and warns of empty rows."""
    middle = np.isfinite(values).sum(-1, keepdims=True) // 2
    return np.take_along_axis(np.sort(values), middle, -1)
