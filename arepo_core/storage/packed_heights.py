"""A small heightmap as one word of text, so that it fits in a workcell file."""

import base64
import zlib

import numpy as np
from numpy.typing import NDArray

STEP = 1e-4  # m
UNSEEN = np.iinfo(np.int16).min


def pack(heights: NDArray[np.floating]) -> str:
    """Base64 of zlib of little-endian int16 steps, from [rows, columns] in m; NaN is unseen."""
    steps = np.rint(heights / STEP)
    steps = np.where(np.abs(steps) < -UNSEEN, steps, UNSEEN).astype("<i2")
    return base64.b64encode(zlib.compress(steps.tobytes(), 9)).decode()


def unpack(text: str, shape: tuple[int, int]) -> NDArray[np.float64]:
    """The heights that `pack` was given. Raises ValueError if `text` is damaged."""
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.b64decode(text), 2 * shape[0] * shape[1] + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not inflater.eof:
        raise ValueError("the heights do not end where they should")
    steps = np.frombuffer(data, "<i2").reshape(shape)
    return np.where(steps == UNSEEN, np.nan, steps * STEP)
