"""Every control method, as settings of the same code."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from arepo_core.errors import InputError
from arepo_core.estimation.filter import FilterSettings
from arepo_core.estimation.flow_prior import FlowPrior
from arepo_core.planning.raster import RasterDesign
from arepo_core.planning.stages import FinishDesign

MAX_AGENTS = 16

Linker = Literal["recognition", "gap", "probability", "equal"]


@dataclass(frozen=True)
class Method:
    """One way to steer: what plans the course, and which agents correct it."""

    name: str
    # What the agents correct, or what steers alone when there are none.
    course: Literal["paced", "blind", "replanned", "sampled", "lowest", "free"] = "paced"
    agents: int = 3
    view: Literal["belief", "frames"] = "belief"
    randomised: bool = False  # one agent meets every training environment
    value_head: bool = True
    scaled_entropy: bool = True  # equation 8, rather than a constant weight
    trp: bool = False  # the encoders also learn to predict returns through sensor faults
    image_learner: bool = False  # the method of this name in arepo_core.pixels, and no VAE agent
    linker: Linker = "recognition"
    estimator: FilterSettings = FilterSettings()  # noqa: RUF009
    raster: RasterDesign = RasterDesign()  # noqa: RUF009
    finish: FinishDesign = FinishDesign()  # noqa: RUF009


AREPO = Method("arepo")
_ALONE = replace(AREPO, agents=1)
_MANY_COATS = RasterDesign(passes_a_coat=1.05, headroom=1.0, rim=False)  # flow changes average out
_NO_FLOW = FilterSettings(2, 1, FlowPrior(1e-6, 1e-3, 1e-6), shape_deviation=0, footprint_error=0.5)

METHODS = {
    method.name: method
    for method in (
        AREPO,
        Method("raster", "blind", agents=0, raster=_MANY_COATS),
        Method("raster-paced", "paced", agents=0),
        Method("vanilla", "lowest", agents=0),
        Method("mpc", "sampled", agents=0),
        Method("planner", "replanned", agents=0),
        replace(_ALONE, name="maxent", value_head=False, scaled_entropy=False),
        replace(_ALONE, name="arpo-nvh", value_head=False),
        replace(_ALONE, name="arpo"),
        replace(_ALONE, name="dr", randomised=True),
        replace(AREPO, name="leep", linker="probability"),
        replace(AREPO, name="arepo-paper", course="free", view="frames", linker="gap"),
        *(replace(_ALONE, name=name, image_learner=True) for name in ("drqv2", "crl-vae", "trp")),
        # Ablations: `arepo` with one part changed.
        replace(AREPO, name="arepo-no-flow-filter", estimator=_NO_FLOW),
        replace(AREPO, name="arepo-no-guide", course="free"),
        replace(AREPO, name="arepo-no-value-head", value_head=False),
        replace(AREPO, name="arepo-fixed-entropy", scaled_entropy=False),
        replace(AREPO, name="arepo-gap-linker", linker="gap"),
        replace(AREPO, name="arepo-5-agents", agents=5),
        replace(AREPO, name="arepo-trp", trp=True),
    )
}


def method_named(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if method in METHODS:
        return METHODS[method]
    count = re.fullmatch("arepo-([1-9][0-9]?)-agents", method)
    if count and int(count[1]) <= MAX_AGENTS:
        return replace(AREPO, name=method, agents=int(count[1]), randomised=count[1] == "1")
    raise InputError(
        f"unknown method {method!r}; choose from {', '.join(METHODS)}, "
        f"or arepo-N-agents for N up to {MAX_AGENTS}"
    )
