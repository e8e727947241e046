"""`arepo heightmap`: perception on files."""

from json import dumps
from pathlib import Path


def heightmap(
    workcell: Path,
    out: Path,
    left: Path | None = None,
    right: Path | None = None,
    left_info: Path | None = None,
    right_info: Path | None = None,
    depth: Path | None = None,
    info: Path | None = None,
    json: bool = False,
) -> None:
    """Turn a stereo pair or a depth image into a heightmap.

    Args:
        workcell: The workcell file, with camera.position and camera.orientation.
        out: The .npy file to write: float32 metres, NaN where unseen.
        left: The left image, grey or colour, 8 or 16 bits; raw if camera.rectified is false.
        right: The right image.
        left_info: The left camera's camera_info YAML file.
        right_info: The right camera's camera_info YAML file.
        depth: A depth image instead of a pair: 16-bit millimetres, or float metres (.npy, .tiff).
        info: The depth camera's camera_info YAML file.
        json: Print the figures as one JSON object.
    """
    import numpy as np

    from arepo_core.errors import InputError
    from arepo_core.perception.offline import map_files
    from arepo_core.workcell import Workcell

    stereo = {
        "--left": left,
        "--right": right,
        "--left-info": left_info,
        "--right-info": right_info,
    }
    single = {"--depth": depth, "--info": info}
    if any(stereo.values()) == any(single.values()):
        raise InputError(
            "give either --left, --right, --left-info and --right-info, or --depth and --info"
        )
    cell = Workcell.load(workcell)
    if left and right and left_info and right_info:
        heights, notes = map_files(cell, [left, right], [left_info, right_info])
    elif depth and info:
        heights, notes = map_files(cell, [depth], [info])
    else:
        options = stereo if any(stereo.values()) else single
        raise InputError(f"missing {', '.join(name for name in options if not options[name])}")
    try:
        with out.open("wb") as file:
            np.save(file, heights)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None

    seen = 1000 * heights[np.isfinite(heights)]
    rows, columns = heights.shape
    figures = {
        "compute_ms": 1000 * notes.seconds,
        "rows": rows,
        "columns": columns,
        "seen_percent": 100 * seen.size / heights.size,
        "min_height_mm": float(seen.min()) if seen.size else None,
        "max_height_mm": float(seen.max()) if seen.size else None,
        "outside_range_cells": notes.outside,
        "row_shift_px": notes.row_shift.largest if notes.row_shift else 0.0,
    }
    if json:
        print(dumps(figures))
        return
    found = (
        f"{figures['seen_percent']:.1f}% seen, from {seen.min():.1f} to {seen.max():.1f} mm"
        if seen.size
        else "none seen" + ("" if notes.outside else " (check the camera's pose and the light)")
    )
    print(f"{out}: {columns} x {rows} cells, {found}, in {figures['compute_ms']:.1f} ms")
    if notes.outside:
        low, high = cell.height_range
        print(f"{notes.outside} cells lie outside camera.height_range, {low:g} to {high:g} m")
    if notes.row_shift:
        print(f"{notes.row_shift.complaint}; {notes.row_shift.REMEDY}")
