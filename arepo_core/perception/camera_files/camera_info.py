"""A CameraInfo's fields, from a message or from the files that ROS and OpenCV programs save."""

import re
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field
from ruamel.yaml import YAML

from arepo_core.errors import InputError
from arepo_core.perception.camera_files.other_tools import (
    from_ost,
    refuse_several_cameras,
    with_ros_names,
)
from arepo_core.storage.typed_text import as_meant
from arepo_core.storage.user_files import parse_yaml, read_head

WANTED = "give a ROS camera_info YAML file for each camera, as `arepo doctor --save` writes"


def _entries(matrix: object) -> object:
    # `rows` and `cols` are ignored: real files mislabel them.
    return matrix.get("data", matrix) if isinstance(matrix, dict) else matrix


Matrix = Annotated[list[float], BeforeValidator(_entries)]


def _matrix(size: int, *names: str) -> list[float]:
    return Field([], validation_alias=AliasChoices(*names), min_length=size, max_length=size)


class RegionOfInterest(BaseModel):
    x_offset: int = 0
    y_offset: int = 0
    width: int = 0
    height: int = 0
    do_rectify: bool = False


class CameraInfo(BaseModel):
    """A calibration's keys that matter, under their names in a file and in the message."""

    image_width: int = Field(validation_alias=AliasChoices("image_width", "width"))
    image_height: int = Field(validation_alias=AliasChoices("image_height", "height"))
    camera_matrix: Matrix = _matrix(9, "camera_matrix", "k", "K")
    projection_matrix: Matrix = _matrix(12, "projection_matrix", "p", "P")
    rectification_matrix: Matrix = _matrix(9, "rectification_matrix", "r", "R")
    distortion_model: str = ""
    distortion_coefficients: Matrix | None = Field(
        None, validation_alias=AliasChoices("distortion_coefficients", "d", "D")
    )
    binning_x: int = 0
    binning_y: int = 0
    roi: RegionOfInterest = RegionOfInterest()

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of the delivered image."""
        width, height = self.roi.width or self.image_width, self.roi.height or self.image_height
        return width // max(self.binning_x, 1), height // max(self.binning_y, 1)

    @property
    def cropped(self) -> bool:
        whole = self.image_width, self.image_height
        return (self.roi.width, self.roi.height) not in ((0, 0), whole)

    def delivered(self, entries: list[float]) -> NDArray[np.float64]:
        """K [3, 3] or P [3, 4] of the image after its region of interest and binning (REP 104)."""
        matrix = np.array(entries).reshape(3, -1)
        matrix[:2, 2] -= self.roi.x_offset, self.roi.y_offset
        matrix[:2] /= [[max(self.binning_x, 1)], [max(self.binning_y, 1)]]
        return matrix


def read_camera_info(path: str | Path) -> dict[str, object]:
    """The first document of a calibration file, or of what `ros2 topic echo` printed."""
    text = as_meant(read_head(path, "calibration"))
    try:
        refuse_several_cameras(text)
        fields = from_ost(text) or parse_yaml(text, "its text", _first_document)
        fields = with_ros_names(fields) if isinstance(fields, dict) else {}
        if not fields.keys() & {"image_width", "width", "camera_matrix", "k", "K"}:
            raise InputError("expected keys such as image_width and camera_matrix")
    except InputError as error:
        raise InputError(f"calibration {path}: {error}; {WANTED}") from None
    return fields


def _first_document(text: str) -> object:
    # OpenCV's header is not YAML. The base loader passes over its `!!opencv-matrix` tags.
    text = re.sub(r"%YAML[: ]1\.\d", "", text, count=1)
    return next(filter(None, YAML(typ="base", pure=True).load_all(text)), None)
