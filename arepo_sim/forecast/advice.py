"""The flow and the speed that suit a workcell."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arepo_core.planning.raster import thinnest_coat, top_speed
from arepo_core.planning.stages import band_over, finest_coat
from arepo_core.workcell import MAX_TURNDOWN, Workcell

PASSES = 5.0  # at top speed to the goal, so that there are coats to correct each other
FINEST = 0.25  # of the narrowest span of heights that pass: what one last pass may lay


@dataclass(frozen=True)
class Advice:
    """Limits that suit the arm, the footprint and the tolerance."""

    flow_m3_s: float  # the highest flow that still gives PASSES
    min_flow_m3_s: float  # the pump should go as low as this
    max_speed_m_s: float  # a faster arm could not be steered any faster along lanes
    needed_speed_m_s: float  # at which the pump's present lowest flow would be low enough

    def sentences(self, cell: Workcell) -> list[str]:
        spray, speed = cell.spray, top_speed(cell)
        lowest = spray.flow * spray.lowest_share
        flow = f"Lay the bulk at up to {_flow(self.flow_m3_s)}"
        if spray.flow < 0.8 * self.flow_m3_s:
            flow += "; a higher spray.flow would save time"
        elif spray.flow > 1.25 * self.flow_m3_s:
            flow += "; spray.flow is more than this arm can spread"
        finish = f"Finish at {_flow(self.min_flow_m3_s)} or less"
        if lowest <= 1.25 * self.min_flow_m3_s:
            finish += ", which about suits this pump"
        else:
            finish += f"; the pump's lowest flow would need {self.needed_speed_m_s:.2g} m/s"
        arm = f"Lanes are planned for up to {speed:.2g} m/s"
        if speed < 0.95 * self.max_speed_m_s:
            arm += f"; raise nozzle.max_speed to {self.max_speed_m_s:.2g} m/s if the arm allows"
        else:
            arm += "; more speed helps only with more acceleration or a shorter control.period"
        return [f"{sentence}." for sentence in (flow, finish, arm)]


def advise(cell: Workcell, substrate: NDArray) -> Advice:
    """For `substrate` [rows, columns] in m."""
    need = (band_over(cell, substrate).aim - substrate).clip(min=0)[cell.surface.mask].mean()
    flow_a_metre = cell.spray.flow / thinnest_coat(cell)
    finest = FINEST * narrowest_span(cell, substrate)
    flow = flow_a_metre * max(float(need) / PASSES, finest)
    return Advice(
        flow_m3_s=flow,
        min_flow_m3_s=max(flow_a_metre * finest, flow / MAX_TURNDOWN),
        max_speed_m_s=top_speed(cell.unchecked(nozzle={"max_speed": np.inf})),
        needed_speed_m_s=top_speed(cell) * finest_coat(cell) / finest,
    )


def narrowest_span(cell: Workcell, substrate: NDArray) -> float:
    """From the lowest height that passes to the highest, in m."""
    band = band_over(cell, substrate)
    return float((band.highest - band.lowest)[cell.surface.mask].min())


def _flow(flow: float) -> str:
    return f"{flow:.2g} m^3/s ({3600 * flow:.2g} m^3/h)"
