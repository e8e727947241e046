"""What happened in a recorded job, as plain values."""

from dataclasses import dataclass

import numpy as np
from arepo.msg import Decision, Intake
from numpy.typing import NDArray

from arepo_core.arrays import Vector
from arepo_core.job.states import State
from arepo_report.record import TrueSurface


@dataclass
class Event:
    time: float  # s at which it arrived, on the clock of the stamps


@dataclass
class PoseEvent(Event):
    stamp: float
    position: Vector  # [3] m in work_surface


@dataclass
class FrameEvent(Event):
    stamp: float
    heights: NDArray[np.float32]  # [rows, columns] m, NaN where unseen


@dataclass
class FlowEvent(Event):
    flow: float  # m^3/s


@dataclass
class ValveEvent(Event):
    is_open: bool


@dataclass
class PumpEvent(Event):
    flow_command: float  # m^3/s


@dataclass
class StatusEvent(Event):
    stamp: float
    state: State
    started: float
    valve_open: bool
    flow_command: float  # m^3/s
    reason: str = ""
    progress: float = 0.0
    verdict: str = ""
    cancelled: bool = False
    arm_speed: float = 1.0
    stage: str = ""


@dataclass
class TruthEvent(Event):
    stamp: float
    truth: TrueSurface


@dataclass
class IntakeEvent(Event):
    """The estimator's own account of what it took in for the belief with this time."""

    intake: Intake


@dataclass
class TickEvent(Event):
    """The time of a belief, with the decision that was recorded for it."""

    decision: Decision | None = None
