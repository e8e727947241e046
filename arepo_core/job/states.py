"""What the nodes tell each other of a job."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    """The states of a job, as `status` names them."""

    IDLE = "idle"
    READY = "ready"
    APPROACHING = "approaching"
    SPRAYING = "spraying"
    INSPECTING = "inspecting"
    PAUSED = "paused"
    DONE = "done"
    FAULT = "fault"


@dataclass(frozen=True)
class Outlook:
    """The estimator's word on the job as a whole."""

    started: float = 0.0  # the time of the `start` that it has planned for
    entry: tuple[float, float] = (0.0, 0.0)  # m; where spraying begins or carries on
    progress: float = 0.0
    done: bool = False  # all is laid, and the valve is to shut
    problem: str = ""  # why there can be no decision
    blind: bool = False  # too uncertain to spray on until the dust has settled
    # While `done`, `blind` asks for the nozzle to go to `entry`, from where the arm hides less.
    arm_speed: float = 1.0  # the share of the commanded speed that it has planned for
    objection: str = ""  # why `start` must refuse the surface as it is now
    fault: str = ""  # the evidence contradicts the description
    notice: str = ""  # what the job goes on without
    verdict: str = ""  # of the inspection; empty until there is one
    finding: str = ""  # the verdict's cause and place
    waiting: bool = False  # the valve is to be shut, and the nozzle to travel to `entry`
    planning: bool = False  # the next stage is being planned, so decisions may be late
    pump: float = 1.0  # the share of spray.flow that the pump is to be told
    stage: str = ""  # what is being laid, in words
