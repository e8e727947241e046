"""The footprints that a simulated nozzle can have, beside the Gaussian that is described."""

import math
from dataclasses import dataclass
from typing import Generic

from arepo_core.arrays import Array, namespace
from arepo_core.geometry.panel import Panel
from arepo_core.spray.deposit import deposit

# A shape is a sum of Gaussians, each given as (share of the volume, variance in sigmas squared).
SHAPES: dict[str, list[tuple[float, float]]] = {
    "gaussian": [(1.0, 1.0)],
    # 1 - (1 - Gaussian)^3, with the second moment of the plain footprint.
    "flat-top": [(18 / 11, 66 / 85), (-9 / 11, 33 / 85), (2 / 11, 22 / 85)],
}


def terms_of(shapes: list[str]) -> list[list[tuple[float, float]]]:
    """[jobs, terms, 2] for each job's shape. The shorter sums are filled with empty terms."""
    most = max(len(SHAPES[shape]) for shape in shapes)
    return [SHAPES[shape] + [(0.0, 1.0)] * (most - len(SHAPES[shape])) for shape in shapes]


@dataclass
class TrueFootprint(Generic[Array]):
    """The footprint of each job's nozzle, as it really is."""

    terms: Array  # [jobs, terms, 2] of its shape
    scale: Array  # [jobs, 1] on the described sigma
    ovality: Array  # [jobs, 1] its length along x over that along y
    off_axis: Array  # [jobs, 1] sigmas, along the diagonal

    def deposit(self, panel: Panel[Array], points: Array, volumes: Array) -> Array:
        """Heights from `volumes` [jobs, 1 or n], in m^3, laid at each of `points` [jobs, n, 2]."""
        sigma, stretch = panel.cell.spray.sigma, self.ovality**0.5
        centres = points + self.off_axis[..., None] * (sigma / math.sqrt(2))
        size = sigma * self.scale * self.terms[..., 1] ** 0.5
        sigmas = namespace(size).stack([size * stretch, size / stretch], -1) @ panel.line_axes
        shares = self.terms[..., :1] * volumes[:, None]
        return deposit(panel, centres[:, None], shares, sigmas[:, :, None]).sum(1)
