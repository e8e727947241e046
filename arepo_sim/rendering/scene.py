"""The solid things in view, as Open3D ray casting scenes."""

import cv2
import numpy as np
import open3d as o3d

from arepo_core.perception.camera import Floats
from arepo_core.workcell import Workcell

BOOM_RADIUS, NOZZLE_RADIUS, NOZZLE_LENGTH = 0.02, 0.03, 0.15  # per metre of stand-off


class Solid:
    """A triangle mesh to cast rays at."""

    def __init__(self, vertices: Floats, triangles: np.ndarray) -> None:
        self.scene = o3d.t.geometry.RaycastingScene(nthreads=1)
        self.scene.add_triangles(
            o3d.core.Tensor.from_numpy(vertices.astype(np.float32)),
            o3d.core.Tensor.from_numpy(triangles.astype(np.uint32)),
        )

    def cast(self, origin: Floats, directions: Floats) -> tuple[Floats, Floats]:
        """Distances in units of `directions` [..., 3], Inf on a miss, and normals [..., 3]."""
        rays = np.empty((*directions.shape[:-1], 6), np.float32)
        rays[..., :3], rays[..., 3:] = origin, directions
        hits = self.scene.cast_rays(o3d.core.Tensor.from_numpy(rays), nthreads=1)
        return hits["t_hit"].numpy(), hits["primitive_normals"].numpy()


def refine(heights: Floats, factor: int, cliff: float = np.inf) -> Floats:
    """A smooth surface on a grid `factor` times finer, with the same mean over each cell.

    Around a step of over `cliff` m the cells stay level, because a smooth surface would ring.
    """
    rows, columns = heights.shape
    padding = 2
    source = heights.copy()
    for _ in range(4):
        padded = np.pad(source, padding, mode="reflect", reflect_type="odd")
        linear = cv2.resize(padded, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR)
        fine = cv2.blur(linear, (factor | 1, factor | 1))
        fine = fine[padding * factor :, padding * factor :][: rows * factor, : columns * factor]
        source += heights - cv2.resize(fine, (columns, rows), interpolation=cv2.INTER_AREA)
    steps = np.zeros(heights.shape, np.uint8)
    steps[1:-1] |= np.abs(np.diff(heights, 2, 0)) > cliff
    steps[:, 1:-1] |= np.abs(np.diff(heights, 2, 1)) > cliff
    near = cv2.dilate(steps, np.ones((5, 5), np.uint8)) > 0
    block = np.ones((factor, factor), bool)
    return np.where(np.kron(near, block), np.kron(heights, block), fine)


def ground(cell: Workcell, heights: Floats, drop: float = 0.0) -> Solid:
    """The surface through `heights` [rows, columns], on a floor at z = -`drop`.

    Its edges are carried on level as far as overspray reaches, and then fall to the floor. With
    a `drop` it is a slab instead, whose sides go straight down.
    """
    apron = cell.nozzle.overtravel + cell.spray.sigma * np.array([2.0, 3.0])
    axes = []
    for count, length in zip(heights.shape, (cell.surface.height, cell.surface.width), strict=True):
        centres = (np.arange(-1, count + 1) + 0.5) * length / count
        far = 4 * max(cell.surface.width, cell.surface.height, cell.nozzle.standoff)
        beyond = np.append(apron, apron[-1] + far) + length / count / 2
        if drop:
            centres = centres.clip(0, length)
            beyond[:2] = 1e-4, 2e-4
        axes.append(np.concatenate([-beyond[::-1], centres, length + beyond]))
    z = np.pad(np.pad(heights, 1, mode="reflect", reflect_type="odd"), 1, mode="edge")
    z = np.pad(z, 2, constant_values=-drop)
    vertices = np.stack(np.broadcast_arrays(axes[1], axes[0][:, None], z), -1)
    index = np.arange(z.size).reshape(z.shape)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    return Solid(vertices.reshape(-1, 3), np.stack([a, b, c, a, c, d], -1).reshape(-1, 3))


def arm(cell: Workcell, heading: float) -> Solid:
    """The nozzle, with its tip over x = y = 0, on a boom that leaves along `heading` (rad)."""
    scale = min(cell.nozzle.standoff, cell.surface.width, cell.surface.height)
    length = 4 * max(cell.surface.width, cell.surface.height)
    top = cell.nozzle.standoff + NOZZLE_LENGTH * scale
    cylinder = o3d.geometry.TriangleMesh.create_cylinder
    boom = cylinder(BOOM_RADIUS * scale, length, resolution=16, split=64)
    boom.rotate(boom.get_rotation_matrix_from_zyx((heading, np.pi / 2, 0)), center=(0, 0, 0))
    boom.translate((np.cos(heading) * length / 2, np.sin(heading) * length / 2, top))
    nozzle = cylinder(NOZZLE_RADIUS * scale, NOZZLE_LENGTH * scale, resolution=16, split=1)
    nozzle.translate((0, 0, (cell.nozzle.standoff + top) / 2))
    mesh = boom + nozzle
    return Solid(np.asarray(mesh.vertices), np.asarray(mesh.triangles))
