"""A job's result in words, the same on the page and in the terminal."""

from collections.abc import Mapping
from typing import Any

WASTE = {
    "meter": "The waste rests on the flow meter",
    "camera": "The waste rests on what the camera saw land, and on the workcell's rebound",
    None: "The waste is not known",
}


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
    truth = result["truth"]
    if truth and {truth["verdict"], result["verdict"]} == {"accepted", "rejected"}:
        said.append(f"The simulated truth would be {truth['verdict']}: {truth['reason']}")
    return said
