"""The calibration files of other tools: read where one describes one camera, and else named."""

import re
from typing import Any

import numpy as np

from arepo_core.errors import InputError

# Each of these lists several cameras or image sizes, and no rectified pair.
SEVERAL_CAMERAS = {
    r"^\[(LEFT|RIGHT)_CAM_": "a ZED factory calibration",
    r"\bppx\"": "a RealSense calibration",
    r"\"cameraData\"": "an OAK factory calibration",
    r"^cam[1-9]:": "a Kalibr chain of several cameras",
    r"(?s)^camera matrix.*^camera matrix": "the ost.txt of two cameras",
}
OST_KEYS = {
    "camera matrix": "k",
    "distortion": "d",
    "rectification": "r",
    "projection": "p",
}
KALIBR_MODELS = {"radtan": "plumb_bob", "none": "plumb_bob", "equi": "equidistant"}


def refuse_several_cameras(text: str) -> None:
    for pattern, name in SEVERAL_CAMERAS.items():
        if re.search(pattern, text, re.MULTILINE):
            raise InputError(f"it is {name}, which does not say what images are delivered")


def from_ost(text: str) -> dict[str, object] | None:
    """The fields in an ost.txt of ROS's camera_calibration; None if `text` is something else."""
    parts = re.split(r"(?m)^ *([a-z][a-z ]*?) *$", re.sub(r"(?m)^ *[#\[].*", "", text))
    blocks = {name: body.split() for name, body in zip(parts[1::2], parts[2::2], strict=True)}
    if "camera matrix" not in blocks:
        return None
    size = {name: " ".join(blocks[name]) for name in ("width", "height") if name in blocks}
    return size | {key: blocks[name] for name, key in OST_KEYS.items() if name in blocks}


def with_ros_names(fields: dict[str, Any]) -> dict[str, object]:
    """A CameraInfo's fields from those of Kalibr or Open3D. Any others are left as they are."""
    try:
        if "cam0" in fields:
            return _from_kalibr(fields["cam0"])
        if "intrinsic_matrix" in fields:  # Open3D lists it by columns
            by_rows = np.reshape(fields["intrinsic_matrix"], (3, 3)).T.ravel().tolist()
            return fields | {"k": by_rows, "d": []}
    except (KeyError, TypeError, ValueError):
        tool = "Kalibr" if "cam0" in fields else "Open3D"
        raise InputError(f"it is from {tool}, but holds no complete pinhole camera") from None
    return fields


def _from_kalibr(camera: dict[str, Any]) -> dict[str, object]:
    (fx, fy, cx, cy), (width, height) = camera["intrinsics"], camera["resolution"]
    model = camera["distortion_model"]
    return {
        "width": width,
        "height": height,
        "k": [fx, 0, cx, 0, fy, cy, 0, 0, 1],
        "d": camera["distortion_coeffs"],
        "distortion_model": KALIBR_MODELS.get(model, model),
    }
