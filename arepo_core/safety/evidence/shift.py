"""How far the camera has moved since the first scan, by the cells that lie between two coats."""

import numpy as np
from numpy.typing import NDArray

from arepo_core.safety.evidence.ledger import GATE, Ledger

MEMORY = 0.9  # of the sightings, for each frame
STIFFNESS = 3.0  # sightings' worth of belief that the shift is as it was
CONFIDENCE = 3.0  # deviations, so that noise alone does not stop a job


class Shift:
    """Notices that the camera or the panel has moved.

    It fits an offset and a tilt. Each cell at rest is held against its first sighting at rest.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, surface = ledger, ledger.cell.surface
        x, y = np.meshgrid(surface.x / surface.width - 0.5, surface.y / surface.height - 0.5)
        self._terms = np.stack([np.ones_like(x), x, y], -1)  # [rows, columns, 3]
        self._rest = ledger.height.copy()  # m, less the shift at the time
        self._laid = np.zeros_like(self._rest)
        self._plane, self._information = np.zeros(3), np.zeros((3, 3))

    def lay(self, deposit: NDArray) -> None:
        self._laid += deposit

    def look(self, frame: NDArray) -> None:
        """After the ledger has looked at `frame`."""
        ledger = self._ledger
        level = frame - self._terms @ self._plane
        resting = (self._laid < ledger.untouched) & (abs(level - self._rest) < ledger.gate)
        terms = self._terms[resting]
        self._information = MEMORY * self._information + terms.T @ terms
        self._plane += self._covariance @ ((level - self._rest)[resting] @ terms)
        renewed = ~resting & (ledger.streak > ledger.witnesses) & ~np.isnan(frame)
        renewed &= ledger.recent < ledger.untouched
        renewed &= (self._laid >= ledger.untouched) | np.isnan(self._rest)
        if renewed.any():
            # What may be noise must not be handed down to the next coat's first sightings.
            shift, doubt = self._terms[renewed] @ self._plane, self._error(self._terms[renewed]) / 2
            self._rest[renewed] = frame[renewed] - shift**3 / (shift**2 + doubt**2)
        self._laid[renewed] = 0

    def least(self) -> NDArray:
        """[rows, columns] m by which each cell has surely shifted."""
        return (abs(self._terms @ self._plane) - self._error(self._terms)).clip(min=0)

    def fault(self) -> str:
        noise = self._ledger.noise
        # Noise beyond the described is seldom independent from cell to cell.
        limit = self._ledger.cell.surface.tolerance / 2
        limit += CONFIDENCE * max(noise.measured - 1.2 * noise.described, 0)
        largest = abs(self._plane) @ [1, 0.5, 0.5]
        if largest < limit or self.least().max() < limit:
            return ""
        return (
            f"parts of the surface that were not being sprayed have shifted by {1e3 * largest:.1f} "
            "mm; the camera or the panel has moved, or the frames are flipped"
        )

    def _error(self, terms: NDArray) -> NDArray:
        """The most by which the plane may be off at each of `terms` [..., 3], in m."""
        # The same first sightings serve in every frame, so their errors do not average out.
        variance = ((terms @ self._covariance) * terms).sum(-1) / (1 - MEMORY)
        return CONFIDENCE * self._ledger.gate / GATE * np.sqrt(variance)

    @property
    def _covariance(self) -> NDArray:
        return np.linalg.inv(self._information + STIFFNESS * np.eye(3))
