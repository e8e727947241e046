"""A job's one verdict: its controller's where that was recorded, and else that of its frames."""

from arepo_core.job.inspection import Judgement, Verdict
from arepo_core.job.states import State
from arepo_report.record import JobRecord

DRY_RUN = "this was a dry run, and nothing was sprayed"
GIVEN_UP = "the job was given up before it was finished"
CUT_OFF = "the recording ends before the job was finished"


def conclude(job: JobRecord) -> tuple[str, str]:
    """A Verdict or "fault", and its cause and place."""
    account = job.account
    if account.fault is not None:
        return State.FAULT.value, account.fault
    judgement = _judge(job)
    if account.dry_run:
        judgement = Judgement(Verdict.UNVERIFIED, DRY_RUN)
    elif not account.done:
        # Unless it was given up, the job may have gone on to mend what the frames show.
        failed = account.given_up and judgement.verdict is Verdict.REJECTED
        cause = GIVEN_UP if account.given_up else CUT_OFF
        detail = "" if judgement.verdict is Verdict.ACCEPTED else f"; {judgement.reason}"
        judgement = Judgement(Verdict.REJECTED if failed else Verdict.UNVERIFIED, cause + detail)
    elif (doubt := account.loss or account.leak) and judgement.verdict is Verdict.ACCEPTED:
        judgement = Judgement(Verdict.UNVERIFIED, f"{doubt}; otherwise {judgement.reason}")
    return judgement.verdict.value, judgement.reason


def _judge(job: JobRecord) -> Judgement:
    recorded, seen = job.account.judgement, job.inspection.judgement()
    if recorded is None:
        return seen
    if not job.account.same_goal:
        # The controller may have had doubts that no frame shows, such as of the camera's place.
        doubted = recorded.verdict is Verdict.UNVERIFIED and seen.verdict is Verdict.ACCEPTED
        return recorded if doubted else seen
    # Two means of slightly different frames must not quarrel over a cell at the limit.
    if job.inspection.beyond_slack and recorded.verdict is not Verdict.REJECTED:
        reason = f"the controller said {recorded.verdict}, but in the newest frames {seen.reason}"
        return Judgement(Verdict.REJECTED, reason)
    return recorded
