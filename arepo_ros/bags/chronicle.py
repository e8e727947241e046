"""Following a job's states through a recording, to say how the job ended."""

from dataclasses import replace
from typing import Any

from arepo_core.job.inspection import Judgement, Verdict
from arepo_core.job.states import State
from arepo_report.record import Account
from arepo_ros.bags.events import Status

MAX_NOTICES = 10


class Chronicle:
    """`over` says that another start would begin another job."""

    def __init__(self, same_goal: bool, dry_run: bool) -> None:
        self.account = Account(done=False, same_goal=same_goal, dry_run=dry_run)
        self.started = self.planned = self.over = False

    def note(self, **facts: Any) -> None:
        self.account = replace(self.account, **facts)

    def hear_status(self, status: Status) -> None:
        state = status.state
        self.started |= state in (State.APPROACHING, State.SPRAYING)
        if not self.started:
            return
        if state is State.DONE:
            known = status.verdict in tuple(Verdict)
            judgement = Judgement(Verdict(status.verdict), status.reason) if known else None
            self.note(done=True, judgement=judgement, fault=None)
        elif state is State.FAULT:
            self.note(done=False, fault=status.reason)
        # An approach may yet turn out to be another job's.
        elif state in (State.SPRAYING, State.INSPECTING):
            self.note(done=False, judgement=None, fault=None)
        if status.cancelled and not self.account.done:
            self.note(given_up=True)
        self.over |= state is State.DONE or status.cancelled

    def hear_notice(self, notice: str) -> None:
        notices = self.account.notices
        if self.started and notice and notice not in notices and len(notices) < MAX_NOTICES:
            self.note(notices=(*notices, notice))
