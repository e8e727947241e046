"""Move the knots of a path so that what it lays matches what is needed."""

from dataclasses import dataclass
from typing import Generic

from arepo_core.arrays import Array, length, ramp, total
from arepo_core.planning.lattice import Lattice
from arepo_core.spray.metrics import fineness

MOST_EMPHASIS = 8.0  # what no path can fill must not outweigh all the rest


def subdivide(knots: Array, parts: int) -> Array:
    """[jobs, n + 1, 2] -> [jobs, n * parts, 2]: the middles of equal parts of each segment."""
    shares = (ramp(knots, parts)[:, None] + 0.5) / parts
    start, end = knots[:, :-1, None], knots[:, 1:, None]
    return (start + shares * (end - start)).reshape(len(knots), -1, 2)


@dataclass(frozen=True)
class PathCost:
    """What makes one path better than another.

    Weights beside that of the squared error. Heights count in targets, lengths in sigmas.
    """

    waste: float = 0.005  # on the volume that misses
    speeding: float = 0.02  # on a segment's length beyond its limit, squared
    bending: float = 6e-4  # on the change between successive segments, squared
    worst: float = 0.0  # on the error's fourth power, in tolerances, since the worst cell is judged
    parts: int = 2  # points per segment at which the deposit is integrated
    centred: bool = True  # the error is taken about its mean, since a job ends when that is right
    spill: float = 0.0  # on the volume that lands in openings and beyond the outline


def cost_gradient(
    lattice: Lattice[Array],
    knots: Array,
    volumes: Array,
    need: Array,
    longest: Array | float,
    cost: PathCost,
) -> tuple[Array, Array]:
    """The cost's gradient by the knots [jobs, n + 1, 2], and the heights that the path lays.

    Each segment lays its share of `volumes` [jobs, n], in m^3, and should be no longer than
    `longest`, in m. `need` [jobs, rows, columns] is the height to add.
    """
    panel, jobs = lattice.panel, len(knots)
    xp, sigma, target = panel.xp, panel.cell.spray.sigma, panel.cell.surface.target_thickness
    each = xp.stack([volumes / cost.parts] * cost.parts, -1).reshape(jobs, -1)
    laid, pull_back = lattice.lay(subdivide(knots, cost.parts), each)
    error = panel.centred(laid - need) if cost.centred else (laid - need) * panel.mask
    if cost.worst:
        emphasis = cost.worst * (error / fineness(panel.cell)) ** 2
        error = error * (1 + emphasis.clip(max=MOST_EMPHASIS))
        error = panel.centred(error) if cost.centred else error
    by_height = 2 * error / target - cost.waste * panel.mask
    if cost.spill:
        # Against the share that stays, or the path of a small patch would leave the surface.
        stays = total(laid * panel.mask, (1, 2)) / total(laid, (1, 2)).clip(min=1e-12)
        by_height = by_height + cost.spill * stays * (stays - panel.mask)
    by_point = pull_back(by_height * (panel.cell_area / (target * sigma)))
    by_point = by_point.reshape(jobs, -1, cost.parts, 2)
    by_end = (by_point * (ramp(knots, cost.parts)[:, None] + 0.5) / cost.parts).sum(2)

    segments, sprays = (knots[:, 1:] - knots[:, :-1]) / sigma, (volumes > 0)[..., None]
    lengths = length(segments)
    by_segment = 2 * cost.speeding * (lengths - longest / sigma).clip(min=0.0) * segments / lengths
    by_bend = (
        2 * cost.bending * (segments[:, 1:] - segments[:, :-1]) * sprays[:, :-1] * sprays[:, 1:]
    )
    by_segment = by_segment * sprays
    by_segment[:, 1:] += by_bend
    by_segment[:, :-1] -= by_bend

    gradient = xp.zeros_like(knots)
    gradient[:, 1:] += by_end + by_segment
    gradient[:, :-1] += by_point.sum(2) - by_end - by_segment
    return gradient, laid


class Descent(Generic[Array]):
    """Adam's step, with one scale for the whole path so that its shape changes smoothly."""

    def __init__(self) -> None:
        self._momentum: Array | float = 0.0
        self._square: Array | float = 0.0
        self._steps = 0

    def direction(self, gradient: Array) -> Array:
        """A step of about unit size for a gradient [jobs, knots, 2]."""
        self._steps += 1
        self._momentum = 0.9 * self._momentum + 0.1 * gradient
        self._square = 0.99 * self._square + 0.01 * (gradient * gradient).mean((1, 2))
        scale = (self._square / (1 - 0.99**self._steps)) ** 0.5 + 1e-12
        return -self._momentum / scale[:, None, None]
