"""What the nodes tell each other of a job."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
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
    done: bool = False
    problem: str = ""  # why there can be no decision
    blind: bool = False  # too uncertain to spray on until the dust has settled
