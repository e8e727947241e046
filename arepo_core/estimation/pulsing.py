"""Recognises a piston pump by its dips, which the filter would otherwise take for lasting jumps."""

from arepo_core.arrays import Array, like, namespace

DIP, RECOVERY = 0.55, 0.8  # of the usual flow
SURGE = 3.0  # flow factor
LONGEST_DIP = 12  # periods, as the filter sees it; it lags the pump
USUAL_MEMORY, DIPS_MEMORY = 0.975, 0.995  # for each period
DIPS = 1.5  # that were lately seen, from which on the pump counts as pulsing


def no_strokes(ones: Array) -> Array:
    """[jobs, 3]: the usual flow factor, the periods in the present dip, and the dips so far."""
    return namespace(ones).concatenate([ones, 0 * ones, 0 * ones], 1)


def follow_strokes(strokes: Array, flow: Array, metered: Array) -> Array:
    """`strokes` a period later. `flow` and `metered` are [jobs]; a meter needs no such help."""
    usual, dipped, dips = strokes[:, 0], strokes[:, 1], strokes[:, 2]
    low = (flow < DIP * usual) | ((dipped > 0) & (flow < RECOVERY * usual))
    ended = like(flow, (dipped > 0) & (dipped <= LONGEST_DIP) & ~low & ~metered)
    xp = namespace(flow)
    dips = xp.where(dips > DIPS, dips, DIPS_MEMORY * dips + ended)
    dips = dips * (dipped < 2 * LONGEST_DIP) * (flow < SURGE)  # no piston does either
    usual = USUAL_MEMORY * usual + (1 - USUAL_MEMORY) * flow
    return xp.stack([usual, (dipped + 1) * low, dips], 1)


def is_pulsing(strokes: Array) -> Array:
    """[jobs, 1]."""
    return strokes[:, 2:] > DIPS
