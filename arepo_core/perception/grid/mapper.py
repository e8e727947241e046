"""What every kind of sensor implements."""

from abc import ABC, abstractmethod

import numpy as np

from arepo_core.perception.camera import Floats
from arepo_core.perception.grid.patches import Heightmap, PatchGrid, Search

Prepared = tuple[np.ndarray, ...]  # a frame in its sensor's own working form


class Mapper(ABC):
    """Turns one frame of a sensor into a heightmap, by measuring a plane on each patch."""

    grid: PatchGrid

    def __call__(self, *images: np.ndarray) -> Heightmap:
        """[rows, columns] in m, NaN where unseen, from the images as the sensor gives them."""
        return self.measure(self.prepare(*images))

    def measure(self, frame: Prepared) -> Heightmap:
        return self.grid.heightmap(self.planes(self.grid.search, frame), self.grid.height_range)

    @abstractmethod
    def prepare(self, *images: np.ndarray) -> Prepared:
        """Check the images, and do the work that the mappers of the border can share."""

    @abstractmethod
    def planes(self, search: Search, frame: Prepared) -> Floats:
        """[n, 3], the plane of each patch; NaN where nothing is found."""
