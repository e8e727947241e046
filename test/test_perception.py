"""Both mappers, on images drawn here pixel by pixel from surfaces given by formulas."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration, CameraPose
from arepo_core.perception.depth import DepthMapper
from arepo_core.perception.grid.islands import floating_islands
from arepo_core.perception.stereo import StereoMapper
from arepo_core.perception.stereo.denoising import denoise
from arepo_core.workcell import Workcell

CELL = Workcell.load(Path(__file__).parents[1] / "config/panel.yaml").changed(
    surface={"width": 0.8, "height": 0.6}
)
WIDTH, HEIGHT, FOCAL, BASELINE = 560, 360, 600.0, 0.2
GRAIN = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((600, 600), "f4"), (0, 0), 1.5)


def sand(x, y):
    u, v = np.float32(x / 0.002), np.float32(y / 0.002)
    return 128 + 30 / GRAIN.std() * cv2.remap(GRAIN, u, v, cv2.INTER_CUBIC, None, cv2.BORDER_WRAP)


def waves(x, y):
    return 0.03 + 0.01 * np.sin(6 * x + 1) * np.cos(5 * y) + 0.02 * x - 0.01 * y


def level(z):
    return lambda x, y: z + 0 * (x + y)


class Shot:
    """A camera 1.5 m from the middle of the surface, turned about it by `turn` in degrees."""

    def __init__(self, surface=waves, texture=sand, cell=CELL, turn=(0, 0, 0), right_shift=(0, 0)):
        self.cell, self.surface = cell, surface
        rotation = Rotation.from_quat([1, 0, 0, 0]) * Rotation.from_euler("xyz", turn, degrees=True)
        position = np.array([0.4, 0.3, 0]) + rotation.apply([-BASELINE / 2, 0, -1.5])
        self.pose = CameraPose.from_quaternion(position, rotation.as_quat())
        self.left, self.right = (
            Calibration(WIDTH, HEIGHT, [[FOCAL, 0, cx, tx], [0, FOCAL, 175, 0], [0, 0, 1, 0]])
            for cx, tx in ((285, 0), (285 + right_shift[0], -FOCAL * BASELINE))
        )
        rng, (v, u) = np.random.default_rng(1), np.mgrid[:HEIGHT, :WIDTH]
        self.images = []
        for side in (1, 0):
            du, dv = side * np.array(right_shift)
            rays = np.stack([(u - 285 - du) / FOCAL, (v - 175 - dv) / FOCAL, np.ones(u.shape)])
            dx, dy, dz = np.tensordot(rotation.as_matrix(), rays, 1).astype(np.float32)
            ox, oy, oz = np.float32(position + rotation.apply([side * BASELINE, 0, 0]))
            self.depth = -oz / dz
            for _ in range(12):
                self.depth = (surface(ox + self.depth * dx, oy + self.depth * dy) - oz) / dz
            image = texture(ox + self.depth * dx, oy + self.depth * dy) + rng.normal(
                0, 1.5, u.shape
            )
            self.images.insert(0, image.clip(0, 255).round().astype(np.uint8))

    @property
    def truth(self):
        grid, offsets = self.cell.surface, np.linspace(-0.4, 0.4, 5) * self.cell.surface.resolution
        return np.mean(
            [self.surface(grid.x + a, grid.y[:, None] + b) for a in offsets for b in offsets], 0
        )

    def stereo(self):
        return StereoMapper(self.cell, self.left, self.right, self.pose)(*self.images)

    def from_depth(self, depth=None):
        mapper = DepthMapper(self.cell, self.left, self.pose)
        return mapper(self.depth if depth is None else depth)

    def check(self, heights, seen=0.97, rms=0.0004):
        errors = (heights - self.truth)[np.isfinite(heights)]
        assert heights.dtype == np.float32
        assert errors.size >= seen * heights.size
        assert np.sqrt(np.mean(errors**2)) < rms
        assert abs(errors.mean()) < 0.00015


SCENES = {
    "overhead": {},
    "tilted": {"turn": (30, -15, 0)},
    "rolled": {"turn": (0, 0, 10)},
    "upside down": {"turn": (0, 0, 180)},
    "principal points differ": {"right_shift": (-31.4, 0)},
    "small cells": {"cell": CELL.changed(surface={"resolution": 0.005})},
    "large cells": {"cell": CELL.changed(surface={"resolution": 0.15})},
    "steep, in a wide range": {
        "cell": CELL.changed(camera={"height_range": (-0.4, 0.5)}),
        "surface": lambda x, y: 0.07 * np.sin(9 * x) * np.cos(8 * y),
    },
}


@pytest.mark.parametrize("scene", SCENES)
def test_both_mappers_recover_the_surface(scene):
    shot = Shot(**SCENES[scene])
    shot.check(shot.stereo())
    shot.check(shot.from_depth(), rms=0.0001)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.floats(-0.045, 0.145))
def test_no_height_is_favoured(z):
    shot = Shot(level(z))
    shot.check(shot.stereo())


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6))
def test_unrelated_images_show_nothing_from_any_pose(seed):
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_quat([1, 0, 0, 0]) * Rotation.from_rotvec(rng.normal(0, 0.6, 3))
    pose = CameraPose.from_quaternion(rng.uniform(-0.5, [1.5, 1.5, 3]), rotation.as_quat())
    left, right = (
        Calibration(201, 151, [[200, 0, 100, tx], [0, 200, 75, 0], [0, 0, 1, 0]]) for tx in (0, -20)
    )
    cell = CELL.changed(surface={"resolution": rng.uniform(0.005, 0.15)})
    try:
        stereo, depth = StereoMapper(cell, left, right, pose), DepthMapper(cell, left, pose)
    except InputError as error:
        assert "see" in str(error)
        return
    assert np.isnan(stereo(*rng.integers(0, 256, (2, 151, 201), np.uint8))).all()
    assert np.isnan(depth(rng.uniform(0, 5, (151, 201)))).mean() > 0.9


def test_exposure_does_not_matter():
    shot = Shot()
    vignette = 1 - 0.3 * np.linspace(-1, 1, WIDTH) ** 2
    shot.images[1] = (20 + 150 * vignette * (shot.images[1] / 255) ** 1.4).astype(np.uint8)
    shot.check(shot.stereo())


def test_misaligned_rows_do_not_read_as_height():
    shot = Shot(texture=lambda x, y: sand(x + y, (x - y) / 3), right_shift=(0, 0.4))
    errors = shot.stereo() - shot.truth
    assert np.isfinite(errors).mean() > 0.95
    assert abs(np.nanmean(errors)) < 0.0005  # 6 mm if the rows were trusted


UNMEASURABLE = {
    "blank": {"texture": level(128.0)},
    "stripes along the baseline": {"texture": lambda x, y: 128 + 60 * np.sin(200 * y)},
    "fine stripes": {"texture": lambda x, y: 128 + 60 * np.sin(480 * x)},
    "a repeated tile": {"texture": lambda x, y: sand(x % 0.022, y)},
    "ribs above the range": {
        "surface": level(0.3),
        "texture": lambda x, y: 128 + 60 * np.sin(200 * x) * np.sin(200 * y),
    },
    "just above the range": {"surface": level(0.16)},
    "far above the range": {"surface": level(0.5)},
    "below the range": {"surface": level(-0.07)},
}


@pytest.mark.parametrize("scene", UNMEASURABLE)
def test_what_cannot_be_measured_is_unseen(scene):
    assert np.isnan(Shot(**UNMEASURABLE[scene]).stereo()).all()


def test_an_arm_hides_cells_from_either_camera():
    shot = Shot(level(0.0))
    # Disparity is 80 px on the surface and 200 px on the arm, so it covers x = 0.5 to 0.6 m in
    # the left image, and x = 0.2 to 0.3 m in the right one.
    for image, column in zip(shot.images, (365, 165), strict=True):
        image[:, column : column + 40] = shot.images[0][:, :40] // 2
    heights = shot.stereo()
    assert np.isnan(heights[:, [4, 5, 10, 11]]).all()
    shot.check(heights, seen=0.6)


def test_a_puff_within_the_range_is_not_surface():
    shot, puff = Shot(level(0.0)), Shot(level(0.06), lambda x, y: sand(y, x))
    disc = Shot(level(0.06), lambda x, y: 255.0 * (np.hypot(x - 0.4, y - 0.3) < 0.08))
    for image, layer, mask in zip(shot.images, puff.images, disc.images, strict=True):
        image[mask > 128] = layer[mask > 128]
    depth = np.where(disc.images[0] > 128, puff.depth, shot.depth)
    for heights in (shot.stereo(), shot.from_depth(depth)):
        assert np.isnan(heights[5:7, 7:9]).all()
        assert np.isfinite(heights).mean() > 0.8
        assert np.nanmax(np.abs(heights)) < 0.003


def test_a_mound_as_narrow_as_the_spray_is_surface():
    shot = Shot(lambda x, y: 0.08 * np.exp(-((x - 0.4) ** 2 + (y - 0.3) ** 2) / (2 * 0.1**2)))
    shot.check(shot.stereo(), seen=1)
    shot.check(shot.from_depth(), seen=1)


def test_a_broad_step_is_surface_and_a_lone_pit_is_not():
    planes = np.zeros((12, 16, 3))
    planes[2:7, 2:7, 0], planes[9, 12, 0], planes[2:4, 11:13, 0] = 0.04, -0.04, 0.04
    dropped = floating_islands(planes, np.array([0.05, 0.05]), CELL)
    assert np.argwhere(dropped).tolist() == [[2, 11], [2, 12], [3, 11], [3, 12], [9, 12]]


def test_denoising_halves_noise_and_keeps_detail():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:40, :40]
    truth = 0.01 * (x - 20.0) ** 3 + 0.3 * x * y
    truth[10, 10] += 30
    noisy = truth + rng.standard_normal(truth.shape)
    noisy[30, 30] = np.nan
    result = denoise(noisy, np.where(np.isnan(noisy), np.nan, 1.0))
    assert np.array_equal(np.isnan(result), np.isnan(noisy))
    assert np.nanstd((result - truth)[2:-2, 2:-2]) < 0.6
    assert result[10, 10] == pytest.approx(noisy[10, 10], abs=1)


def test_depth_in_millimetres_with_holes_and_speckles():
    shot, rng = Shot(turn=(20, 0, 0)), np.random.default_rng(2)
    depth, luck = shot.depth + rng.normal(0, 0.002, shot.depth.shape), rng.random(shot.depth.shape)
    depth -= (luck < 0.15) * rng.uniform(0.02, 0.3, depth.shape)
    depth[luck > 0.6] = 0
    shot.check(shot.from_depth(np.rint(1000 * depth).astype(np.uint16)))


@pytest.mark.parametrize("invalid", [np.nan, np.inf, -np.inf, 0, -1, 0.5])
def test_invalid_depth_is_unseen(invalid):
    shot = Shot(level(0.0))
    shot.depth[:, :285] = invalid  # x < 0.3 m
    heights = shot.from_depth()
    assert np.isnan(heights[:, :6]).all()
    assert np.abs(heights[:, 6:]).max() < 1e-5


def test_a_cloud_that_fills_the_range_is_unseen():
    shot = Shot(level(0.0))
    assert np.isnan(shot.from_depth(np.random.default_rng(0).uniform(1.3, 1.5, (360, 560)))).all()


def test_wrong_images_are_refused():
    shot = Shot()
    mapper = StereoMapper(CELL, shot.left, shot.right, shot.pose)
    left, right = shot.images
    with pytest.raises(InputError, match="right image's size is 560 x 100"):
        mapper(left, right[:100])
    with pytest.raises(InputError, match="one channel"):
        mapper(np.dstack([left] * 3), right)
    with pytest.raises(InputError, match="not uint8"):
        mapper(left / 255, right)
    with pytest.raises(InputError, match="uint16 millimetres"):
        shot.from_depth(left)
