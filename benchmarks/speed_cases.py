"""What the parts of speed.py share."""

from dataclasses import dataclass

from arepo_core import Workcell
from arepo_core.methods import method_named
from arepo_core.policy.model import Model
from arepo_core.policy.networks import initial_weights
from arepo_core.storage.user_files import shipped

PANEL = Workcell.load(shipped("config/panel.yaml"))
SIZES = {
    "4 x 4 m": PANEL.changed(surface={"width": 4, "height": 4}),
    "16 x 4 m": PANEL.changed(surface={"width": 16, "height": 4}),
    "16 x 4 m in 2.5 cm cells": PANEL.changed(
        surface={"width": 16, "height": 4, "resolution": 0.025}
    ),
}
WALL_CAMERA = {"position": (8, 2, 12)}  # m; it sees all of 16 x 4 m


@dataclass(frozen=True)
class Row:
    """One line of a table in docs/speed.md: our figure, and perhaps a peer's from the same run."""

    what: str
    ours: float
    peer: str = ""
    theirs: float = 0.0

    def __str__(self) -> str:
        beside = f" {self.peer} | {self.theirs:.3g} |" if self.peer else ""
        return f"| {self.what} | {self.ours:.3g} |{beside}"


def untrained(method: str) -> Model:
    """It takes as long as a trained one, and follows the guide."""
    card = Model.load().card.model_copy(update={"method": method})
    return Model(card, initial_weights(method_named(method), seed=0))
