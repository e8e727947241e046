"""What any training run gives out as it goes: its progress, its log and its checkpoints."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

CHECKPOINT_INTERVAL = 10.0  # s; what a kill may cost


@dataclass(frozen=True)
class Progress:
    """How far a run has come, for its user to watch."""

    steps: int  # of each agent, so far
    total: int
    score: str  # of the latest jobs or episodes, with a dash until one has ended
    saved: bool  # the folder holds this step

    def __str__(self) -> str:
        return f"step {self.steps} of {self.total}: {self.score}"


Report = Callable[[Progress], None]


class RunLog(SummaryWriter):
    """TensorBoard's log from `steps` on, which also decides when to `save` a checkpoint.

    It saves less often where saving would take more than `share` of the time.
    """

    def __init__(self, out: Path, steps: int, save: Callable[[], None], share: float = 1) -> None:
        super().__init__(out / "tensorboard", purge_step=steps + 1)
        self._save, self._share, self._due_at = save, share, -math.inf

    def note(self, figures: Mapping[str, float], steps: int) -> None:
        for name, value in figures.items():
            if math.isfinite(value):
                self.add_scalar(name, value, steps)

    def save_if_due(self, finished: bool) -> bool:
        began = time.monotonic()
        if due := finished or began >= self._due_at:
            self._save()
            self.flush()
            taken = time.monotonic() - began
            self._due_at = began + max(CHECKPOINT_INTERVAL, taken / self._share)
        return due
