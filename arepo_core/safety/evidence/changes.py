"""Parts of the surface that rise or fall for some other cause than our spraying."""

import numpy as np
from numpy.typing import NDArray

from arepo_core.geometry.places import (
    PATCH_CELLS,
    Cells,
    centre,
    distances,
    patches,
    place,
    widened,
)
from arepo_core.safety.evidence.ledger import Ledger
from arepo_core.safety.evidence.poll import Poll

OUR_DOING = 3.0  # times the commanded deposit; the flow's own check comes well before that
PERSISTENCE = 0.7  # s; dust and a swinging hose have moved on by then
WIDESPREAD = 0.5  # share of the cells in view
LEAK_REACH = 4.0  # sigmas from the nozzle
LEAK_CELLS = 4  # fewer could be noise
LEAK_MEMORY = 0.97  # for each frame


class Changes:
    """Finds material that has fallen, objects in the way, and a valve that leaks.

    Maps are [rows, columns] in m. `substrate` is NaN where the first scan showed nothing.
    """

    def __init__(self, ledger: Ledger, substrate: NDArray) -> None:
        self._ledger, self._cell, self.substrate = ledger, ledger.cell, substrate.copy()
        self.lost = np.zeros_like(ledger.height)  # of our material, which has fallen off
        self.notice = ""
        self.forget()

    def forget(self) -> None:
        self.fault = ""
        self._risen_at = np.full_like(self.lost, np.inf, float)  # s
        self._fell = np.zeros(self.lost.shape, bool)
        self._rises = np.zeros_like(self.lost)  # since the valve was last open
        self._risen_to = np.full_like(self.lost, -np.inf)  # before it was ever open
        self._swept = np.zeros_like(self._fell)  # by the nozzle, since then
        self._gone = np.zeros_like(self._fell)  # lower than the first scan
        self._poll = Poll()
        self.brewing = False  # something has risen that is too new to judge
        self.sinking = False  # or has fallen

    def sunken(self, frame: NDArray) -> Cells:
        """Where `frame` lies too low to be compared with what was laid."""
        return frame - self._ledger.height < -self._gate

    def forbids_mend(self, view: NDArray) -> bool:
        """Whether an inspection's `view` shows more of a change than some material falling off."""
        ledger = self._ledger
        risen = view - ledger.height > OUR_DOING * ledger.explained + self._gate
        odd = risen | (view < self.substrate - self._gate)
        widespread = self.sunken(view).sum() > WIDESPREAD * np.isfinite(view).sum()
        return bool(widespread or patches(self._cell, odd).any())

    def look(self, time: float, frame: NDArray) -> None:
        """During a job, after the ledger has looked at `frame`."""
        ledger, seen = self._ledger, ~np.isnan(frame)
        risen, sunken = self._risen(), self.sunken(frame)
        bare = (
            np.isnan(ledger.height)
            & (ledger.laid[-1] < ledger.untouched)
            & np.isnan(self.substrate)
        )
        np.copyto(self.substrate, frame, where=bare & (ledger.streak > ledger.witnesses))
        self._risen_at[seen & ~risen] = np.inf
        self._risen_at[risen] = self._risen_at[risen].clip(max=time)
        self._fell = np.where(seen, sunken & (ledger.streak > ledger.witnesses), self._fell)
        change = frame - ledger.height
        idle = (change - ledger.explained / 2)[
            (ledger.explained < ledger.gate / 2) & ~np.isnan(change)
        ]
        self.brewing = (idle > ledger.gate / 2).sum() > max(len(idle) / 2, PATCH_CELLS)
        self.fault = self.fault or self._poll.hear(time, idle, self._gate, ledger)
        self.sinking = bool(patches(self._cell, sunken).any())
        if not (risen.any() or sunken.any()):
            return
        self._gone |= self._fell & (frame < self.substrate - self._gate)
        self.brewing |= bool(patches(self._cell, risen).any())
        rose = patches(self._cell, time - self._risen_at >= PERSISTENCE) & risen
        fell = self._fell | (self.lost > 0)
        if ledger.hazy:  # dust that was taken for surface falls too, but never cell beside cell
            fell &= widened(~widened(~fell))
        fell = patches(self._cell, fell) & self._fell & seen
        if (rose.any() or fell.any()) and (risen | sunken).sum() > WIDESPREAD * seen.sum():
            self.fault = (
                f"most of the surface has changed by about {_typical(change, rose | fell)}; "
                "the camera or the panel has moved, or the frames are misplaced"
            )
        elif rose.any():
            self.fault = (
                f"the surface has risen by {_typical(change, rose)} around {self._at(rose)}, where "
                "no such thing was sprayed; something is in the way, or the camera has moved, "
                "or its frames are flipped"
            )
        elif (gone := patches(self._cell, self._gone) & seen).any():
            self.fault = (
                f"the surface lies {_typical(frame - self.substrate, gone)} below its first scan "
                f"around {self._at(gone)}; something was in the way then, or has moved since"
            )
        elif fell.any():
            self.lost[fell] += (ledger.laid[1] - change)[fell]
            self.notice = f"material has fallen off around {self._at(self.lost > 0)}"
        # A lone cell that stays low was dust when it was last seen.
        lone = sunken & (ledger.streak > ledger.witnesses + 2) & ~widened(self.lost > 0)
        self._fell &= ~(fell | lone)
        ledger.rebase(fell | lone, frame)

    def note_spraying(self) -> None:
        self._rises[:], self._swept[:] = 0, False

    def leaks(self, frame: NDArray, nozzle: NDArray, shut_at: NDArray | None) -> bool:
        """With the valve shut at `shut_at`: whether the surface rises under `nozzle`. Each is [2].

        Where the valve shut, the hose's last material lands too, so it must rise twice there.
        If the valve was never open, `shut_at` is None, and it must rise twice anywhere.
        """
        sigma, target = self._cell.spray.sigma, self._cell.surface.target_thickness
        near = distances(self._cell, nozzle) < LEAK_REACH * sigma
        self._swept |= near
        self._rises *= LEAK_MEMORY
        anywhere = self._risen() & (frame - self._ledger.height < target)
        risen = anywhere & self._swept
        if risen.sum() < anywhere.sum() / 2:  # then it is not the nozzle's doing
            return False
        if shut_at is None:  # one rise is left to `look`, which calls for a new scan
            risen &= frame > self._risen_to + self._gate
            self._rises += risen
            self._risen_to[risen] = frame[risen]
        elif risen.any():
            self._rises += risen * (1 + (distances(self._cell, shut_at) > LEAK_REACH * sigma))
            self._ledger.rebase(risen, frame)
        return bool(risen.any() and patches(self._cell, self._rises > 1, LEAK_CELLS).any())

    @property
    def _gate(self) -> float:
        surface = self._cell.surface
        return max(self._ledger.gate, min(surface.tolerance, 0.15 * surface.target_thickness))

    def _risen(self) -> Cells:
        ledger = self._ledger
        beyond = ledger.steady - ledger.height > OUR_DOING * ledger.explained + self._gate
        return beyond & (ledger.streak > ledger.witnesses)

    def _at(self, cells: Cells) -> str:
        return place(self._cell, centre(cells))


def _typical(changes: NDArray, cells: Cells) -> str:
    return f"{1e3 * np.median(abs(changes[cells])):.0f} mm"
