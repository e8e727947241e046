"""The estimator for a job that was not its own: it may object, but the recording goes on."""

import numpy as np
from numpy.typing import NDArray

from arepo_core.job.session import Session
from arepo_core.job.states import State
from arepo_core.safety.site import without_arm


class LenientSession(Session):
    """A Session that takes any surface, and a recording that begins after the job did."""

    _heard = False

    def hear_status(
        self,
        stamp: float,
        state: State,
        started: float,
        valve_open: bool,
        arm_speed: float = 1.0,
        cancelled: bool = False,
        flow_command: float = 0.0,
    ) -> None:
        if not self._heard and started and state is not State.DONE:
            super().hear_status(stamp, State.APPROACHING, started, False)
        self._heard = True
        super().hear_status(stamp, state, started, valve_open, arm_speed, cancelled)

    @property
    def notice(self) -> str:
        return self._outlook.notice

    @property
    def leak(self) -> str:
        """The evidence that material goes on landing though the valve is shut."""
        return self._clocked.audit.leak if self._recording else ""

    def _vetted(self, scan: NDArray) -> NDArray[np.float32]:
        return without_arm(self.cell, scan, self.cell.nozzle.standoff)
