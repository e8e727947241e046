"""The estimator for a job that was not its own: it may object, but the recording goes on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arepo_core.job.session import Session
from arepo_core.job.states import State
from arepo_core.safety.site import without_arm


class LenientSession(Session):
    """A Session that takes any surface, and a recording that begins after the job did."""

    _heard = False

    def hear_status(
        self, stamp: float, state: State, started: float, *rest: Any, **named: Any
    ) -> None:
        if not self._heard and started and state is not State.DONE:
            super().hear_status(stamp, State.APPROACHING, started, False)
        self._heard = True
        super().hear_status(stamp, state, started, *rest, **named)

    @property
    def notice(self) -> str:
        return self._outlook.notice

    @property
    def leak(self) -> str:
        """The evidence that material goes on landing though the valve is shut."""
        return self._clocked.audit.leak if self._recording else ""

    def _vetted(self, scan: NDArray) -> NDArray[np.float32]:
        return without_arm(self.cell, scan, self.cell.nozzle.standoff)
