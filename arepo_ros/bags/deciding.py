"""The agents and the arbiter, on a recording's beliefs."""

import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arepo_core.methods import Method
from arepo_core.planning.course import Course
from arepo_core.policy.agent import Proposal
from arepo_core.policy.arbiter import Arbiter
from arepo_core.policy.linker import consult
from arepo_core.policy.model import Model
from arepo_core.policy.networks import Networks
from arepo_core.steering.clocked import Belief
from arepo_core.workcell import Workcell
from arepo_report.log import JobLog

BATCH = 32  # beliefs


class Decider:
    """A recording does not respond to its decisions, so they can wait and be taken in batches.

    `is_recorded` says that the model is the one whose decisions the bag holds.
    """

    def __init__(
        self, cell: Workcell, method: Method, model: Model | None, is_recorded: bool
    ) -> None:
        self.arbiter, self._is_recorded = Arbiter(cell, method), is_recorded
        self._networks = Networks(method, model.weights) if model else None
        self._waiting: list[tuple[NDArray, Course, Any, float]] = []

    def add(self, log: JobLog, belief: Belief, recorded: Any, spent: float) -> None:
        """`recorded` is the bag's Decision or None, and `spent` the s that the belief took."""
        self._waiting.append((belief.features, belief.course, recorded, spent))
        if len(self._waiting) == BATCH:
            self.flush(log)

    def flush(self, log: JobLog) -> None:
        waiting, self._waiting = self._waiting, []
        began = time.thread_time()
        votes = self._propose([features for features, *_ in waiting])
        share = (time.thread_time() - began) / max(len(waiting), 1)
        for (_, course, recorded, spent), proposals in zip(waiting, votes, strict=True):
            if recorded and self._is_recorded:  # an agent that was late had no vote
                voted = zip(proposals, recorded.weights, strict=False)
                proposals = [proposal if weight else None for proposal, weight in voted]
            decision = self.arbiter.decide(course, proposals)
            if recorded:
                difference = math.dist(decision.velocity, recorded.velocity)
                log.note_decision(decision.weights, difference, recorded.latency)
            else:
                log.note_decision(decision.weights, math.nan, spent + share)

    def _propose(self, features: list[NDArray]) -> list[list[Proposal | None]]:
        if self._networks is None or not features:
            return [[] for _ in features]
        with np.errstate(all="ignore"):  # the arbiter drops a proposal that is not finite
            said = consult(self._networks, np.stack(features)[None])
        fields = said.mean, said.deviation, said.variance, said.gap, said.window_variance
        return [
            [
                Proposal(*(field[agent, belief] for field in fields))
                for agent in range(len(said.gap))
            ]
            for belief in range(len(features))
        ]
