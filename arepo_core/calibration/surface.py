"""Finding the work surface in a scan, and with it the camera's pose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
import open3d as o3d
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from arepo_core.calibration.agreement import SCALE, check_distance, check_size
from arepo_core.calibration.border_scan import scan_border
from arepo_core.calibration.point_cloud import point_cloud
from arepo_core.calibration.workcell_file import with_settings
from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration, CameraPose, Floats
from arepo_core.perception.sensors import make_mapper
from arepo_core.workcell import Reference, Surface, Workcell

Pixel = tuple[float, float]

THICKNESS = 0.01  # share of its distance within which a point lies on the plane
MIDDLE = 0.15  # share of the image, either side of its centre, in which the plane is sought
MIN_MIDDLE = 0.25  # share of that part's pixels that must lie on the plane
MIN_FILL = 0.88  # share of its bounding rectangle that an outline must fill to be a rectangle
SAME_SIZE = 0.05  # a measured side within this share of the workcell's is taken to be the same
MIN_SEEN = 0.3  # share of the cells
MAX_RELIEF = 2.0  # tolerances, rms; rougher ground does not fix a plane
MAX_ELSEWHERE = 0.25  # share of the surface's pixels that may be far off its plane
MIN_FACING = 0.2  # cosine between the plane's normal and the line of sight; less is edge-on
MIN_ALONG = 20  # px from the corner; a nearer pixel gives the x axis only to degrees
MAX_RANSAC_POINTS = 4000  # enough for a first plane, which all points then refine


@dataclass(frozen=True)
class SurfaceFit:
    """Where a scan shows the work surface, and so where the camera is."""

    pose: CameraPose
    size: tuple[float, float]  # m, width and height
    placed_by: Literal["edges", "corner", "centre"]
    seen: float  # share of the cells
    relief: float  # m, rms off the plane
    reference: Reference | None = None  # the ground around the surface

    @property
    def settings(self) -> dict[str, dict[str, object]]:
        """The workcell's keys, rounded well within their errors."""
        orientation = Rotation.from_matrix(self.pose.rotation).as_quat(canonical=True)
        return {
            "surface": {"width": self.size[0], "height": self.size[1]},
            "camera": {
                "position": (self.pose.position.round(5) + 0.0).tolist(),
                "orientation": (orientation.round(6) + 0.0).tolist(),
                "reference": self.reference and self.reference.model_dump(mode="json"),
            },
        }


def locate_surface(
    cell: Workcell,
    cameras: Sequence[Calibration],
    images: Sequence[np.ndarray],
    corner: Pixel | None = None,
    along: Pixel | None = None,
    must_agree: bool = False,
) -> SurfaceFit:
    """The plane in the middle of a depth image (in m) or of a grey pair, and a frame on it.

    Args:
        corner: The pixel (u, v) that shows the origin. Without it, a rectangle whose edges are
            all in view is the surface, and failing that the surface is centred in the image.
        along: A pixel on the x axis. Without it, x follows the rectangle's side that is nearest
            to the image's rows, or else the rows.
        must_agree: Refuse a size, or a camera's distance, that contradicts those in `cell`.
    """
    if along and not corner:
        raise InputError("a pixel along the x axis needs the corner's pixel too")
    cloud = point_cloud(cameras, images, cell.camera.baseline)
    centre, normal, on_plane = find_plane(cloud)
    axes = _axes(normal, np.array([1.0, 0, 0]))
    size = np.array([cell.surface.width, cell.surface.height])
    outline = _rectangle(cloud, on_plane, centre, axes)
    if outline:
        axes = outline[1]
    placed_by: Literal["edges", "corner", "centre"]
    if corner:
        origin, placed_by = _point_at(corner, cameras[0], centre, normal), "corner"
        if along:
            direction = _point_at(along, cameras[0], centre, normal) - origin
            if np.hypot(along[0] - corner[0], along[1] - corner[1]) < MIN_ALONG:
                raise InputError(
                    f"the pixel along the x axis must be {MIN_ALONG} px or more from the corner"
                )
            axes = _axes(normal, direction)
    elif outline:
        middle, _, measured = outline
        size = np.where(np.abs(measured / size - 1) < SAME_SIZE, size, measured.round(3))
        origin, placed_by = middle - size / 2 @ axes[:2], "edges"
    else:
        pixel = (cameras[0].width - 1) / 2, (cameras[0].height - 1) / 2
        middle = _point_at(pixel, cameras[0], centre, normal)
        origin, placed_by = middle - size / 2 @ axes[:2], "centre"

    pose, sides = CameraPose(-axes @ origin, axes), (float(size[0]), float(size[1]))
    if must_agree and placed_by == "edges":
        check_size(cell, sides)
    cell = with_settings(cell, {"surface": {"width": sides[0], "height": sides[1]}})
    heights = _heights_of_pixels(cloud, pose, cell.surface)
    if must_agree and placed_by != "edges":
        over = np.isfinite(heights)
        check_distance(cell, pose, max(over.any(0).mean(), over.any(1).mean()))
    pose, seen, relief = _level(cell, cameras, images, pose)
    _check_flat(cell, relief, heights[np.isfinite(heights)], _reach(cell, pose))
    found = SurfaceFit(pose, sides, placed_by, seen, relief)
    return replace(
        found, reference=scan_border(with_settings(cell, found.settings), cameras, images)
    )


def find_plane(cloud: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """A point [3] on the plane in the middle of `cloud`, its normal [3], and its pixels."""
    rows, columns = (
        slice(int(side * (0.5 - MIDDLE)), int(side * (0.5 + MIDDLE))) for side in cloud.shape[:2]
    )
    middle = cloud[rows, columns].reshape(-1, 3)
    points = middle[np.isfinite(middle).all(1)].astype(float)
    if len(points) < MIN_MIDDLE * len(middle):
        raise InputError(
            "no plane found: the middle of the scan shows nothing; check the light, the dust, "
            "and that left and right are not swapped"
        )
    limit = THICKNESS * float(np.median(points[:, 2]))
    sample = points[:: len(points) // MAX_RANSAC_POINTS + 1]
    o3d.utility.random.seed(0)
    _, inliers = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(sample)).segment_plane(
        limit / 2, 3, 300
    )
    if len(inliers) / len(sample) * len(points) < MIN_MIDDLE * len(middle):
        raise InputError("no plane found in the middle of the scan; aim the camera at the surface")
    points = sample[inliers]
    for _ in range(3):  # each fit reaches farther from the middle
        centre = points.mean(0)
        normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
        near = np.abs((cloud - centre) @ normal) < limit
        # Opening cuts the threads by which other things cross the plane.
        solid = cv2.morphologyEx(near.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
        solid = cv2.morphologyEx(solid, cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
        labels = np.asarray(cv2.connectedComponents(solid)[1], int)
        votes = np.bincount(labels[rows, columns].ravel(), minlength=2)[1:]
        on_plane = near & (labels == 1 + votes.argmax())
        if on_plane.sum() < 100:
            raise InputError("no plane found: the scan's points are too scattered")
        points = cloud[on_plane][::7].astype(float)
    if abs(centre @ normal) < MIN_FACING * np.linalg.norm(centre):
        raise InputError("no plane found but one seen edge-on; aim the camera at the surface")
    return centre, -np.sign(centre @ normal) * normal, on_plane


def _axes(normal: Floats, direction: Floats) -> Floats:
    """[3, 3], rows x, y and z, with x as near to `direction` as the plane allows."""
    x = direction - (direction @ normal) * normal
    x /= np.linalg.norm(x)
    return np.array([x, np.cross(normal, x), normal])


def _rectangle(
    cloud: Floats, on_plane: NDArray[np.bool_], centre: Floats, axes: Floats
) -> tuple[Floats, Floats, Floats] | None:
    """The middle [3], axes and size [2] of the plane, if it is a rectangle and wholly in view."""
    left, top, width, height = cv2.boundingRect(on_plane.astype(np.uint8))
    if min(left, top, on_plane.shape[1] - left - width, on_plane.shape[0] - top - height) < 4:
        return None
    # Along its ray a point is noisy, so each is put where its ray meets the plane.
    points = cloud[on_plane]
    flat = (points * ((centre @ axes[2]) / (points @ axes[2]))[:, None] - centre) @ axes[:2].T
    flat = flat.astype(np.float32)
    _, sides, degrees = cv2.minAreaRect(flat)
    if cv2.contourArea(cv2.convexHull(flat)) < MIN_FILL * sides[0] * sides[1]:
        return None
    # A camera's own blind margin also ends a plane, but with nothing seen beyond it on any side.
    around = cv2.dilate(on_plane.astype(np.uint8), np.ones((31, 31), np.uint8)) > on_plane
    if np.isfinite(cloud[around, 2]).mean() < 0.1 and width > 0.8 * on_plane.shape[1]:
        return None
    angle = np.radians((degrees + 45) % 90 - 45)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    rim = on_plane & ~ndimage.binary_erosion(ndimage.binary_fill_holes(on_plane))
    turn, low, high = _fit_edges(flat[rim[on_plane]], turn)
    axes = np.vstack([turn @ axes[:2], axes[2]])
    return centre + (low + high) / 2 @ axes[:2], axes, high - low


def _fit_edges(rim: Floats, turn: Floats) -> tuple[Floats, Floats, Floats]:
    """A better `turn` [2, 2] for the outline `rim` [n, 2], and its edges [2] low and high.

    A bounding rectangle rests on the few points that stick out, and stereo's edges are ragged.
    """
    for _ in range(2):
        points = rim @ turn.T
        bounds = np.array([points.min(0), points.max(0)])
        nearest = np.abs(points[:, None] - bounds).reshape(-1, 4).argmin(1)
        slopes = []
        for edge in np.unique(nearest):
            axis, own = edge % 2, points[nearest == edge]
            bounds[edge // 2, axis] = np.median(own[:, axis])
            halves = np.array_split(own[own[:, 1 - axis].argsort()], 2)
            if len(own) > 20:
                step = np.median(halves[1], 0) - np.median(halves[0], 0)
                slopes.append(step[1] / step[0] if axis else -step[0] / step[1])
        angle = np.median(slopes or [0.0])
        fitted, turn = turn, Rotation.from_euler("z", -angle).as_matrix()[:2, :2] @ turn
    return fitted, bounds[0], bounds[1]


def _point_at(pixel: Pixel, camera: Calibration, centre: Floats, normal: Floats) -> Floats:
    u, v = pixel
    if not (0 <= u <= camera.width - 1 and 0 <= v <= camera.height - 1):
        raise InputError(
            f"pixel ({u:g}, {v:g}) is outside the {camera.width} x {camera.height} image"
        )
    ray = camera.pixel_rays()[round(v), round(u)]
    if not ray @ normal < -0.05:
        raise InputError(f"pixel ({u:g}, {v:g}) does not show the surface's plane")
    return ray * (centre @ normal) / (ray @ normal)


def _level(
    cell: Workcell, cameras: Sequence[Calibration], images: Sequence[np.ndarray], pose: CameraPose
) -> tuple[CameraPose, float, float]:
    """The pose at which the job's mapper finds the surface level, the share seen and the rms."""
    reach = _reach(cell, pose)
    bare = cell.unchecked(camera={"height_range": (-reach, reach)})
    heights = make_mapper(bare, cameras, pose)(*images)
    seen = np.isfinite(heights) & cell.surface.mask
    share = float(seen.sum() / cell.surface.mask.sum())
    if share < MIN_SEEN:
        raise InputError(
            f"only {share:.0%} of a {cell.surface.width:g} x {cell.surface.height:g} m surface is "
            f"seen there; check the corner, the x axis and the workcell's size, and {SCALE}"
        )
    x, y = np.meshgrid(cell.surface.x, cell.surface.y)
    design, z = np.column_stack([np.ones(seen.sum()), x[seen], y[seen]]), heights[seen]
    keep = np.ones(len(z), bool)
    for _ in range(3):
        plane = np.linalg.lstsq(design[keep], z[keep])[0]
        residual = np.abs(z - design @ plane)
        keep = residual <= 6 * np.median(residual)
    normal = np.array([-plane[1], -plane[2], 1])
    axes = _axes(normal / np.linalg.norm(normal), np.array([1.0, 0, 0]))
    levelled = CameraPose(axes @ (pose.position - [0, 0, plane[0]]), axes @ pose.rotation)
    return levelled, share, float(np.sqrt(np.mean(residual[keep] ** 2)))


def _reach(cell: Workcell, pose: CameraPose) -> float:
    """How far from the plane the bare surface is looked for, in m."""
    return max(5 * THICKNESS * float(pose.position[2]), cell.surface.target_thickness)


def _heights_of_pixels(cloud: Floats, pose: CameraPose, surface: Surface) -> Floats:
    """[height, width] in m over the plane; NaN where a pixel does not look at the surface."""
    rays = cloud @ pose.rotation.T
    drop = np.where(rays[..., 2] < 0, -rays[..., 2], np.nan)
    xy = pose.position[:2] + rays[..., :2] * (pose.position[2] / drop)[..., None]
    # A ring of cells that are not to be sprayed stands for all that lies outside.
    column, row = np.moveaxis(np.nan_to_num(xy / surface.pitch + 1).clip(0, 1e6).astype(int), -1, 0)
    mask = np.pad(surface.mask, 1)
    over = mask[row.clip(max=len(mask) - 1), column.clip(max=mask.shape[1] - 1)]
    return np.where(over, pose.position[2] - drop, np.nan)


def _check_flat(cell: Workcell, relief: float, heights: Floats, reach: float) -> None:
    """`relief` is the rms of what lies within `reach` of the plane; `heights` [n] holds all."""
    limit = max(MAX_RELIEF * cell.surface.tolerance, 3 * cell.camera.noise)
    if (elsewhere := np.mean(np.abs(heights) > reach)) > MAX_ELSEWHERE:
        found = f"{elsewhere:.0%} of the surface is over {1000 * reach:.0f} mm off its plane"
    elif relief > limit:
        found = (
            f"the surface is {1000 * relief:.1f} mm rms off its plane, "
            f"and the limit is {1000 * limit:.1f} mm"
        )
    else:
        return
    raise InputError(
        f"{found}, so the scan does not fix the camera's pose; clear the surface and level it, "
        "or scan a flat board in its place, or enter camera.position and orientation as measured"
    )
