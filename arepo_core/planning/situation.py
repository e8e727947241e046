"""Everything known about a batch of jobs at the moment of a decision."""

from dataclasses import dataclass
from typing import Generic

from arepo_core.arrays import Array


@dataclass
class Situation(Generic[Array]):
    """What the planners and the agents decide from."""

    position: Array  # [jobs, 2] m, once the commands already given have taken effect
    velocity: Array  # [jobs, 2] m/s
    aim: Array  # [jobs, 2] m from the nozzle to the footprint's centre
    estimate: Array  # [jobs, rows, columns] m, like the maps below
    deviation: Array  # standard deviation of the estimate
    coming: Array  # what will be laid on the way to `position`
    need: Array  # the goal less those two
    remaining: Array  # what the rest of the guide will lay, scaled to meet the mean need
    frames: Array  # [jobs, frames, rows, columns] m, newest first, NaN where unseen
    flow: Array  # [jobs] factor on the nominal flow
    flow_deviation: Array  # [jobs]
    thickening: Array  # [jobs] the scale applied to `remaining`
    progress: Array  # [jobs] samples along the guide
    visibility: Array  # [jobs, rows, columns] share of the recent frames that showed each cell
