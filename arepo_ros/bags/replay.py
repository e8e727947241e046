"""The estimator, the agents and the arbiter, run over a recording in its own time."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from arepo_core.estimation.scanner import SCAN_FRAMES, SCAN_SPAN
from arepo_core.job.session import Session
from arepo_core.job.states import State
from arepo_core.methods import Method
from arepo_core.policy.model import Model
from arepo_core.steering.clocked import Belief
from arepo_report.log import JobLog
from arepo_report.record import JobRecord
from arepo_ros import topics
from arepo_ros.bags import events
from arepo_ros.bags.chronicle import Chronicle
from arepo_ros.bags.contents import INTAKE
from arepo_ros.bags.deciding import Decider
from arepo_ros.bags.decoding import Decoder
from arepo_ros.bags.follower import Follower
from arepo_ros.bags.journal import inherited_layer, recorded_scan, repeat_calls
from arepo_ros.bags.recording import Recording
from arepo_ros.bags.staging import job_events, recorded_decisions

UNCLAIMED_FRAMES = 64  # that wait for the estimator's intake to name them
GAP = 1.0  # s without a pose while spraying
HOLE = 2.0  # s of a job that a recording may lack


class Replay:
    def __init__(
        self, recording: Recording, method: Method, model: Model | None, is_recorded: bool
    ) -> None:
        self._recording, self._cell, self._method = recording, recording.cell, method
        self._warn = recording.bag.warn
        self._decider = Decider(self._cell, method, model, is_recorded)
        self._session: Session = Follower(self._cell, method.name, recording.dry_run)
        self._jobs = 0  # that the session had begun
        self.decoder = Decoder(recording)
        self.exact_order = recorded_decisions(recording) and INTAKE in recording.names
        self._frames: deque[events.Frame] = deque(maxlen=UNCLAIMED_FRAMES)
        self._intake_number: int | None = None
        self._belief: tuple[float, Belief | None] = (math.nan, None)
        self._status = events.Status(0.0, 0.0, State.IDLE, 0.0, False)
        self._posed_at = self._heard_at = math.inf
        self._scan: NDArray | None = None  # that the recorded estimator last planned from
        self._open_job()

    def jobs(self) -> Iterator[JobRecord]:
        """Each job that was started, in turn."""
        for event in job_events(self._recording, self.decoder):
            starts = isinstance(event, events.Status) and event.state is State.APPROACHING
            if starts and self._job.over:
                yield from self._close_job()
            self._note(event)
            began = time.thread_time() if isinstance(event, events.Tick) else 0.0
            if not self.exact_order:
                self._feed(event)
            elif isinstance(event, events.Taken):
                self._repeat(event)
            if self._session.jobs != self._jobs:
                yield from self._count_job()
            if isinstance(event, events.Tick):
                self._decide(event, time.thread_time() - began)
        cut = self._recording.bag.cut_short and self._log.watches(self._heard_at)
        if cut:
            self._job.note(loss="the bag is cut short, and may lack the newest frames")
        if topics.STATUS not in self._recording.names:  # anyone else's controller shuts the valve
            self._job.note(done=not (cut or self._log.spraying))
        yield from self._close_job()

    def _open_job(self) -> None:
        self._log = JobLog(self._cell)
        self._job = Chronicle(self._recording.same_goal, self._recording.dry_run)

    def _count_job(self) -> Iterator[JobRecord]:
        """A `start` in mid-job that finds another panel gives the old job up."""
        self._jobs, status = self._session.jobs, self._status
        if self._job.planned and self._log.has_sprayed and not self._session.resumed:
            self._job.note(given_up=True)
            yield from self._close_job()
            self._status = replace(status, state=State.IDLE)
            self._note_status(replace(status, state=State.APPROACHING, valve_open=False))
            self._note_status(status)
        self._job.planned = True

    def _close_job(self) -> Iterator[JobRecord]:
        self._decider.flush(self._log)
        if self._job.started and (record := self._log.record(self._job.account)):
            yield record
        elif self._job.started:
            problem = self._session.update(self._status.time)[1].problem
            self._warn(f"a job is left out: {problem or 'the bag ends as it begins'}")
        self._open_job()

    def _note(self, event: events.Event) -> None:
        log = self._log
        if not isinstance(event, events.Tick):  # which we may have made up
            if log.spraying:
                self._note_silence(event.time - self._heard_at)
            self._heard_at = event.time
        match event:
            case events.Pose():
                if log.spraying and event.time - self._posed_at > GAP:
                    self._warn("poses are missing while the valve is open: the estimate may be off")
                self._posed_at = event.time
                log.note_pose(event.time, event.position.tolist())
            case events.Frame():
                log.note_frame(event.stamp, event.heights)
                self._frames.append(event)
            case events.Flow():
                log.note_flow(event.time, event.flow)
            case events.Reveal():
                log.note_truth(event.time, event.truth)
            case events.Status():
                self._note_status(event)
            case events.Tick() if event.decision:
                self._job.hear_notice(getattr(event.decision.outlook, "notice", ""))  # format 2

    def _note_silence(self, seconds: float) -> None:
        if seconds > HOLE and not self._job.account.loss:
            self._job.note(loss=f"the recording lacks {seconds:.0f} s of the job")
            self._warn(self._job.account.loss)

    def _note_status(self, status: events.Status) -> None:
        log, spraying = self._log, status.state is State.SPRAYING
        if spraying and not self._job.started:
            self._job.note(late=True)
            self._warn("the bag begins in mid-job, so the substrate and the thickness are unknown")
        entered = status.state if status.state is not self._status.state else None
        if entered and not log.has_sprayed and not self._job.over:
            self._note_scan(status.stamp)
        log.note_valve(status.stamp, spraying if self._recording.dry_run else status.valve_open)
        if entered is State.FAULT:
            log.note_fault(status.stamp, status.reason)
        elif entered in (State.INSPECTING, State.DONE):
            log.note_end(status.stamp)
        self._job.hear_status(status)
        self._status = status

    def _note_scan(self, now: float) -> None:
        frames = [frame for frame in self._frames if frame.time <= now][-SCAN_FRAMES:]
        recent = [frame.heights for frame in frames if frame.time > frames[-1].time - SCAN_SPAN]
        self._log.note_scan(recent, self._scan)

    def _feed(self, event: events.Event) -> None:
        """The estimator is taken to have had each input from the moment that it was sent."""
        session = self._session
        match event:
            case events.Pose():
                session.hear_pose(event.time, event.stamp, event.position)
            case events.Frame():
                session.hear_frame(event.time, event.stamp, event.heights)
            case events.Flow():
                session.hear_flow(event.time, event.flow)
            case events.Status():
                said = event.state, event.started, event.valve_open, event.arm_speed
                session.hear_status(event.stamp, *said, event.cancelled)
            case events.Tick():
                session.prepare(event.time)
                self._belief = event.time, session.update(event.time)[0]

    def _repeat(self, taken: events.Taken) -> None:
        intake, last = taken.intake, self._intake_number
        if intake.number == 0 or last is None:
            kind = Session if self._recording.as_checked and not intake.number else Follower
            layer = inherited_layer(intake, self._cell)
            self._session = kind(self._cell, self._method.name, self._recording.dry_run, layer)
            self._jobs = 0
        elif self._job.started and intake.number != last + 1:
            if not self._job.over:
                self._note_silence((intake.number - last - 1) * self._cell.control.period)
            self._warn("part of the job is missing from the bag: later decisions may differ")
        self._intake_number = intake.number
        scan = recorded_scan(intake, self._cell) if self._recording.own_cell else None
        self._scan = self._scan if scan is None else scan
        self._belief = taken.time, repeat_calls(intake, self._session, self._frame_at, scan)

    def _frame_at(self, now: float, stamp: float) -> NDArray | None:
        """A frame that came without a stamp was given the time of its arrival."""
        slack = self._cell.control.period / 2 if stamp == now else 1e-6
        frame = min(self._frames, key=lambda frame: abs(frame.stamp - stamp), default=None)
        if frame and abs(frame.stamp - stamp) < slack:
            return frame.heights
        if self._job.started:
            self._warn("the bag lacks frames that the estimator had: decisions may differ")
        return None

    def _decide(self, tick: events.Tick, spent: float) -> None:
        (believed_at, belief), recorded = self._belief, tick.decision
        if belief is None or believed_at != tick.time or (recorded and recorded.outlook.problem):
            return
        if not (self._log.has_sprayed or self._job.over):
            layer = self._session.unfinished if self._session.resumed else None
            self._log.note_substrate(layer.bookmark.first_scan if layer else None)
        if isinstance(self._session, Follower):
            self._job.hear_notice(self._session.notice)
            if self._log.watches(tick.time):
                self._job.note(leak="" if self._log.spraying else self._session.leak)
        self._log.note_belief(tick.time, belief)
        if self._log.spraying:
            self._decider.add(self._log, belief, recorded, spent)
        if not recorded:  # the guide moves on at its own pace, and the arm followed nothing of ours
            advance = self._decider.arbiter.decide(belief.course, []).advance
            self._session.hear_decision(tick.time, advance, np.full(2, np.nan))
        elif not self.exact_order:
            self._session.hear_decision(tick.time, recorded.advance, recorded.velocity)
