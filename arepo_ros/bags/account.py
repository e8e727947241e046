"""Following a job's states through a recording, to say how the job ended."""

from dataclasses import dataclass

from arepo_core.job.inspection import Judgement, Verdict
from arepo_core.job.states import State
from arepo_report.record import Account
from arepo_ros.bags.events import StatusEvent

MAX_NOTICES = 10  # a notice may hold a figure that changes, and must not flood the report


@dataclass
class RunningAccount(Account):
    """A job's Account, kept up to date while its recording is read."""

    done: bool = False
    started: bool = False
    planned: bool = False
    over: bool = False  # another start would begin another job

    def hear_status(self, status: StatusEvent) -> None:
        state = status.state
        self.started |= state in (State.APPROACHING, State.SPRAYING)
        if not self.started:
            return
        if state is State.DONE:
            known = status.verdict in tuple(Verdict)
            self.judgement = Judgement(Verdict(status.verdict), status.reason) if known else None
            self.done, self.fault = True, None
        elif state is State.FAULT:
            self.done, self.fault = False, status.reason
        # An approach may yet turn out to be another job's.
        elif state in (State.SPRAYING, State.INSPECTING):
            self.done, self.judgement, self.fault = False, None, None
        self.given_up |= status.cancelled and not self.done
        self.over |= state is State.DONE or status.cancelled

    def hear_notice(self, notice: str) -> None:
        is_new = notice and notice not in self.notices
        if self.started and is_new and len(self.notices) < MAX_NOTICES:
            self.notices += (notice,)
