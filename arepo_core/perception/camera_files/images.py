"""Reading camera images from files."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.storage.user_files import user_path

MAX_NEAREST = 100.0  # m; a depth image with next to nothing closer is taken for millimetres


def read_scan(files: Sequence[Path], cameras: int, what: str = "the scan") -> list[np.ndarray]:
    """One image for each camera: a depth image in m, or a grey pair."""
    if cameras not in (1, 2) or len(files) != cameras:
        raise InputError(
            f"{what} has {len(files)} file(s) for {cameras} calibration(s); give a depth "
            "image with one calibration, or a left and a right image with two"
        )
    if cameras == 2:
        return [read_grey(files[0], "left image"), read_grey(files[1], "right image")]
    depth = read_depth(files[0])
    valid = depth[np.isfinite(depth) & (depth > 0)]
    if valid.size and np.quantile(valid, 0.01) > MAX_NEAREST:
        raise InputError(f"depth image {files[0]} is in millimetres; floating point must be metres")
    return [depth]


def read_grey(path: Path, what: str) -> NDArray[np.uint8]:
    """[height, width] from a grey or colour file of any bit depth."""
    image = _read(path, what)
    if image.ndim == 3 and image.shape[2] in (3, 4):
        grey = cv2.cvtColor(image[..., :3].astype(np.float32), cv2.COLOR_BGR2GRAY)
        image = np.rint(grey).astype(np.uint8) if image.dtype == np.uint8 else grey
    if image.dtype != np.uint8:
        # A 16-bit file seldom uses all its bits, and matching does not mind the gain.
        image = np.nan_to_num(image.astype(np.float32), posinf=0).clip(0)
        image = np.rint(image * (255 / (image.max() or 1)))
    return image.astype(np.uint8)


def read_depth(path: Path) -> NDArray[np.float32]:
    """[height, width] in m, from 16-bit millimetres or floating-point metres."""
    image = _read(path, "depth image")
    if image.ndim != 2 or not (image.dtype.kind == "f" or image.dtype.name == "uint16"):
        raise InputError(
            f"depth image {path} is {image.dtype.name} of shape {image.shape}; it must be "
            "one channel of 16-bit millimetres or of floating-point metres"
        )
    return image.astype(np.float32) / np.float32(1 if image.dtype.kind == "f" else 1000)


def read_heightmap(path: Path) -> NDArray[np.float32]:
    """[rows, columns] in m, as `arepo heightmap` saves it."""
    heights = _read(path, "heightmap")
    if heights.ndim != 2 or heights.dtype.kind != "f":
        raise InputError(f"heightmap {path} must be a 2-D array of floating-point metres")
    return heights.astype(np.float32)


def _read(path: Path, what: str) -> np.ndarray:
    try:
        data = user_path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {what} {path}: {error.strerror}") from None
    image: np.ndarray | None
    try:
        if path.suffix.lower() == ".npy":
            image = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        else:
            with _quiet_decoders():
                image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except (ValueError, MemoryError, cv2.error):
        image = None
    if image is None or image.ndim not in (2, 3) or image.dtype.kind not in "uif" or not image.size:
        raise InputError(f"{what} {path} is damaged, or not an image (PNG, TIFF, JPEG or .npy)")
    return image[..., 0] if image.shape[2:] == (1,) else image


@contextmanager
def _quiet_decoders() -> Iterator[None]:
    """libpng and libtiff complain on the process's stderr, which OpenCV cannot turn off."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
