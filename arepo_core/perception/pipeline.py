"""A camera's stream of frames to heightmaps, corrected for its drift."""

from collections.abc import Sequence

import numpy as np

from arepo_core.perception.camera import Calibration, CameraPose
from arepo_core.perception.drift.border import strips_in_view
from arepo_core.perception.drift.tracker import DriftTracker
from arepo_core.perception.grid.lookout import Lookout
from arepo_core.perception.grid.patches import Heightmap
from arepo_core.perception.sensors import make_mapper
from arepo_core.perception.stereo import StereoMapper
from arepo_core.perception.stereo.rows import RowShift
from arepo_core.workcell import Workcell

BORDER_PERIOD = 0.45  # s between looks at a strip; drift takes hours
BLIND = 0.1  # share of the patches; with fewer in sight, the rows of a pair may have shifted


class Perception:
    """Turns a camera's stream of frames into heightmaps, and corrects them for its drift.

    `cameras` is one depth camera, or the left and right cameras of a pair. The heightmaps show
    solid things outside `cell.height_range` too, the arm among them.
    """

    def __init__(self, cell: Workcell, cameras: Sequence[Calibration], pose: CameraPose) -> None:
        self.cameras, self.pose = list(cameras), pose
        self.mapper = make_mapper(cell, cameras, pose)
        self.strips = strips_in_view(cell, cameras, pose)
        self.drift = DriftTracker(cell, [strip.points for strip, _ in self.strips])
        self._lookout = Lookout(self.mapper.grid)
        self._turn, self._looked_at = 0, -np.inf

    def __call__(self, time: float, *images: np.ndarray) -> Heightmap:
        """The heightmap of a depth image, or of a left and a right one, taken at `time` s."""
        frame = self.mapper.prepare(*images)
        if due := self._strips_due(time):
            looks = {index: self.strips[index] for index in due}
            self.drift.update(
                time,
                {i: strip.arrange(mapper.measure(frame)) for i, (strip, mapper) in looks.items()},
            )
        grid, search = self.mapper.grid, self._lookout.search(time)
        planes = self._lookout.believe(self.mapper.planes(search, frame))
        blind = np.isfinite(planes[:, 0]).mean() < BLIND
        if blind and search.wide and isinstance(self.mapper, StereoMapper):
            self.mapper.doubt_rows()
        return self.drift.correct(grid.heightmap(planes, grid.reach, self._lookout.solid))

    @property
    def row_shift(self) -> RowShift | None:
        """How far apart the rows of a pair are, if they have to be moved to match."""
        return self.mapper.row_shift if isinstance(self.mapper, StereoMapper) else None

    def _strips_due(self, time: float) -> Sequence[int]:
        """All while the border is being learnt, and afterwards one now and then."""
        if self.drift.learning:
            return range(len(self.strips))
        if not self.strips or abs(time - self._looked_at) < BORDER_PERIOD:
            return ()
        self._turn, self._looked_at = (self._turn + 1) % len(self.strips), time
        return [self._turn]
