"""Raw images, drawn here through lens formulas that owe nothing to OpenCV's inverses."""

from array import array
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from ruamel.yaml import YAML
from scipy.spatial.transform import Rotation
from test_perception import CELL, sand, waves

from arepo_cli.heightmap import heightmap
from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration, CameraPose, stereo_baseline
from arepo_core.perception.camera_files.camera_info import CameraInfo, read_camera_info
from arepo_core.perception.sensors import make_mapper

DATA = Path(__file__).parents[2] / "shared/data/camera_info"
RAW = CELL.changed(camera={"rectified": False})
TURN = Rotation.from_quat([1, 0, 0, 0]) * Rotation.from_euler("x", 8, degrees=True)
TRUTH = np.mean(
    [
        waves(CELL.surface.x + a, CELL.surface.y[:, None] + b)
        for a, b in 0.0144 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    ],
    0,
)
LENSES = {
    "4 terms": ("plumb_bob", [-0.28, 0.07, 0.002, -0.001]),
    "5 terms": ("plumb_bob", [0.1, -0.2, -0.004, 0.002, 0.1]),
    "14 terms": ("plumb_bob", [0.3, 0.1, 0.002, 0, 0, 0.5, 0.1, 0, 0.01, 0, -0.01, 0, 0, 0]),
    "rational": ("rational_polynomial", [0.4, 0.05, 0.001, 0.001, 0, 0.7, 0.1, 0]),
    "fisheye": ("equidistant", [-0.02, 0.03, -0.01, 0.002]),
}


def distort(x, y, model, terms):
    r2 = x * x + y * y
    if model == "equidistant":
        angle = np.arctan(np.sqrt(r2 + 1e-12))
        scale = angle * np.polyval([*terms[::-1], 1], angle**2) / np.sqrt(r2 + 1e-12)
        return x * scale, y * scale
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = [*terms, *[0] * 12][:12]
    scale = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    return (
        x * scale + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2),
        y * scale + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + s4 * r2),
    )


def shoot(infos, baseline, distance=1.0):
    """The left camera's pose, and each camera's raw image and depth image."""
    infos = [CameraInfo.model_validate(info) for info in infos]
    position = np.array([0.4, 0.3, 0]) + TURN.apply([-baseline / 2, 0, -distance])
    rectified = TURN.as_matrix() @ np.reshape(infos[0].rectification_matrix, (3, 3)).T
    images, depths = [], []
    for side, info in enumerate(infos):
        fx, _, cx, _, fy, cy, *_ = info.camera_matrix
        v, u = np.mgrid[: info.image_height, : info.image_width].astype(np.float32)
        x, y = wanted = (u - cx) / fx, (v - cy) / fy
        for _ in range(20):
            landed = distort(x, y, info.distortion_model, info.distortion_coefficients)
            x, y = (
                np.clip(a + b - c, -1.2, 1.2)
                for a, b, c in zip((x, y), wanted, landed, strict=True)
            )
        axes = np.float32(rectified @ np.reshape(info.rectification_matrix, (3, 3)))
        dx, dy, dz = (a * x + b * y + c for a, b, c in axes)
        ox, oy, oz = np.float32(position + side * baseline * rectified[:, 0])
        depth = -oz / dz
        for _ in range(4):
            depth = (waves(ox + depth * dx, oy + depth * dy) - oz) / dz
        images.append(sand(ox + depth * dx, oy + depth * dy).clip(0, 255).astype(np.uint8))
        depths.append(depth)
    return CameraPose.from_quaternion(position, TURN.as_quat()), images, depths


def pair(model, terms):
    return [
        {
            "width": 480,
            "height": 320,
            "distortion_model": model,
            "d": terms,
            "k": [400 + 6 * side, 0, 236 + 9 * side, 0, 403, 163 - 5 * side, 0, 0, 1],
            "r": Rotation.from_rotvec([0.01, 0.03 - 0.05 * side, 0.02])
            .as_matrix()
            .ravel()
            .tolist(),
            "p": [390, 0, 240, -58.5 * side, 0, 390, 160, 0, 0, 0, 1, 0],
        }
        for side in (0, 1)
    ]


def check(heights, rms):
    assert np.isfinite(heights).mean() > 0.95
    assert np.sqrt(np.nanmean((heights - TRUTH) ** 2)) < rms


def measure(infos, pose, images, cell=RAW):
    cameras = [Calibration.from_camera_info(info, cell.camera.rectified) for info in infos]
    return make_mapper(cell, cameras, pose)(*images)


@pytest.mark.parametrize("lens", LENSES)
def test_raw_images_give_the_surface(lens):
    infos = pair(*LENSES[lens])
    pose, images, depths = shoot(infos, 0.15)
    check(measure(infos, pose, images), 0.0004)
    check(measure(infos[:1], pose, depths[:1]), 0.0001)
    assert not np.nanmax(np.abs(measure(infos[:1], pose, depths[:1], CELL) - TRUTH)) < 0.001


def test_a_cropped_and_binned_message():
    infos = pair(*LENSES["4 terms"])
    pose, images, _ = shoot(infos, 0.15)
    roi = SimpleNamespace(x_offset=40, y_offset=24, width=920, height=600, do_rectify=True)
    messages = [
        SimpleNamespace(
            **info
            | {key: (np.reshape(info[key], (3, -1)) * [[2], [2], [1]]).ravel() for key in "kp"}
            | {"width": 960, "height": 640, "binning_x": 2, "binning_y": 2, "roi": roi}
            | {"d": array("d", info["d"])}
        )
        for info in infos
    ]
    check(measure(messages, pose, [image[12:312, 20:] for image in images]), 0.0004)
    with pytest.raises(InputError, match="do_rectify"):
        Calibration.from_camera_info(messages[0])


def test_the_command_takes_raw_files_with_tx_on_the_left(tmp_path):
    infos = pair(*LENSES["rational"])
    pose, images, _ = shoot(infos, 0.15)
    infos[0]["p"][3], infos[1]["p"][3] = -58.5, 0
    files = {"workcell": tmp_path / "cell.yaml", "out": tmp_path / "out.npy"}
    for side, info, image in zip(("left", "right"), infos, images, strict=True):
        files |= {side: tmp_path / f"{side}.png", f"{side}_info": tmp_path / f"{side}.yaml"}
        cv2.imwrite(files[side], image)
        YAML().dump(info, files[f"{side}_info"])
    cell = RAW.changed(camera={"position": pose.position, "orientation": TURN.as_quat()})
    files["workcell"].write_text(cell.model_dump_json())
    with pytest.raises(InputError, match=r"depthai.*camera\.baseline to 0\.15$"):
        heightmap(**files)
    files["workcell"].write_text(cell.changed(camera={"baseline": 0.15}).model_dump_json())
    heightmap(**files)
    check(np.load(files["out"]), 0.0004)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"d": None}, "distortion_coefficients"),
        ({"k": [0] * 9}, "camera_matrix"),
        ({"k": [0.004, 0, 240, 0, 0.004, 160, 0, 0, 1]}, "focal length"),
        ({"d": [0.1] * 6}, "not these 6"),
        ({"d": [np.nan] * 5}, "finite"),
        ({"distortion_model": "ftheta"}, "ftheta"),
        ({"r": [2, 0, 0, 0, 1, 0, 0, 0, 1]}, "not a rotation"),
    ],
)
def test_an_impossible_lens_is_named_only_where_it_matters(change, complaint):
    info = pair(*LENSES["5 terms"])[0] | change
    assert Calibration.from_camera_info(info).lens is None
    with pytest.raises(InputError, match=complaint):
        Calibration.from_camera_info(info, rectified=False)


def test_raw_images_are_never_taken_for_rectified():
    camera = Calibration.from_camera_info(pair(*LENSES["5 terms"])[0])
    with pytest.raises(InputError, match=r"camera\.rectified is false"):
        make_mapper(RAW, [camera], CameraPose.from_quaternion([0.4, 0.3, 1], TURN.as_quat()))


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the calibrations in ../shared/data")
@pytest.mark.parametrize(
    ("name", "baseline", "refusal"),
    [
        ("euroc", 0.110078, None),
        ("oak_driver", 0.291074, None),
        ("oak_example", 0.108236, r"baseline of 10\.82.*camera\.baseline"),
        ("multi_rgbd", 0.05, "baseline of 0"),
    ],
)
def test_real_lenses_are_used_or_refused(name, baseline, refusal):
    infos = [read_camera_info(DATA / f"{name}_{side}.yaml") for side in ("left", "right")]
    pose, images, depths = shoot(infos, baseline, distance=1.1)
    check(measure(infos[:1], pose, depths[:1]), 0.0001)
    cameras = [Calibration.from_camera_info(info, rectified=False) for info in infos]
    if refusal:
        with pytest.raises(InputError, match=refusal):
            stereo_baseline(*cameras)
    if name == "multi_rgbd":
        with pytest.raises(InputError, match="not of a rectified"):
            stereo_baseline(*cameras, baseline)
        return
    cell = RAW.changed(camera={"baseline": baseline if refusal else None})
    check(measure(infos, pose, images, cell), 0.0005)
