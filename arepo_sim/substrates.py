"""Real scans as surfaces to spray on."""

import zipfile
import zlib
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from arepo_core.errors import InputError
from arepo_core.estimation.scan import complete_scan
from arepo_core.storage.user_files import user_path
from arepo_core.workcell import Workcell

SCAN_RELIEF = 0.4  # lowest to highest point of a scan, over the target thickness
UNIT_RELIEF = 3.0  # no surface to spray has a relief of over 3 m or under 3 mm


def load_scan(path: str | Path, cell: Workcell) -> NDArray[np.float32]:
    """A scan as a substrate: stretched over the surface, with its relief scaled to fit.

    A `.npy` file holds heights. A `.npz` file holds depths in its first array, as Open AR-Sandbox
    saves them. Units do not matter. The result has zero mean.
    """
    fitted, scale = _fit(_read(path), cell)
    return ((fitted - fitted.mean()) * scale).astype(np.float32)


def load_true_scan(path: str | Path, cell: Workcell) -> NDArray[np.float32]:
    """A scan of the whole surface as a substrate, with its relief as it is and its gaps filled.

    A `.npy` file holds metres above z = 0, as `arepo heightmap` writes them, on any grid. A `.npz`
    file holds depths in millimetres, as Open AR-Sandbox saves them; their mean becomes z = 0.
    """
    (heights, depths), shape = _read_with_gaps(path), cell.surface.shape
    if heights.shape[0] > heights.shape[1] == 3:
        raise InputError(f"scan {path} looks like a list of points; it must be a grid of heights")
    if not (seen := np.isfinite(heights)).any():
        raise InputError(f"scan {path} shows nothing: none of its values is finite")
    relief = float(np.ptp(np.quantile(heights[seen], [0.01, 0.99])))
    if (0 < relief < UNIT_RELIEF) if depths else relief > UNIT_RELIEF:
        raise InputError(
            f"scan {path} has a relief of {relief:.3g}, so its unit is wrong: a .npy file holds "
            "heights in metres, and a .npz file depths in millimetres"
        )
    if heights.shape[::-1] == shape != heights.shape:
        raise InputError(f"scan {path} is transposed: it must have {shape} rows and columns")
    if depths:
        heights = 1e-3 * (heights - heights[seen].mean())
    total, share = (
        cv2.resize(np.where(seen, values, np.float32(0)), shape[::-1], interpolation=cv2.INTER_AREA)
        for values in (heights, np.float32(1))
    )
    try:
        filled, _ = complete_scan(cell, total / np.where(share > 0.01, share, np.nan))
    except InputError as error:
        raise InputError(f"scan {path}: {error}") from None
    return filled.astype(np.float32)


def describe_scaling(path: str | Path, cell: Workcell) -> str:
    """What `load_scan` does to this scan's relief, as a sentence for the user."""
    heights = _read(path)
    fitted, scale = _fit(heights, cell)
    relief, scaled = float(np.ptp(heights)), 1e3 * scale * float(np.ptp(fitted))
    if not scaled:
        return f"scan {path} is flat at this workcell's resolution"
    unit, in_mm = ("mm", 1.0) if relief > UNIT_RELIEF else ("m", 1e3)  # the file names none
    return (
        f"scan {path} is not sprayed at its true size: it is stretched over the surface, and its "
        f"relief of {relief * in_mm:.4g} mm (if the file is in {unit}) is scaled to "
        f"{scaled:.3g} mm, {SCAN_RELIEF:.0%} of the target thickness"
    )


def _fit(heights: NDArray, cell: Workcell) -> tuple[NDArray, float]:
    """`heights` on the surface's grid, and the metres that each of their units is to become."""
    fitted = cv2.resize(heights, cell.surface.shape[::-1], interpolation=cv2.INTER_AREA)
    return fitted, SCAN_RELIEF * cell.surface.target_thickness / max(float(np.ptp(fitted)), 1e-9)


def _read(path: str | Path) -> NDArray[np.float32]:
    heights, _ = _read_with_gaps(path)
    if gaps := np.count_nonzero(~np.isfinite(heights)):
        raise InputError(f"scan {path} must be without gaps; {gaps} of its values are not finite")
    return heights


def _read_with_gaps(path: str | Path) -> tuple[NDArray[np.float32], bool]:
    """The heights in the file's unit, and whether it held them as depths."""
    file = user_path(path)
    try:
        stored = np.load(file, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            heights = stored.astype(np.float32)
        else:
            with stored:
                heights = -np.asarray(stored[stored.files[0]], np.float32)
    except (OSError, ValueError, EOFError, IndexError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "not a .npy or .npz file of numbers"
        raise InputError(f"cannot read scan {path}: {reason}") from None
    if heights.ndim != 2 or min(heights.shape) < 2:
        raise InputError(f"scan {path} must be a 2-D array; its shape is {heights.shape}")
    return heights, not isinstance(stored, np.ndarray)
