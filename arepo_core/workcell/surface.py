"""The workcell file's `surface`: its shape, its grid, and what to lay on it."""

import math
from functools import lru_cache
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from arepo_core.polygon import ON_LINE, covered, flaw
from arepo_core.workcell.section import AnyCase, Number, Positive, Section, canonical

MAX_CELLS = 250_000  # bounds a job's memory, and its time per period
MIN_CELLS_PER_SIDE = 4
MAX_SIDE = 100  # m
MAX_CORNERS = 1000  # of one outline; the search for crossings grows with their square

Points = tuple[tuple[Number, Number], ...]


def _pairs(given: object) -> object:
    """So that a wrong list gets one complaint, and not one for each of its points."""
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, list | tuple) and len(given) > MAX_CORNERS:
        raise ValueError(f"has {len(given)} points; the limit is {MAX_CORNERS}")
    if not isinstance(given, list | tuple) or not all(
        isinstance(point, list | tuple) and len(point) == 2 for point in given
    ):
        raise ValueError("expected a list of points, such as [[0, 0], [2, 0], [1, 1.5]]")
    return given


def _polygon(points: Points) -> Points:
    """`points` without repeats, such as the first point once more at the end."""
    corners = tuple(a for a, b in zip(points, points[1:] + points[:1], strict=True) if a != b)
    if len(corners) < 3:
        raise ValueError("needs at least 3 different points")
    if np.abs(corners).max() > MAX_SIDE:
        raise ValueError(f"reaches beyond {MAX_SIDE} m; its points are in metres")
    if problem := flaw(np.array(corners)):
        raise ValueError(problem)
    return corners


Outline = Annotated[Points, BeforeValidator(_pairs), AfterValidator(_polygon)]


class Opening(Section):
    """A rectangle that needs no material, such as a window. (x, y) is its lowest corner, in m."""

    x: Number
    y: Number
    width: Positive
    height: Positive

    @property
    def outline(self) -> Points:
        right, top = self.x + self.width, self.y + self.height
        return (self.x, self.y), (right, self.y), (right, top), (self.x, top)

    def covers(self, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        """[len(y), len(x)], true at the points of a grid that lie inside."""
        rows = (y > self.y) & (y < self.y + self.height)
        return rows[:, None] & (x > self.x) & (x < self.x + self.width)


class ShapedOpening(Section):
    """A polygon that needs no material, such as an arch."""

    outline: Outline

    def covers(self, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        return covered(np.array(self.outline), x, y, with_edge=False)


def _kind(opening: object) -> str:
    if isinstance(opening, dict):
        return "polygon" if "outline" in map(canonical, opening) else "rectangle"
    return "polygon" if isinstance(opening, ShapedOpening) else "rectangle"


AnyOpening = Annotated[
    Annotated[Opening, Tag("rectangle")] | Annotated[ShapedOpening, Tag("polygon")],
    Discriminator(_kind),
]


class Surface(Section):
    """The work surface and what to lay on it. Lengths in m."""

    width: Annotated[Positive, Field(le=MAX_SIDE)]
    height: Annotated[Positive, Field(le=MAX_SIDE)]
    resolution: Annotated[Number, Field(ge=1e-4)]
    target_thickness: Annotated[Positive, Field(le=1)]
    tolerance: Positive
    min_thickness: Annotated[Positive, Field(le=1)] | None = None  # over the substrate
    relief: Annotated[Number, Field(ge=0, le=0.5)] | None = None  # rms of a simulated substrate
    mode: Annotated[Literal["level", "layer"], AnyCase] = "level"
    outline: Outline | None = None  # bounds the job; by default the whole rectangle
    openings: Annotated[tuple[AnyOpening, ...], Field(max_length=256)] = ()

    @model_validator(mode="before")
    @classmethod
    def _size_from_outline(cls, given: object) -> object:
        """A `width` or `height` that is left out reaches to the far side of the outline."""
        keys = {canonical(key): given[key] for key in given} if isinstance(given, dict) else {}
        if not isinstance(given, dict) or keys.get("outline") is None:
            return given
        try:
            size = np.max(TypeAdapter(Outline).validate_python(keys["outline"]), 0).tolist()
        except ValidationError:
            size = [1.0, 1.0]  # the outline's own complaint follows, and is the only one
        sides = zip(("width", "height"), size, strict=True)
        return {key: side for key, side in sides if key not in keys} | given

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns of a heightmap."""
        return round(self.height / self.resolution), round(self.width / self.resolution)

    @property
    def counts_thickness(self) -> bool:
        """Whether the goal depends on the substrate, and not on a level alone."""
        return self.mode == "layer" or self.min_thickness is not None

    @property
    def pitch(self) -> tuple[float, float]:
        """A cell's size along x and y in m: `resolution`, stretched so that whole cells fit."""
        rows, columns = self.shape
        return self.width / columns, self.height / rows

    @property
    def cell_area(self) -> float:
        return math.prod(self.pitch)

    @property
    def x(self) -> NDArray[np.float32]:
        """[columns], the x of their centres in m."""
        return ((np.arange(self.shape[1]) + 0.5) * self.pitch[0]).astype(np.float32)

    @property
    def y(self) -> NDArray[np.float32]:
        """[rows], the y of their centres in m."""
        return ((np.arange(self.shape[0]) + 0.5) * self.pitch[1]).astype(np.float32)

    @property
    def mask(self) -> NDArray[np.bool_]:
        """[rows, columns], true on the cells to be sprayed."""
        return _mask(self).copy()

    @model_validator(mode="after")
    def _check(self) -> Self:
        rows, columns = self.shape
        if min(rows, columns) < MIN_CELLS_PER_SIDE or rows * columns > MAX_CELLS:
            raise ValueError(
                f"resolution {self.resolution:g} m gives {columns} x {rows} cells; the limits are "
                f"{MIN_CELLS_PER_SIDE} a side and {MAX_CELLS} in all"
            )
        if self.tolerance >= self.target_thickness:
            raise ValueError("tolerance must be less than target_thickness; both are in metres")
        self._check_outlines()
        if not self.mask.any():
            if self.outline and not covered(np.array(self.outline), self.x, self.y, True).any():
                raise ValueError("the outline holds no cell's centre; lower the resolution")
            raise ValueError("the openings leave nothing to spray")
        return self

    def _check_outlines(self) -> None:
        size = np.array([self.width, self.height])
        span = f"the surface, which spans [0, 0] to [{self.width:g}, {self.height:g}] m"
        for point in self.outline or ():
            if (abs(point - size / 2) > size / 2 + ON_LINE).any():
                raise ValueError(f"the outline's point {list(point)} lies outside {span}")
        for number, opening in enumerate(self.openings):
            # Stored files may hold a rectangle that misses the surface, so only a polygon must not.
            corners = np.array(opening.outline)
            misses = (corners.min(0) >= size).any() or (corners.max(0) <= 0).any()
            if misses and isinstance(opening, ShapedOpening):
                raise ValueError(f"openings.{number} lies wholly outside {span}")


@lru_cache(maxsize=16)
def _mask(surface: Surface) -> NDArray[np.bool_]:
    """A cell whose centre lies on an edge is sprayed."""
    mask = np.ones(surface.shape, bool)
    x, y = surface.x, surface.y
    if surface.outline:
        mask = covered(np.array(surface.outline), x, y, with_edge=True)
    for opening in surface.openings:
        mask &= ~opening.covers(x, y)
    return mask
