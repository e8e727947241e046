"""The job's clock, which is that of the stamps, and how the recorder's and the camera's relate."""

import math
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.safety.timeouts import CLOCK_SKEW
from arepo_core.steering.clocked import MAX_FRAME_AGE
from arepo_ros.bags.reader import Bag
from arepo_ros.bags.storage import Entry
from arepo_ros.conversions import messages

SAMPLE_INTERVAL = 0.1  # s; often enough to follow a simulator that halts
USUAL = 5, 95  # percentiles of the delays; the others are hiccups
MAX_DELAY = 0.5  # s from a stamp to its arrival, on one clock
MAX_WANDER = 0.1  # s by which that delay varies
MAX_GUESS = 1.0  # s that a fast simulator may leap between two samples
SMOOTHING = 5  # samples, among which two wrong stamps do no harm


def arrival(entry: Entry) -> float:
    """In s. A node had the message as soon as it was sent, however busy the recorder was."""
    sent_lately = 0 <= entry.received - entry.sent < 1e9
    return 1e-9 * (entry.sent if sent_lately else entry.received)


class Clocks:
    """Converts the time at which the recorder got a message into the job's time.

    The stamps on the topic `reference` are the job's time. `camera` is a topic of frames.
    `camera_lag` is by how many s the camera's own clock is behind, or None if it shares the job's.
    """

    def __init__(self, bag: Bag, reference: str, camera: str) -> None:
        samples = _sample(bag, (reference, camera))
        self._arrivals, stamps = samples[reference]
        self._stamps: NDArray | None = None  # while the recorder is on the job's clock
        if len(stamps):
            least, most = np.percentile(self._arrivals - stamps, USUAL)
            if least < -MAX_WANDER or most > min(MAX_DELAY, least + MAX_WANDER):
                padded = np.pad(stamps, SMOOTHING // 2, mode="edge")
                self._stamps = np.median(sliding_window_view(padded, SMOOTHING), axis=1)
        steps = np.diff(self._arrivals)
        rates = np.diff(stamps)[steps > 0] / steps[steps > 0]
        self._rate = float(np.median(rates)) if len(rates) else 1.0

        self.camera_lag: float | None = None
        if lags := [self.job_time(arrived) - stamp for arrived, stamp in samples[camera].T]:
            least, most = np.percentile(lags, USUAL)
            if least < -CLOCK_SKEW or most > MAX_FRAME_AGE:
                self.camera_lag = float(np.median(lags))

    def job_time(self, arrived: float) -> float:
        """A simulator's time runs at any pace, and may halt, so it is followed stamp by stamp."""
        if self._stamps is None:
            return arrived
        within = min(max(arrived, self._arrivals[0]), self._arrivals[-1])
        beyond = self._rate * (arrived - within)
        return float(np.interp(within, self._arrivals, self._stamps) + beyond)

    def sharpened(self, time: float, stamp: float) -> float:
        """The job's time of a prompt message. Between its samples, `job_time` is only a guess."""
        return stamp if self._stamps is not None and abs(stamp - time) < MAX_GUESS else time


def _sample(bag: Bag, topics: Collection[str]) -> dict[str, NDArray]:
    """Of each topic, some arrivals and their stamps: [2, samples] s, by arrival."""
    found: dict[str, list[tuple[float, float]]] = {topic: [] for topic in topics}
    latest = dict.fromkeys(topics, -math.inf)
    for entry in bag.entries(topics):
        if abs((arrived := arrival(entry)) - latest[entry.topic]) >= SAMPLE_INTERVAL:
            latest[entry.topic] = arrived
            with suppress(InputError):  # the replay itself reports it
                if stamp := messages.read_time(bag.decode(entry).header.stamp):
                    found[entry.topic].append((arrived, stamp))
    return {topic: np.reshape(sorted(pairs), (-1, 2)).T.copy() for topic, pairs in found.items()}
