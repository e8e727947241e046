"""Finding texture that repeats along the image's rows, and so matches at more than one height."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from arepo_core.perception.camera import Floats

PERIOD_LIMITS = 24, 96  # px; the longest period looked for is the search's width, within these
ROWS = -4, 0, 4  # px from the window's centre
MAX_LIKENESS = 0.75  # autocorrelation at the period


def repeats(gradient: Floats, centres: Floats, search_width: int) -> NDArray[np.bool_]:
    """[n], whether the image is periodic around the pixels `centres` [n, 2].

    The sweep cannot tell: a fine pattern aliases at half size, and the true match of a ribbed
    hose lies outside the heights that it searches.
    """
    height, width = gradient.shape
    length = min(7 * int(np.clip(search_width, *PERIOD_LIMITS)) // 3, width)
    lags = np.arange(3 * length // 7 + 1, dtype=np.float32)
    u, v = np.nan_to_num(centres).astype(int).T
    u, v = (u - length // 2).clip(0, width - length), np.add.outer(ROWS, v).clip(0, height - 1)
    strips = sliding_window_view(gradient, length, axis=1)[v, u]  # [rows, n, length]
    padded = fft.next_fast_len(length + len(lags) - 1, real=True)
    power = (np.abs(fft.rfft(strips, padded)) ** 2).sum(0)
    likeness = fft.irfft(power, padded).T[: len(lags)] / (length - lags)[:, None]
    beyond_first_dip = np.logical_or.accumulate(likeness < 0)
    return (likeness * beyond_first_dip).max(0) > MAX_LIKENESS * likeness[0]
