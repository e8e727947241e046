"""Stereo pairs and depth images of a surface, with the arm and the dust in the way."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import map_coordinates

from arepo_core.perception.camera import CameraPose, CameraView, Floats, stereo_baseline
from arepo_core.workcell import Workcell
from arepo_sim.rendering import scene
from arepo_sim.rendering.dust import Dust, Puff, draw_puffs
from arepo_sim.rendering.rig import HEIGHT, WIDTH, camera_pose, fit_cameras
from arepo_sim.rendering.texture import grain

SAND_BRIGHTNESS, HAZE_BRIGHTNESS, ARM_BRIGHTNESS = 150.0, 160.0, 70.0  # grey levels
CONTRAST = 0.14  # of the sand's grain, as a share of its brightness
LIGHT = np.array([0.3, 0.2, 0.93], np.float32)  # towards the lamp
RIGHT_GAIN = 0.9  # no two real cameras expose alike
SENSOR_NOISE = 2.0  # grey levels
DEPTH_NOISE = 0.001  # of one pixel, as a share of its depth
FACET = 8.0  # px; a coarser surface is refined to about this
CLIFF = 1.0  # change of slope from one ray to the next, beyond which none is interpolated
ARM_STRIDE = 4  # px between the rays cast at the arm
NOISE_MARGIN = 128  # px by which the field of noise is larger than an image


class Renderer:
    """A simulated camera. Successive frames differ in noise and puffs, repeatably by seed.

    Rays are cast every few pixels, about one per facet of the surface, and what they hit is
    interpolated; the texture is then looked up for every pixel. At a cliff, every pixel has a ray.
    """

    def __init__(
        self, cell: Workcell, seed: int = 0, margin: float = 0.0, drop: float = 0.0
    ) -> None:
        """The lens takes in `margin` m around the surface, which stands `drop` m off the floor."""
        self._drop = drop
        self.cell, self.pose = cell, camera_pose(cell)
        self.left, self.right = fit_cameras(cell, self.pose, margin)
        self.move(self.pose)
        self._size = np.array([cell.surface.width, cell.surface.height])
        _, depth = self._views[0].project(np.append(self._size / 2, 0))
        self._pixel = float(depth / self.left.projection[0, 0])  # m on the surface
        self._rng = np.random.default_rng(seed)
        self._sand = 1 + CONTRAST * grain(self._rng, 1024, (0.9, 2.0, 5.0))
        self._noise = self._rng.standard_normal(
            (HEIGHT + NOISE_MARGIN, WIDTH + NOISE_MARGIN), np.float32
        )
        # Along the baseline, the boom hides the same strip from both cameras.
        sideways = self.pose.rotation[:, 0]
        self._arm = scene.arm(cell, heading=float(np.arctan2(-sideways[1], -sideways[0])))

    def move(self, pose: CameraPose) -> None:
        """Put the camera elsewhere, as when it drifts. `self.pose` stays what the workcell says."""
        right_position = (
            pose.position + stereo_baseline(self.left, self.right) * pose.rotation[:, 0]
        )
        self._views = (
            CameraView(self.left, pose),
            CameraView(self.right, CameraPose(right_position, pose.rotation)),
        )
        self._ray_grids: dict[int, Floats] = {}

    def stereo(
        self, surface: Floats, nozzle_xy: ArrayLike | None = None, dust: Dust | None = None
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """The left and right grey images of `surface` [rows, columns], in m."""
        ground, stride = self._ground(surface)
        puffs = draw_puffs(self.cell, surface, dust, self._rng) if dust else []
        left, right = (
            self._expose(self._radiance(view, ground, stride, nozzle_xy, dust, puffs), gain)
            for view, gain in zip(self._views, (1.0, RIGHT_GAIN), strict=True)
        )
        return left, right

    def depth(
        self, surface: Floats, nozzle_xy: ArrayLike | None = None, dust: Dust | None = None
    ) -> NDArray[np.float32]:
        """Depth along the left camera's axis in m; NaN where the veil gives no return."""
        view = self._views[0]
        ground, stride = self._ground(surface)
        coarse, xy, _ = self._hits(view, ground, stride)
        # Inverse depth is linear across a plane's image, so it interpolates without bias.
        depth = 1 / _enlarge(1 / coarse, stride)
        edges, exact, _, _ = self._edges(view, ground, coarse, stride)
        depth[edges] = exact
        if dust:
            depth[self._veil(dust, xy, stride) > 0.5] = np.nan
            for puff in draw_puffs(self.cell, surface, dust, self._rng):
                if seen := puff.seen_from(view):
                    region, _, opacity = seen
                    v, u = np.mgrid[region]
                    descent = view.rays(np.stack([u, v], -1))[..., 2]
                    sheet = (puff.centre[2] - view.position[2]) / descent
                    np.copyto(depth[region], sheet, where=opacity > 0.5, casting="same_kind")
        if nozzle_xy is not None:
            distance, _ = self._arm_hits(view, nozzle_xy)
            distance = distance.repeat(ARM_STRIDE, 0).repeat(ARM_STRIDE, 1)
            np.copyto(depth, distance, where=np.isfinite(distance))
        return (depth * (1 + DEPTH_NOISE * self._fresh_noise())).astype(np.float32)

    def _ground(self, surface: Floats) -> tuple[scene.Solid, int]:
        """The surface's mesh, and the pixels between rays that resolve it."""
        heights = np.asarray(surface, np.float32)
        if heights.ndim != 2 or min(heights.shape) < 2 or not np.isfinite(heights).all():
            raise ValueError("the surface must be a finite heightmap [rows, columns]")
        pitch = float((self._size / heights.shape[::-1]).min())
        side = pitch / self._pixel
        factor = int(np.clip(round(side / FACET), 1, 8))
        if factor > 1:
            heights = scene.refine(heights, factor, cliff=pitch)
        return scene.ground(self.cell, heights, self._drop), 8 if side / factor > 6 else 4

    def _rays(self, stride: int) -> Floats:
        """[rows, columns, 3], through the middle of each block of pixels, and one block beyond."""
        if stride not in self._ray_grids:
            v, u = np.mgrid[-1 : HEIGHT // stride + 1, -1 : WIDTH // stride + 1]
            pixels = (np.stack([u, v], -1) + 0.5) * stride - 0.5
            self._ray_grids[stride] = self._views[0].rays(pixels).astype(np.float32)
        return self._ray_grids[stride]

    def _hits(
        self, view: CameraView, ground: scene.Solid, stride: int
    ) -> tuple[Floats, Floats, Floats]:
        """Depth, (x, y) and normal where each coarse ray meets the ground."""
        rays = self._rays(stride)
        depth, normals = ground.cast(view.position, rays)
        missed = np.isinf(depth)
        if missed.any():
            # Some rays slip between two triangles, and some pass over the horizon.
            depth[missed] = cv2.medianBlur(np.minimum(depth, 1e3), 3)[missed]
        return (
            depth,
            view.position[:2].astype(np.float32) + rays[..., :2] * depth[..., None],
            normals,
        )

    def _edges(
        self, view: CameraView, ground: scene.Solid, coarse: Floats, stride: int
    ) -> tuple[tuple[np.ndarray, np.ndarray], Floats, Floats, Floats]:
        """The pixels beside a jump in the `coarse` depths, and their own depth, (x, y) and normal.

        Interpolation would hang a ramp from the cliff's top to the ground behind it.
        """
        bend = np.abs(cv2.Laplacian(1 / coarse, cv2.CV_32F)) * coarse
        nearby = cv2.dilate(bend[1:-1, 1:-1], np.ones((3, 3), np.uint8))
        blocks = np.argwhere(nearby > CLIFF * stride / self.left.projection[0, 0])
        within = np.indices((stride, stride)).reshape(2, -1).T
        v, u = (blocks[:, None] * stride + within).reshape(-1, 2).T
        if not len(v):
            return (v, u), np.zeros(0), np.zeros((0, 2)), np.zeros((0, 3))
        rays = view.rays(np.column_stack([u, v]).astype(float))
        depth, normals = ground.cast(view.position, rays)
        hit = np.isfinite(depth)
        xy = view.position[:2] + rays[hit, :2] * depth[hit, None]
        return (v[hit], u[hit]), depth[hit], xy, normals[hit]

    def _arm_hits(self, view: CameraView, nozzle_xy: ArrayLike) -> tuple[Floats, Floats]:
        origin = view.position - np.append(nozzle_xy, 0)
        return self._arm.cast(origin, self._rays(ARM_STRIDE)[1:-1, 1:-1])

    def _veil(self, dust: Dust, xy: Floats, stride: int) -> Floats:
        """The veil's opacity at each pixel, which is that over the cell behind the pixel."""
        veil = dust.veil()
        texels = xy * (veil.shape[::-1] / self._size).astype(np.float32) - 0.5
        return _look_up(veil, texels, stride, cv2.BORDER_REFLECT)

    def _radiance(
        self,
        view: CameraView,
        ground: scene.Solid,
        stride: int,
        nozzle_xy: ArrayLike | None,
        dust: Dust | None,
        puffs: list[Puff],
    ) -> Floats:
        coarse, xy, normals = self._hits(view, ground, stride)
        image = _look_up(self._sand, xy / np.float32(self._pixel), stride, cv2.BORDER_WRAP)
        image *= _enlarge(SAND_BRIGHTNESS * _shade(normals), stride)
        edges, _, edge_xy, edge_normals = self._edges(view, ground, coarse, stride)
        sand = map_coordinates(self._sand, edge_xy.T[::-1] / self._pixel, order=1, mode="grid-wrap")
        image[edges] = sand * SAND_BRIGHTNESS * _shade(edge_normals)
        if dust:
            # Near dust is out of focus, and each lens looks through its own.
            swirls = HAZE_BRIGHTNESS + 5 * self._rng.standard_normal(xy.shape[:2], np.float32)
            _blend(image, _enlarge(swirls, stride), self._veil(dust, xy, stride))
        for puff in puffs:
            if seen := puff.seen_from(view):
                region, brightness, opacity = seen
                _blend(image[region], brightness, opacity)
        if nozzle_xy is not None:
            self._draw_arm(image, view, nozzle_xy)
        return image

    def _draw_arm(self, image: Floats, view: CameraView, nozzle_xy: ArrayLike) -> None:
        distance, normals = self._arm_hits(view, nozzle_xy)
        cover = np.isfinite(distance).astype(np.uint8)
        x, y, width, height = cv2.boundingRect(cover)
        if width:
            box = np.s_[y : y + height, x : x + width]
            layers = np.dstack([ARM_BRIGHTNESS * _shade(normals[box]), cover[box]])
            layers = np.asarray(cv2.resize(layers, None, fx=ARM_STRIDE, fy=ARM_STRIDE), np.float32)
            region = image[ARM_STRIDE * y :, ARM_STRIDE * x :][: len(layers), : layers.shape[1]]
            _blend(region, layers[..., 0], layers[..., 1])

    def _expose(self, radiance: Floats, gain: float) -> NDArray[np.uint8]:
        image = cv2.addWeighted(
            radiance, gain, self._fresh_noise(), SENSOR_NOISE, 0, None, cv2.CV_8U
        )
        return np.asarray(image, np.uint8)

    def _fresh_noise(self) -> Floats:
        """Unit noise for one image: a random crop of one field, far cheaper than drawing anew."""
        row, column = self._rng.integers(NOISE_MARGIN, size=2)
        return self._noise[row : row + HEIGHT, column : column + WIDTH]


def _enlarge(coarse: Floats, stride: int) -> Floats:
    """Values at every pixel, from those at the rays."""
    fine = cv2.resize(coarse, None, fx=stride, fy=stride, interpolation=cv2.INTER_LINEAR)
    return np.asarray(fine[stride:-stride, stride:-stride])


def _look_up(texture: Floats, texels: Floats, stride: int, border: int) -> Floats:
    """The texture at every pixel, from the texel coordinates [..., 2] at the rays."""
    u, v = (_enlarge(texels[..., axis], stride) for axis in (0, 1))
    return np.asarray(cv2.remap(texture, u, v, cv2.INTER_LINEAR, None, border))


def _shade(normals: Floats) -> Floats:
    return 0.35 + 0.65 * np.abs(normals @ LIGHT)


def _blend(image: Floats, layer: Floats, opacity: Floats) -> None:
    image += (layer - image) * opacity
