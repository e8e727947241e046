"""The job's states and the estimator's ticks, for a bag that our own nodes did not speak in."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from arepo_core.estimation.scanner import MIN_SCAN_FRAMES
from arepo_core.job.states import State
from arepo_core.workcell import Workcell
from arepo_ros import topics
from arepo_ros.bags.decoding import EventDecoder
from arepo_ros.bags.events import (
    Event,
    FlowEvent,
    FrameEvent,
    PoseEvent,
    PumpEvent,
    StatusEvent,
    TickEvent,
    ValveEvent,
)
from arepo_ros.bags.recording import Recording

STILL_TIME = 0.5  # s that the nozzle may rest, as at a turn, and still be taken to spray
STILL_SPEED = 0.01  # of the nozzle's top speed; slower is the jitter of its poses
NO_FLOW = 0.05  # of the nominal flow; less is the meter's noise
MAX_SILENCE = 10.0  # s through which ticks go on


def job_events(recording: Recording, decoder: EventDecoder) -> Iterator[Event]:
    """The bag's events, with the states and ticks that it lacks."""
    names, cell = recording.names, recording.cell
    events: Iterator[Event] = decoder.events()
    if topics.STATUS not in names:
        if topics.VALVE not in names:
            recording.bag.warn(
                f"there is no {topics.VALVE.name}: the nozzle is taken to spray while it moves"
            )
            events = _with_valve(cell, events)
        events = _with_states(cell.spray.flow, events)
    return events if recorded_decisions(recording) else _with_ticks(cell.control.period, events)


def recorded_decisions(recording: Recording) -> bool:
    return {topics.STATUS, topics.DECISION} <= recording.names.keys()


def _with_valve(cell: Workcell, events: Iterable[Event]) -> Iterator[Event]:
    step = STILL_SPEED * cell.nozzle.max_speed * STILL_TIME
    anchor, moved_at, flowing = None, -math.inf, True
    for event in events:
        if isinstance(event, FlowEvent):
            flowing = event.flow > NO_FLOW * cell.spray.flow
        elif isinstance(event, PoseEvent):
            anchor = event.position if anchor is None else anchor
            if math.dist(anchor, event.position) > step:
                anchor, moved_at = event.position, event.time
            yield ValveEvent(event.time, flowing and event.time - moved_at < STILL_TIME)
        yield event


def _with_states(flow: float, events: Iterable[Event]) -> Iterator[Event]:
    """One job, which begins when the valve first opens. The pump gives `flow` until it is told."""
    started, is_open, frames, posed = 0.0, False, 0, False
    last_frame: FrameEvent | None = None
    for event in events:
        time = event.time
        if isinstance(event, FrameEvent):
            frames, last_frame = frames + 1, event
        elif isinstance(event, PumpEvent):
            flow = event.flow_command
        changed = isinstance(event, ValveEvent) and is_open != event.is_open
        is_open ^= changed
        if started and (changed or isinstance(event, PoseEvent)):
            state = State.SPRAYING if is_open else State.PAUSED
            yield StatusEvent(time, time, state, started, is_open, flow)
        posed = posed or isinstance(event, PoseEvent)
        yield event
        if is_open and posed and last_frame and not started:
            # One clear frame makes a better scan than waiting for more in the dust.
            for copy in range(frames, MIN_SCAN_FRAMES):
                yield replace(last_frame, time=time, stamp=last_frame.stamp - 1e-3 * copy)
            started = time or 1e-6
            yield StatusEvent(time, time, State.APPROACHING, started, False, flow)
            yield TickEvent(time)
            yield StatusEvent(time, time, State.SPRAYING, started, True, flow)


def _with_ticks(period: float, events: Iterable[Event]) -> Iterator[Event]:
    due = None
    for event in events:
        if due is None or abs(event.time - due) > MAX_SILENCE or isinstance(event, TickEvent):
            due = event.time + period
        while due < event.time:
            yield TickEvent(due)
            due += period
        yield event
    if due is not None:
        yield TickEvent(due)
