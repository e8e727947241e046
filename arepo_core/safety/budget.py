"""What a job may spend, whatever its sensors say. They stand behind every other check."""

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.places import PATCH_CELLS, patches, place
from arepo_core.workcell import Workcell

VOLUME = 1.75  # times the plan's
SPARE_VOLUME = 3.0  # s of flow, so that the last strokes of a job can be resumed
TIME, SPARE_TIME = 7.0, 180.0  # times the plan's, and s on top
PLACE = 1.1  # full layers beyond what a cell lacked, at the described flow
MOUND = 0.65  # full layers above the goal, as estimated


class Budget:
    """Ends a job that has spent too much time or material, in all or in one place.

    Counts from a `start`, with `planned` s of spraying ahead. Maps are [rows, columns] in m.
    """

    def __init__(self, cell: Workcell, planned: float, height: NDArray, goal: NDArray) -> None:
        self._cell, self._planned = cell, planned
        need = (goal - height).clip(min=0)
        layer = np.where(cell.surface.mask, need.clip(min=cell.surface.target_thickness), np.inf)
        self._allowed = need + PLACE * layer
        self._highest = np.maximum(goal + MOUND * layer, height + cell.surface.tolerance)
        self._laid = np.zeros_like(need)
        self._volume = self._time = 0.0

    def allow(self, volume: float, fallen: NDArray | float = 0.0) -> None:
        """Grant `volume` s more of spray.flow for a mend, and replace what has `fallen` off."""
        self._planned += volume
        self._allowed = self._allowed + fallen

    def spend(self, elapsed: float, spraying: float, deposit: NDArray, flow: float) -> None:
        """`elapsed` is in s, and `spraying` in s of spray.flow.

        `flow` is 1, or a lower factor on which two sensors agree.
        """
        self._time += elapsed
        self._volume += flow * spraying
        self._laid += flow * deposit

    def fault(self, estimate: NDArray | None) -> str:
        """`estimate` is None where it cannot be relied on."""
        cell, check = self._cell, "check the pump, spray.flow and the camera"
        if self._volume > VOLUME * self._planned + SPARE_VOLUME:
            litres = 1e3 * self._volume * cell.spray.flow
            return f"{litres:.0f} L were commanded, over {VOLUME:g} times the plan; {check}"
        if self._time > TIME * self._planned + SPARE_TIME:
            return f"the job has run {self._time:.0f} s, for a plan of {self._planned:.0f}; {check}"
        if (over := self._laid - self._allowed).max() > 0:
            laid = 1e3 * self._laid.flat[over.argmax()]
            return f"enough for {laid:.0f} mm was sprayed at {place(cell, over)}; {check}"
        if (
            estimate is not None
            and patches(cell, (over := estimate - self._highest) > 0, PATCH_CELLS).any()
        ):
            return f"a mound is growing at {place(cell, over)}; check the arm's speed and the flow"
        return ""
