"""The things that can go wrong in a simulated job."""

import math
from dataclasses import dataclass

import numpy as np

from arepo_core.errors import InputError

# Each kind, the range of its size, and what that size is.
KINDS = {
    "frozen-camera": (0, 0),
    "flipped-frames": (0, 0),
    "transposed-frames": (0, 0),
    "camera-sinks": (0.06, 0.4),  # targets
    "camera-creeps": (0.06, 0.3),  # targets, at the far corner
    "camera-understates": (0.2, 0.5),  # share of the growth that it shows
    "blind-patch": (0, 0),
    "meter-at-zero": (0, 0.05),  # of the flow
    "meter-stuck": (0, 0),
    "meter-off-scale": (2.0, 10.0),  # times the flow
    "dry-pump": (0, 0),
    "weak-flow": (0.25, 0.5),  # times the flow
    "surging-flow": (3.0, 5.0),
    "valve-stuck-open": (0, 0),
    "slow-arm": (0.1, 0.7),  # of the commanded speed
    "turned-arm": (0.6, math.pi),  # rad
    "jammed-arm": (0, 0),
    "slab": (0, 0),
    "hidden-slab": (0, 0),
    "lump": (0.4, 4.0),  # targets
    "board-in-scan": (0.4, 1.8),  # targets; it is taken away as the valve opens
}


@dataclass(frozen=True)
class Mishap:
    """One thing that goes wrong in a simulated job, and when."""

    kind: str
    time: float  # s after the valve first opened; 0 means from before the job
    size: float = 0.0  # see KINDS
    place: tuple[float, float] = (0.5, 0.5)  # of its patch, as shares of the room that it has

    @classmethod
    def parse(cls, text: str) -> "Mishap":
        """From KIND or KIND@SECONDS, with the middle size of its kind."""
        kind, _, when = text.partition("@")
        if kind not in KINDS or not (when or "0").replace(".", "", 1).isdecimal():
            raise InputError(f"a mishap is KIND or KIND@SECONDS, with one of {', '.join(KINDS)}")
        return cls(kind, float(when or 20), sum(KINDS[kind]) / 2)

    @classmethod
    def drawn(cls, random: np.random.Generator, latest: float) -> "Mishap":
        """Of any kind and size; one in five is there from the beginning."""
        kind = list(KINDS)[random.integers(len(KINDS))]
        time = random.uniform(0, latest) * (random.random() > 0.2)
        time *= kind != "board-in-scan"
        return cls(kind, time, random.uniform(*KINDS[kind]), (random.random(), random.random()))
