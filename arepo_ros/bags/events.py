"""What happened in a job, as plain values. `time` is in s, on the clock of the stamps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from arepo_core.job.states import State
from arepo_report.record import Truth


@dataclass(slots=True)
class Event:
    time: float


Reader = Callable[[float, Any], Event | None]  # of a decoded message, and its time


@dataclass(slots=True)
class Pose(Event):
    stamp: float
    position: NDArray  # [3] m in work_surface


@dataclass(slots=True)
class Frame(Event):
    stamp: float
    heights: NDArray  # [rows, columns] m, NaN where unseen


@dataclass(slots=True)
class Flow(Event):
    flow: float  # m^3/s


@dataclass(slots=True)
class Valve(Event):
    is_open: bool


@dataclass(slots=True)
class Status(Event):
    stamp: float
    state: State
    started: float
    valve_open: bool
    reason: str = ""
    progress: float = 0.0
    verdict: str = ""
    cancelled: bool = False
    arm_speed: float = 1.0


@dataclass(slots=True)
class Reveal(Event):
    truth: Truth


@dataclass(slots=True)
class Taken(Event):
    """The estimator's own account of the belief with this time."""

    intake: Any


@dataclass(slots=True)
class Tick(Event):
    """The time of a belief, with the decision that was recorded for it."""

    decision: Any = None
