"""A job's status: from the supervisor into its message, and from there to a session or a reader."""

from arepo.msg import Status

from arepo_core.job.session import Session
from arepo_core.job.states import State
from arepo_core.job.supervisor import ArmCommand, Supervisor
from arepo_ros.conversions.messages import read_time, to_header, to_time

STATUS_INTERVAL = 0.1  # s between repeats of the status; a change goes out at once


def next_status(last: Status, now: float, job: Supervisor, command: ArmCommand) -> Status | None:
    """None if there is no news since the `last`, and no repeat is due."""
    news = {
        "state": job.state.value,
        "reason": job.reason or (job.outlook.notice if job.active else ""),
        "valve_open": command.valve_open,
        "flow_command": command.flow,
        "cancelled": job.cancelled,
        "stage": job.outlook.stage if job.active else "",
    }
    due = abs(now - read_time(last.header.stamp)) >= STATUS_INTERVAL
    if not due and all(getattr(last, name) == value for name, value in news.items()):
        return None
    return Status(
        header=to_header(now),
        started=to_time(job.started),
        progress=job.outlook.progress,
        verdict=str(job.verdict),
        arm_speed=job.arm.speed,
        **news,
    )


def tell_status(session: Session, status: Status) -> None:
    session.hear_status(
        read_time(status.header.stamp),
        State(status.state),
        read_time(status.started),
        status.valve_open,
        status.arm_speed,
        status.cancelled,
        status.flow_command,
    )


def describe_status(status: Status) -> str:
    return ": ".join(filter(None, (status.state, status.stage, status.verdict, status.reason)))
