"""The one model of how an arm answers a command: at `gain` times its speed, and with a lag.

A model arm of each candidate lag follows the commands. The gain that best explains the measured
travel is a least-squares fit for each, and the candidate that then explains most is the arm's.
"""

import numpy as np

from arepo_core.arrays import Array, like, namespace

LAG_STEP = 0.02  # s
LAGS = np.arange(0.005, 0.61, LAG_STEP)  # the candidates


def follow(lags: Array, velocities: Array, command: Array, duration: float) -> tuple[Array, Array]:
    """The model arms' velocities [..., lags, axes] after `duration` s, and their travel in it."""
    change = (command - velocities) * -namespace(lags).expm1(-duration / lags)[:, None]
    return velocities + change, command * duration - lags[:, None] * change


def evidence(expected: Array, moved: Array) -> Array:
    """[..., 2, lags] sums for the fit, from the models' travel [..., lags, axes] and the arm's."""
    return namespace(expected).stack([(expected * moved).sum(-1), (expected**2).sum(-1)], -2)


def gains(sums: Array) -> Array:
    """[..., lags] the gain that fits best with each lag."""
    return sums[..., 0, :] / sums[..., 1, :]


def best_lag(sums: Array) -> Array:
    """[..., lags], 1 at the candidate that explains most of the travel and 0 elsewhere."""
    best = (gains(sums) * sums[..., 0, :]).argmax(-1)
    candidates = namespace(sums).arange(sums.shape[-1], device=sums.device)
    return like(sums, candidates == best[..., None])
