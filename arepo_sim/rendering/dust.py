"""Dust as a camera meets it: a veil that blinds, and puffs that read as surface."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from arepo_core.perception.camera import CameraView, Floats
from arepo_core.workcell import Workcell
from arepo_sim.rendering.texture import grain

PUFFS = 3  # in each frame
PUFF_RADII = 0.5, 0.9  # in spray sigmas
LOWEST_PUFF = 0.03  # m above the surface
SPRITE = 64  # texels a side
VEIL_TEXELS = 8  # per cell side; the veil's edge is one of them wide


@dataclass(frozen=True)
class Dust:
    """The dust of one frame."""

    hidden: NDArray[np.bool_]  # [rows, columns], the cells that it blinds
    plume_xy: ArrayLike  # [2], m

    def veil(self) -> Floats:
        """Opacity over the surface, on a finer grid than the cells'."""
        hidden = np.asarray(self.hidden, np.float32)
        texels = int(np.clip(2048 // max(hidden.shape), 1, VEIL_TEXELS))
        return hidden.repeat(texels, 0).repeat(texels, 1)


@dataclass(frozen=True)
class Puff:
    """A level sheet of dust, dense and textured enough for two cameras to agree on."""

    centre: Floats  # [3], m
    radius: float  # m
    sprite: Floats  # [SPRITE, SPRITE, 2], brightness and opacity

    def seen_from(self, view: CameraView) -> tuple[tuple[slice, slice], Floats, Floats] | None:
        """The part of the image that it covers, and its brightness and opacity there."""
        corners = self.centre + self.radius * np.array(
            [[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]
        )
        pixels, _ = view.project(corners)
        if np.isnan(pixels).any():
            return None
        start = np.clip(pixels.min(0), 0, view.size).astype(int)
        stop = np.clip(pixels.max(0) + 1, 0, view.size).astype(int)
        if (start >= stop).any():
            return None
        texels = (SPRITE - 1) * np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
        warp = cv2.getPerspectiveTransform(texels, (pixels - start).astype(np.float32))
        layers = np.asarray(
            cv2.warpPerspective(self.sprite, warp, (stop - start).tolist()), np.float32
        )
        return (slice(start[1], stop[1]), slice(start[0], stop[0])), layers[..., 0], layers[..., 1]


def draw_puffs(cell: Workcell, surface: Floats, dust: Dust, rng: np.random.Generator) -> list[Puff]:
    """Puffs around the plume, lowest first, from just above the surface to half the stand-off."""
    ticks = np.linspace(-1, 1, SPRITE, dtype=np.float32)
    distance = np.hypot(ticks, ticks[:, None])
    size = np.array([cell.surface.width, cell.surface.height])
    puffs = []
    for _ in range(PUFFS):
        xy = np.asarray(dust.plume_xy) + rng.normal(0, 2 * cell.spray.sigma, 2)
        column, row = (np.clip(xy / size, 0, 0.999) * surface.shape[::-1]).astype(int)
        lift = LOWEST_PUFF * max(cell.nozzle.standoff / 2 / LOWEST_PUFF, 1) ** rng.random()
        billows = grain(rng, SPRITE, (1.0, 3.0))
        opacity = np.clip(5 * (1 - distance) * (1 + 0.2 * billows), 0, 1)
        sprite = np.stack([170 + 16 * billows, opacity], -1)
        radius = cell.spray.sigma * rng.uniform(*PUFF_RADII)
        puffs.append(Puff(np.append(xy, surface[row, column] + lift), radius, sprite))
    return sorted(puffs, key=lambda puff: puff.centre[2])
