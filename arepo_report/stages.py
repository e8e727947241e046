"""A job's stages and runs, from what its valve and its pump were told."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

from arepo_report.record import Setting


def spans(settings: Sequence[Setting], field: str) -> list[tuple[Any, float, float]]:
    """Each value that a field of the settings took in turn, with its start and end in s."""
    found = []
    for value, group in groupby(pairwise(settings), lambda pair: getattr(pair[0], field)):
        pairs = list(group)
        found.append((value, pairs[0][0].time, pairs[-1][1].time))
    return found


def runs(settings: Sequence[Setting]) -> list[tuple[float, float]]:
    """When the valve opened, and when it shut, in s."""
    return [(start, end) for is_open, start, end in spans(settings, "valve_open") if is_open]


def stages(settings: Sequence[Setting]) -> list[dict[str, Any]]:
    """Fit for JSON. A stage that was paused and carried on is listed twice."""
    opened = [(now, then.time) for now, then in pairwise(settings) if now.valve_open]
    openings = [start for start, _ in runs(settings)]
    found = []
    for name, start, end in spans(settings, "stage"):
        own = [(until - it.time, it.flow) for it, until in opened if start <= it.time < end]
        if name and end > start:
            found.append(
                {
                    "name": name,
                    "start_s": start,
                    "end_s": end,
                    "runs": sum(start <= time < end for time in openings),
                    "valve_open_s": sum(seconds for seconds, _ in own),
                    "commanded_m3": sum(seconds * flow for seconds, flow in own),
                }
            )
    return found
