"""The CompressedImage messages of image_transport's `compressed` and `compressedDepth`."""

import struct

import cv2
import numpy as np
from numpy.typing import NDArray
from sensor_msgs.msg import CompressedImage

from arepo_core.errors import InputError

DEPTH_HEADER = struct.Struct("<iff")  # a format, then a and b of depth = a / (value - b)


def decode_grey(image: CompressedImage) -> NDArray[np.uint8]:
    """[rows, columns]. JPEG keeps brightness sharper than any one colour."""
    encoding = image.format.partition(";")[0].strip()
    if encoding.startswith(("bayer", "16", "32")) or "compressedDepth" in image.format:
        raise InputError(f"its format is {image.format!r}, not that of a grey or colour image")
    return _decode(image, 0, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION)


def decode_depth(image: CompressedImage) -> NDArray[np.float32]:
    """[rows, columns] in m, 0 where there is no reading."""
    if "rvl" in image.format:
        raise InputError(f"its format is {image.format!r}; set the publisher's format to png")
    has_header = "compressedDepth" in image.format
    values = _decode(image, DEPTH_HEADER.size * has_header, cv2.IMREAD_UNCHANGED)
    if values.ndim != 2 or values.dtype not in (np.uint16, np.float32):
        raise InputError(
            f"its format is {image.format!r}, which has lost the depth; use compressedDepth"
        )
    if not (has_header and image.format.startswith("32FC1")):
        return values.astype(np.float32) * np.float32(0.001 if values.dtype == np.uint16 else 1)
    _, scale, offset = DEPTH_HEADER.unpack_from(image.data)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(values, scale / (values.astype(np.float32) - offset), np.float32(0))


def _decode(image: CompressedImage, start: int, flags: int) -> NDArray:
    data = np.frombuffer(image.data, np.uint8)[start:]
    try:
        pixels = cv2.imdecode(data, flags)
    except cv2.error:  # empty, or too large
        pixels = None
    if pixels is None:
        raise InputError(f"its {len(image.data)} bytes do not decode as {image.format!r}")
    return pixels
