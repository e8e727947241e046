"""Images and calibrations to and from numpy, with padded rows and in either byte order."""

import array

import numpy as np
from numpy.typing import NDArray
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration
from arepo_core.workcell import Workcell
from arepo_ros.conversions.compressed import decode_depth, decode_grey
from arepo_ros.conversions.messages import FRAME

# Encoding: the type of one channel, and how many there are.
LAYOUTS = {
    "mono8": ("u1", 1),
    "8UC1": ("u1", 1),
    "rgb8": ("u1", 3),
    "bgr8": ("u1", 3),
    "8UC3": ("u1", 3),
    "rgba8": ("u1", 4),
    "bgra8": ("u1", 4),
    "8UC4": ("u1", 4),
    "mono16": ("u2", 1),
    "16UC1": ("u2", 1),
    "32FC1": ("f4", 1),
}
EIGHT_BIT = tuple(encoding for encoding, (kind, _) in LAYOUTS.items() if kind == "u1")


def to_image(pixels: NDArray, encoding: str, header: Header) -> Image:
    """`pixels` is [rows, columns] or [rows, columns, channels]."""
    data = np.asarray(pixels, "<" + LAYOUTS[encoding][0]).tobytes()
    rows, columns = pixels.shape[:2]
    return Image(
        header=header,
        height=rows,
        width=columns,
        encoding=encoding,
        step=len(data) // rows,
        data=array.array("B", data),  # anything else is checked byte by byte
    )


def read_pixels(image: Image, accepted: tuple[str, ...]) -> NDArray:
    """A view of the message's data, [rows, columns, channels]."""
    if image.encoding not in accepted:
        raise InputError(f"its encoding is {image.encoding!r}, not {' or '.join(accepted)}")
    kind, channels = LAYOUTS[image.encoding]
    dtype = np.dtype((">" if image.is_bigendian else "<") + kind)
    pixel = channels * dtype.itemsize
    if image.step < image.width * pixel or not 0 < image.step * image.height <= len(image.data):
        raise InputError(
            f"{len(image.data)} bytes in rows of {image.step} do not hold "
            f"{image.width} x {image.height} pixels of {image.encoding}"
        )
    shape, strides = (image.height, image.width, channels), (image.step, pixel, dtype.itemsize)
    return np.ndarray(shape, dtype, image.data, strides=strides)


def read_grey(image: Image | CompressedImage) -> NDArray[np.uint8]:
    """[rows, columns]. Of a colour image this is green, the sharpest channel of a Bayer sensor."""
    if hasattr(image, "format"):
        return decode_grey(image)
    pixels = read_pixels(image, EIGHT_BIT)
    return np.ascontiguousarray(pixels[..., 0 if pixels.shape[2] == 1 else 1])


def read_depth(image: Image | CompressedImage) -> NDArray[np.float32]:
    """[rows, columns] in m, NaN where there is no reading. Integers are millimetres (REP 118)."""
    if hasattr(image, "format"):
        depth = decode_depth(image)
    else:
        depth = read_pixels(image, ("32FC1", "16UC1", "mono16"))[..., 0].astype(np.float32)
        if image.encoding != "32FC1":
            depth *= 0.001
    depth[~np.isfinite(depth) | (depth <= 0)] = np.nan
    return depth


def read_heightmap(image: Image, cell: Workcell) -> NDArray[np.float32]:
    """[rows, columns] in m, NaN where unseen. What cannot be surface is left for the job."""
    if image.header.frame_id not in (FRAME, ""):
        raise InputError(f"it is in frame {image.header.frame_id!r}, not {FRAME}")
    rows, columns = cell.surface.shape
    if (image.height, image.width) != (rows, columns):
        raise InputError(
            f"it has {image.width} x {image.height} cells, and the workcell {columns} x {rows}"
        )
    heights = read_pixels(image, ("32FC1",))[..., 0].astype(np.float32)
    heights[np.isinf(heights)] = np.nan
    return heights


def to_camera_info(camera: Calibration, header: Header) -> CameraInfo:
    return CameraInfo(
        header=header,
        width=camera.width,
        height=camera.height,
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=camera.intrinsics.flatten(),
        r=np.eye(3).flatten(),
        p=camera.projection.flatten(),
    )
