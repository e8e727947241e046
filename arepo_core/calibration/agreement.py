"""Whether a fit agrees with the workcell that it is to be written into."""

import numpy as np
from numpy.typing import ArrayLike

from arepo_core.calibration.footprint import Deposit
from arepo_core.errors import InputError
from arepo_core.perception.camera import CameraPose
from arepo_core.workcell import Spray, Workcell

# Each is the factor by which a fit may differ from the file, either way.
SIZE, DISTANCE = 1.15, 1.8
SIGMA, FLOW = 4.0, 8.0  # wide, as the file holds only a guess
MIN_SPAN = 0.2  # share of the image that the surface must span, where nothing else gives a scale
SCALE = "check the depth's unit (16-bit mm, or floating-point m), the focal length and the baseline"


def check_size(cell: Workcell, size: tuple[float, float]) -> None:
    """`size` is the width and height of the rectangle that the scan shows, in m."""
    given = cell.surface.width, cell.surface.height
    if _alike(size, given, SIZE):
        return
    if _alike(size[::-1], given, SIZE):
        remedy = "exchange surface.width and surface.height, or give --corner and --along"
    elif _alike(size[0] / given[0], size[1] / given[1], SIZE):
        remedy = f"that is {size[0] / given[0]:.2g} times the size, so {SCALE}"
    else:
        remedy = "if it is not the surface, give --corner and --along"
    raise InputError(
        f"the scan shows a rectangle of {size[0]:g} x {size[1]:g} m, but the workcell's surface "
        f"is {given[0]:g} x {given[1]:g} m; {remedy}. If the scan is right, enter its size first"
    )


def check_distance(cell: Workcell, pose: CameraPose, span: float) -> None:
    """For a scan whose scale no edges confirm. The surface fills the share `span` of the image."""
    middle = np.array([cell.surface.width, cell.surface.height, 0]) / 2
    distance = float(np.linalg.norm(pose.position - middle))
    if cell.camera.position:
        expected = float(np.linalg.norm(cell.camera.position - middle))
        if _alike(distance, expected, DISTANCE):
            return
        doubt = f"but camera.position is {expected:.2f} m from it"
    elif span >= MIN_SPAN:
        return
    else:
        doubt = f"where it spans only {span:.0%} of the image"
    position = [round(float(value), 2) for value in pose.position]
    raise InputError(
        f"the scan puts the camera {distance:.2f} m from the surface, {doubt}; {SCALE}. "
        f"If that distance is right, first enter camera.position {position} and "
        "camera.orientation [1, 0, 0, 0]"
    )


def check_spray(cell: Workcell, deposit: Deposit, spray: Spray, metered: bool) -> None:
    """`metered` says that a pumped flow has borne out the deposit's volume."""
    if max(spray.sigma, deposit.peak) > cell.nozzle.standoff:
        raise InputError(
            f"a deposit {deposit.peak:.3g} m high with a sigma of {spray.sigma:.3g} m cannot come "
            f"from a nozzle {cell.nozzle.standoff:g} m away; check nozzle.standoff, and {SCALE}"
        )
    if not _alike(spray.sigma, cell.spray.sigma, SIGMA):
        raise InputError(
            f"the deposit gives a sigma of {spray.sigma:.3g} m, but the workcell says "
            f"{cell.spray.sigma:g}; check that it is one test spray from the working stand-off. "
            "If the fit is right, enter it as spray.sigma first"
        )
    if not (metered or _alike(spray.flow, cell.spray.flow, FLOW)):
        raise InputError(
            f"the deposit gives a flow of {spray.flow:.3g} m^3/s, but the workcell says "
            f"{cell.spray.flow:g}; check that --duration is in seconds. "
            "If the fit is right, enter it as spray.flow first"
        )


def _alike(found: ArrayLike, given: ArrayLike, factor: float) -> bool:
    return bool(np.all(np.maximum(found, given) <= factor * np.minimum(found, given)))
