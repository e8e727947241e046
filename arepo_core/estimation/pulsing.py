"""Recognises a piston pump by its dips, which the filter would otherwise take for lasting jumps."""

from dataclasses import dataclass
from typing import Generic

from arepo_core.arrays import Array, like, namespace

DIP, RECOVERY = 0.55, 0.8  # shares of the usual flow below which a dip begins, and lasts
PACE_IN_DIP = 1.1  # times the usual flow, which counts dips; a dip is mostly over when it is seen
PACE_WHILE_PULSING = 0.8  # flow factor; a rise in the flow shows late among the strokes
SURGE = 3.0  # flow factor that no piston reaches
LONGEST_DIP = 12  # periods, as the filter sees it; it lags the pump
USUAL_MEMORY, DIPS_MEMORY = 0.975, 0.99  # for each period: a few strokes, and ten or so
PULSING, FOR_GOOD = 0.5, 1.5  # dips lately: one makes a pump pulsing for a while, two for good


@dataclass
class Rhythm(Generic[Array]):
    """What is known of the dips in a flow that no meter reads. Each field is [jobs]."""

    usual: Array  # flow factor
    dipped: Array  # periods that the present dip has lasted
    dips: Array  # that have lately ended

    def after(self, flow: Array, metered: Array) -> "Rhythm[Array]":
        """A period later, in which the flow factor was estimated at `flow`."""
        usual, dipped, dips = self.usual, self.dipped, self.dips
        low = ((flow < DIP * usual) | ((dipped > 0) & (flow < RECOVERY * usual))) & ~metered
        ended = like(flow, self._brief & ~low & ~metered)
        dips = namespace(flow).where(dips > FOR_GOOD, dips, DIPS_MEMORY * dips + ended)
        dips = dips * (dipped < 2 * LONGEST_DIP) * (flow < SURGE)  # no piston does either
        return Rhythm(USUAL_MEMORY * usual + (1 - USUAL_MEMORY) * flow, (dipped + 1) * low, dips)

    @property
    def pulsing(self) -> Array:
        return self.dips > PULSING

    @property
    def least_pace(self) -> Array:
        """The least flow factor to steer for. Waiting out a dip that is over builds a mound."""
        in_dip = PACE_IN_DIP * self.usual * self._brief
        return namespace(in_dip).maximum(in_dip, PACE_WHILE_PULSING * like(in_dip, self.pulsing))

    @property
    def _brief(self) -> Array:
        return (self.dipped > 0) & (self.dipped <= LONGEST_DIP)
