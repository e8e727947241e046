"""A job's result in words, the same on the page and in the terminal."""

from collections.abc import Mapping
from typing import Any

WASTE = {
    "meter": "The waste rests on the flow meter",
    "camera": "The waste rests on what the camera saw land, and on the workcell's rebound",
    None: "The waste is not known",
}
CONTINUES = "The job went on with a layer that was already there, and the figures are of all of it"
NO_SUBSTRATE = "the recording does not show its substrate"


def litres(volume: float | None) -> str:
    """`volume` is in m^3."""
    return figure(None if volume is None else 1e3 * volume)


def figure(value: float | None, digits: int = 1) -> str:
    return "unknown" if value is None else f"{value:.{digits}f}"


def waste_note(result: Mapping[str, Any]) -> str:
    basis = WASTE[result["waste_evidence"]]
    if result["truth"] and not result["waste_evidence"]:
        basis = "The waste is known only from the simulator"
    return f"{basis}: {result['waste_reason']}"


def cautions(result: Mapping[str, Any]) -> list[str]:
    """What a reader must know beside the verdict."""
    said = [f"Notice: {notice}" for notice in result["notices"]]
    if result["continues_layer"]:
        known = result["by_basis"]["estimate"]["mean_thickness_mm"] is not None
        said.append(CONTINUES if known else f"{CONTINUES}; {NO_SUBSTRATE}")
    truth = result["truth"]
    if truth and {truth["verdict"], result["verdict"]} == {"accepted", "rejected"}:
        said.append(f"The simulated truth would be {truth['verdict']}: {truth['reason']}")
    return said
