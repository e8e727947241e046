"""Finding where on its guide a job was cut off, from a scan of the surface as it is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arepo_core.steering.steering import Steering

UNNOTED = 4.0  # s of spraying, at nominal flow, that may have followed the last bookmark


@dataclass(frozen=True)
class Bookmark:
    """What a later process needs to take a job up again."""

    substrate: NDArray[np.float32]  # [rows, columns] m, before any spraying
    need: NDArray[np.float32]  # [rows, columns] m that the guide was planned to add; 0 in a mend
    progress: float  # samples along the guide
    scanned: NDArray[np.bool_]  # [rows, columns] where the substrate was seen, and not filled in
    speed: float  # share of the commanded speed that the guide was planned for
    start: tuple[float, float]  # m, where the guide began
    reserve: float = 0.0  # m by which its stage was to stay below the goal
    share: float = 1.0  # of spray.flow, in that stage

    @property
    def first_scan(self) -> NDArray[np.float32]:
        """The substrate, NaN where it was not seen."""
        return np.where(self.scanned, self.substrate, np.float32(np.nan))


def forecast_roughness(steering: Steering) -> float:
    """In m, if one job's guide is followed from here."""
    memory, remaining = steering.memory, steering.remaining()
    need = memory.goal - steering.state.estimate.reshape(memory.goal.shape)
    error = steering.thickening(need, remaining) * remaining - need
    return steering.panel.roughness(error).item()


def find_place(steering: Steering, noted: float) -> float:
    """Move a new job to the sample near `noted`, or to none, from which it would end most even.

    Returns that roughness, in m.
    """
    guide, memory = steering.guide, steering.memory
    unnoted = guide.stride * UNNOTED / steering.cell.control.period
    first = int(np.clip(noted - unnoted / 4, 0, guide.end - 1))
    best = forecast_roughness(steering), memory.progress, memory.remaining
    memory.progress, memory.remaining = memory.progress + first, guide.remaining_after(first)
    for _ in range(min(round(1.25 * unnoted) + 1, guide.end - first)):
        if (roughness := forecast_roughness(steering)) < best[0]:
            best = roughness, memory.progress, memory.remaining
        steering.follow(np.ones(1, np.float32))
    roughness, memory.progress, memory.remaining = best
    return roughness
