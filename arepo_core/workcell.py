"""The workcell file: one validated description of a set-up, for training and for the robot."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from arepo_core.errors import InputError, describe
from arepo_core.storage.packed_heights import unpack
from arepo_core.storage.typed_text import as_meant
from arepo_core.storage.user_files import plain_yaml, read_yaml

MAX_CELLS = 250_000  # bounds a job's memory, and its time per period
MIN_CELLS_PER_SIDE = 4
MIN_BASELINE, MAX_BASELINE = 0.005, 3.0  # m; outside these, it was given in other units


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def canonical(word: object) -> object:
    """A key or a choice as it is documented, from `Max-Speed`, `STEREO` and the like."""
    return re.sub(r"[ -]+", "_", word.strip().lower()) if isinstance(word, str) else word


AnyCase = BeforeValidator(canonical)
Number = Annotated[float, BeforeValidator(_not_boolean)]
Positive = Annotated[Number, Field(gt=0)]


class Section(BaseModel):
    """A part of the file. It refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        keys = [canonical(str(key)) for key in given]
        if twice := [key for key, count in Counter(keys).items() if count > 1]:
            raise ValueError(f"duplicate key {twice[0]}")
        return dict(zip(keys, given.values(), strict=True))


class Opening(Section):
    """A rectangle that needs no material, such as a window. (x, y) is its lowest corner, in m."""

    x: Number
    y: Number
    width: Positive
    height: Positive


class Surface(Section):
    """The work surface and what to lay on it. Lengths in m."""

    width: Annotated[Positive, Field(le=100)]
    height: Annotated[Positive, Field(le=100)]
    resolution: Annotated[Number, Field(ge=1e-4)]
    target_thickness: Annotated[Positive, Field(le=1)]
    tolerance: Positive
    min_thickness: Annotated[Positive, Field(le=1)] | None = None  # over the substrate
    mode: Annotated[Literal["level", "layer"], AnyCase] = "level"
    openings: Annotated[tuple[Opening, ...], Field(max_length=256)] = ()

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns of a heightmap."""
        return round(self.height / self.resolution), round(self.width / self.resolution)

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
        mask = np.ones(self.shape, bool)
        x, y = self.x, self.y
        for hole in self.openings:
            rows = (y > hole.y) & (y < hole.y + hole.height)
            mask[np.ix_(rows, (x > hole.x) & (x < hole.x + hole.width))] = False
        return mask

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
        if not self.mask.any():
            raise ValueError("the openings leave nothing to spray")
        return self


class Spray(Section):
    """What leaves the nozzle, and how it lands."""

    sigma: Positive  # m, of the Gaussian footprint
    flow: Positive  # m^3/s leaving the nozzle, with the pump at its highest
    min_flow: Positive | None = None  # m^3/s; without it the pump has one speed
    rebound: Annotated[Number, Field(ge=0, lt=1)] = 0.0  # share that bounces off
    valve_delay: Annotated[Number, Field(ge=0, le=2)] = 0.0  # s from a command to its effect
    valve_interval: Annotated[Number, Field(ge=0, le=20)] = 0.0  # s at least between two switches

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_flow and self.min_flow > self.flow:
            raise ValueError("min_flow must not be more than flow; both are in m^3/s")
        return self

    @property
    def lowest_share(self) -> float:
        """Of `flow`, that the pump can be turned down to."""
        return (self.min_flow or self.flow) / self.flow

    @property
    def placed_flow(self) -> float:
        """m^3/s that sticks."""
        return self.flow * (1 - self.rebound)


class Nozzle(Section):
    """Where the nozzle may go, and how fast."""

    max_speed: Annotated[Positive, Field(le=10)]  # m/s
    max_acceleration: Positive  # m/s^2
    overtravel: Annotated[Number, Field(ge=0)]  # m beyond the edges
    standoff: Positive  # m above z = 0
    max_tilt: Annotated[Positive, Field(le=1)] = 0.15  # rad from the surface's normal
    axis: tuple[Number, Number, Number] = (0.0, 0.0, 1.0)  # of the jet, in the pose's frame

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(self.axis):
            raise ValueError("axis must be the jet's direction, such as [0, 0, 1]")
        return self


class Control(Section):
    period: Annotated[Number, Field(ge=0.02, le=5)] = 0.25  # s between decisions


def _topic_name(name: str) -> str:
    if not all(
        part.isascii() and part.isidentifier() for part in name.removeprefix("/").split("/")
    ):
        raise ValueError("expected a topic name, such as /camera/depth/image_rect_raw")
    return name


TopicName = Annotated[str, Field(max_length=200), AfterValidator(_topic_name)]


class CameraTopics(Section):
    """A driver's own topics. A camera_info is by default the one beside its image."""

    left: TopicName | None = None
    right: TopicName | None = None
    depth: TopicName | None = None
    left_info: TopicName | None = None
    right_info: TopicName | None = None
    depth_info: TopicName | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.left is None) != (self.right is None):
            raise ValueError("give both left and right, or neither")
        names = [name for name in self.model_dump().values() if name]
        if len(set(names)) < len(names):
            raise ValueError("one topic is named twice")
        return self


def _unit(xyzw: tuple[float, ...]) -> tuple[float, ...]:
    if abs(math.hypot(*xyzw) - 1) > 0.02:
        raise ValueError("must be a unit quaternion [x, y, z, w]")
    return xyzw


Quaternion = Annotated[tuple[Number, Number, Number, Number], AfterValidator(_unit)]
CellCount = Annotated[int, Field(gt=0, le=2000)]


class Reference(Section):
    """The ground around the surface as calibration saw it, and the pose that it was seen from."""

    version: Literal[1] = 1
    position: tuple[Number, Number, Number]
    orientation: Quaternion
    pitch: Annotated[Number, Field(ge=1e-4, le=10)]  # m; the cells' edges are its multiples
    first: tuple[int, int]  # x and y of the lowest corner, in pitches
    shape: tuple[CellCount, CellCount]  # rows and columns
    heights: Annotated[str, Field(repr=False)]  # see packed_heights.py

    @property
    def grid(self) -> NDArray[np.float64]:
        """[rows, columns] in m, NaN where nothing was seen."""
        return unpack(self.heights, self.shape)

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            unpack(self.heights, self.shape)
        except ValueError:
            raise ValueError("its heights are damaged; delete it, and calibrate again") from None
        return self


class Camera(Section):
    """The sensor that measures the surface, and where it is."""

    input: Annotated[Literal["stereo", "depth", "heightmap"], AnyCase] = "stereo"
    noise: Positive = 0.001  # m, of one cell in one frame
    height_range: tuple[Number, Number] | None = None  # m; what can be surface
    position: tuple[Number, Number, Number] | None = None  # m; left optical frame
    orientation: Quaternion | None = None  # x, y, z, w
    rectified: bool = True  # false: the images are raw, and K, D and R apply
    # m; replaces Tx
    baseline: Annotated[Number, Field(ge=MIN_BASELINE, le=MAX_BASELINE)] | None = None
    border: Positive | None = None  # m from the surface's edges to where no spray lands
    max_drift: Positive = 0.01  # m; more is reported as a fault of the camera
    topics: CameraTopics = CameraTopics()
    reference: Reference | None = None  # written by calibration

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.position is None) != (self.orientation is None):
            raise ValueError("give both position and orientation, or neither")
        if self.height_range and self.height_range[0] >= self.height_range[1]:
            raise ValueError("height_range must be [lowest, highest]")
        named = {"stereo": self.topics.left, "depth": self.topics.depth}
        if self.input in named and not named[self.input] and any(named.values()):
            raise ValueError(f"input is {self.input}, but topics names no {self.input} camera")
        return self


class Arm(Section):
    """How commands reach the arm."""

    interface: Annotated[Literal["twist", "moveit_servo"], AnyCase] = "twist"
    # Of the twists; by default the frame that the poses come in.
    command_frame: Annotated[str, Field(pattern=r"^[^/\s]\S*$")] | None = None
    servo_node: Annotated[str, Field(pattern=r"^(/[A-Za-z_][A-Za-z0-9_]*)+$")] = "/servo_node"
    use_sim_time: bool = False  # the arm is simulated, and /clock gives the time


class Workcell(Section):
    """One set-up of surface, spray, nozzle, camera and arm, as its file describes it."""

    version: Literal[1] = 1
    surface: Surface
    spray: Spray
    nozzle: Nozzle
    control: Control = Control()
    camera: Camera = Camera()
    arm: Arm = Arm()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read and check a workcell file. Raises InputError with the key that is wrong."""
        keys = read_yaml(path, "workcell", lambda data: plain_yaml(as_meant(data)))
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            raise InputError(f"workcell {path}: {describe(error)}") from None

    def changed(self, **sections: Mapping[str, object]) -> Self:
        """A checked copy with some keys replaced, as in `changed(surface={"width": 2.0})`.

        Raises pydantic's ValidationError, which `errors.describe` puts on one line.
        """
        data = self.model_dump()
        return self.model_validate(data | {k: {**data[k], **v} for k, v in sections.items()})

    def unchecked(self, **sections: Mapping[str, object]) -> Self:
        """As `changed`, without the checks: for measuring ground that is not to be sprayed."""
        parts = {k: getattr(self, k).model_copy(update=v) for k, v in sections.items()}
        return self.model_copy(update=parts)

    @property
    def height_range(self) -> tuple[float, float]:
        """The lowest and highest z that can be surface, in m.

        Rock may stand as far out as the nozzle, and fall back as far.
        """
        reach = max(self.nozzle.standoff, 3 * self.surface.target_thickness)
        return self.camera.height_range or (-reach, reach)

    @property
    def fence(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The lowest and the highest (x, y) that the nozzle may reach, in m."""
        margin = self.nozzle.overtravel
        return (-margin, -margin), (self.surface.width + margin, self.surface.height + margin)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.surface.resolution > 1.5 * self.spray.sigma:
            raise ValueError(
                "surface.resolution is too coarse to see the footprint; "
                f"use {self.spray.sigma:g} m (spray.sigma) or less"
            )
        if self.surface.target_thickness >= self.nozzle.standoff:
            raise ValueError("nozzle.standoff must be more than surface.target_thickness")
        if self.surface.target_thickness >= self.height_range[1]:
            raise ValueError("camera.height_range must reach above surface.target_thickness")
        return self
