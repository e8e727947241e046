"""What a training run writes as it goes: TensorBoard's log, the curve and the checkpoints."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from arepo_sim.training.run_folder import Checkpoint

CHECKPOINT_INTERVAL = 10.0  # s
CURVE_POINTS = 200


class RunLog:
    def __init__(self, folder: Path, begun: Checkpoint) -> None:
        self._folder, self._card, self._curve = folder, begun.card, begun.curve
        self._writer = SummaryWriter(folder / "tensorboard", purge_step=begun.card.steps + 1)
        self._saved_at = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._writer.close()

    def note(
        self, steps: int, figures: dict[str, list[float]], state: Callable[[], dict[str, Tensor]]
    ) -> bool:
        """`figures` has a value for each agent. Returns whether a checkpoint was saved."""
        for name, values in figures.items():
            for agent, value in enumerate(values):
                if math.isfinite(value):
                    self._writer.add_scalar(f"{name}/agent_{agent}", value, steps)
        curve, total = self._curve, self._card.planned_steps
        rrms = sum(figures["rrms_mm"]) / len(figures["rrms_mm"])
        if math.isfinite(rrms) and (not curve or steps >= curve[-1][0] + total / CURVE_POINTS):
            curve.append((steps, round(rrms, 3)))
        if steps < total and time.monotonic() - self._saved_at < CHECKPOINT_INTERVAL:
            return False
        card = self._card.model_copy(update={"steps": steps})
        Checkpoint(card, state(), curve).save(self._folder)
        self._writer.flush()
        self._saved_at = time.monotonic()
        return True
