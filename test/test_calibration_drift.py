"""A camera that moves between calibration and the job, on depth images that are cast here."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from arepo_cli.main import main
from arepo_core import InputError, Workcell
from arepo_core.perception.camera import Calibration
from arepo_core.perception.drift.reference import Ground
from arepo_core.perception.drift.tracker import ERROR, OK, WARN, DriftState
from arepo_core.perception.pipeline import Perception
from arepo_core.perception.placement import workcell_pose

TEXT = """\
surface: {width: 0.96, height: 0.64, resolution: 0.04, target_thickness: 0.03, tolerance: 0.004}
spray: {sigma: 0.05, flow: 0.001}
nozzle: {max_speed: 0.6, max_acceleration: 2.0, overtravel: 0.06, standoff: 0.7}
camera: {input: depth}
"""
INFO = {"width": 480, "height": 400, "k": [300, 0, 239.5, 0, 300, 199.5, 0, 0, 1]}
CAMERA = Calibration.from_camera_info(INFO)
V, U = np.indices((400, 480))
RAYS = np.stack([(U - 239.5) / 300, (199.5 - V) / 300, -np.ones(U.shape)], -1)
LAYER = 0.022


def beyond(x, y):
    """How far a place lies outside the surface, in m."""
    return np.maximum(np.abs(x - 0.48) - 0.48, np.abs(y - 0.32) - 0.32)


def floor(x, y):
    return 0 * x


def rubble(x, y):
    waves = np.sin(11 * x + 2 * np.sin(7 * y)) * np.sin(13 * y + 3 * x)
    return 0.012 * waves * (beyond(x, y) / 0.1 - 1).clip(0, 1)


def kerb(x, y):
    return 0.04 * ((x - 1.4) / 0.05).clip(0, 1)


def depth(ground, move=(0, 0, 0), turn=(0, 0, 0), layer=0.0, seed=0):
    position = np.add([0.48, 0.32, 1.4], move)
    rays = RAYS @ Rotation.from_rotvec(turn).as_matrix().T
    z = np.zeros(U.shape)
    for _ in range(6):
        distance = (z - position[2]) / rays[..., 2]
        x, y = position[0] + distance * rays[..., 0], position[1] + distance * rays[..., 1]
        z = ground(x, y) + layer * (beyond(x, y) < 0.05)
    return distance + np.random.default_rng(seed).normal(0, 0.002, z.shape)


def calibrate(folder, image, text=TEXT):
    """The command's exit status. It writes over `folder / "cell.yaml"`."""
    (folder / "cell.yaml").write_text(text)
    (folder / "info.yaml").write_text(json.dumps(INFO))
    np.save(folder / "scan.npy", image)
    files = {"workcell": "cell.yaml", "out": "cell.yaml", "info": "info.yaml", "scan": "scan.npy"}
    return main(["calibrate", *(f"--{key}={folder / name}" for key, name in files.items())])


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder, cells = tmp_path_factory.mktemp("calibrated"), {}
    for ground in (floor, rubble, kerb):
        assert calibrate(folder, depth(ground)) == 0
        assert (folder / "cell.yaml").stat().st_size < 2000
        cells[ground] = Workcell.load(folder / "cell.yaml")
    return cells


def watch(cell, image):
    """The status after the first frames, and the median height in each of them."""
    perception = Perception(cell, [CAMERA], workcell_pose(cell))
    heights = [np.median(perception(frame / 4, image)[2:-2, 2:-2]) for frame in range(9)]
    return perception.drift.status, np.array(heights)


@pytest.mark.parametrize("rounding", [-1e-12, 1e-12])
def test_the_outermost_cells_of_the_reference_are_known(cells, rounding):
    reference = cells[kerb].camera.reference
    rows, columns = np.indices(reference.shape)
    xy = (np.dstack([columns, rows]) + reference.first + 0.5) * reference.pitch
    heights = Ground(reference, workcell_pose(cells[kerb]))(xy + rounding)
    np.testing.assert_allclose(heights, reference.grid, atol=1e-9)


@pytest.mark.parametrize("ground", [floor, rubble, kerb])
@pytest.mark.parametrize(
    ("move", "turn", "drift"),
    [
        ((0, 0, 0), (0, 0, 0), 0),
        ((0, 0, -0.008), (0, 0, 0), 0.008),
        ((0.002, 0, 0.003), (0, 0.003, 0), 0.0044),
    ],
)
def test_a_small_move_is_corrected_from_the_first_frame(cells, ground, move, turn, drift):
    status, heights = watch(cells[ground], depth(ground, move, turn, LAYER, seed=1))
    assert status.level == OK
    assert status.drift == pytest.approx(drift, abs=0.0007)
    assert heights == pytest.approx(LAYER, abs=0.0005)


@pytest.mark.parametrize(
    ("ground", "move", "turn", "state"),
    [
        (floor, (0, 0, -0.02), (0, 0, 0), DriftState.TOO_LARGE),
        (floor, (0, 0, 0), (0.04, 0, 0), DriftState.TOO_LARGE),
        (floor, (0, 0, 0.3), (0, 0, 0), DriftState.MOVED),
        (rubble, (0.03, 0.02, 0), (0, 0, 0), DriftState.MOVED),
        (rubble, (0, -0.1, 0), (0, 0, 0), DriftState.MOVED),
        (rubble, (0, 0, 0), (0, 0, 0.07), DriftState.MOVED),
        (rubble, (0, 0, 0), (0, 0, 1.0), DriftState.MOVED),
        (kerb, (0.05, 0, 0), (0, 0, 0), DriftState.MOVED),
    ],
)
def test_a_large_move_is_an_error_and_gives_no_wrong_height(cells, ground, move, turn, state):
    status, heights = watch(cells[ground], depth(ground, move, turn, LAYER, seed=1))
    assert (status.state, status.level) == (state, ERROR)
    assert not (np.abs(heights - LAYER) > 0.001).any()


@pytest.mark.parametrize(
    ("ground", "now"),
    [
        (floor, lambda x, y: 0.02 * (y < -0.1)),
        (floor, kerb),
        (kerb, floor),
        (floor, lambda x, y: 0.05 * np.exp(-((x + 0.4) ** 2 + y**2) / 0.02)),
    ],
    ids=["a bed of rebound", "a kerb brought in", "a kerb taken away", "a heap"],
)
def test_a_change_to_part_of_the_border_is_no_move(cells, ground, now):
    status, heights = watch(cells[ground], depth(now, layer=LAYER, seed=1))
    assert (status.level, status.drift) == (OK, 0)
    assert heights == pytest.approx(LAYER, abs=0.0005)


def test_a_knock_sideways_is_an_error_until_it_is_undone(cells):
    perception = Perception(cells[rubble], [CAMERA], workcell_pose(cells[rubble]))
    time = 0
    for move, level in ((0, OK), (0.04, ERROR), (0, OK)):
        image = depth(rubble, (move, 0, 0), seed=1)
        for _ in range(16):
            heights = perception(time := time + 1, image)
        assert (perception.drift.status.level, np.isnan(heights).all()) == (level, level == ERROR)


@pytest.mark.parametrize(
    ("edit", "move", "state", "height"),
    [
        ((0, 0, 0.006), (0, 0, 0), DriftState.TRACKING, 0.006),  # z = 0 is put lower
        ((0, 0, 0.006), (0, 0, 0.006), DriftState.TRACKING, 0),  # the camera is put higher
        ((0.03, 0, 0), (0, 0, -0.006), DriftState.TRACKING, 0),
        ((0, 0, 0.006), (0, 0, -0.006), DriftState.POSE_EDITED, np.nan),
    ],
)
def test_an_edited_pose_is_never_corrected_wrongly(cells, edit, move, state, height):
    cell = cells[floor].changed(camera={"position": np.add(cells[floor].camera.position, edit)})
    status, heights = watch(cell, depth(floor, move, seed=1))
    assert status.state == state
    assert heights == pytest.approx(height, abs=0.0005, nan_ok=True)


@pytest.mark.parametrize(
    "changes",
    [{"surface": {"width": 0.8}}, {"spray": {"sigma": 0.07}}, {"camera": {"border": 0.1}}],
)
def test_the_reference_outlives_edits_that_move_the_strips(cells, changes):
    status, heights = watch(cells[rubble].changed(**changes), depth(rubble, (0, 0, -0.008), seed=1))
    assert status.level == OK
    assert heights == pytest.approx(0, abs=0.0005)


def test_a_border_that_calibration_did_not_see_is_a_warning(cells):
    elsewhere = cells[floor].camera.reference.model_dump() | {"first": (500, 500)}
    status, _ = watch(cells[floor].changed(camera={"reference": elsewhere}), depth(floor))
    assert (status.state, status.level) == (DriftState.UNCHECKED, WARN)


def test_calibrating_again_replaces_the_reference_or_removes_it(cells, tmp_path):
    lower = depth(floor, (0, 0, -0.05))
    assert calibrate(tmp_path, lower, cells[floor].model_dump_json()) == 0
    status, heights = watch(Workcell.load(tmp_path / "cell.yaml"), lower)
    assert (status.level, status.drift, np.abs(heights).max() < 0.0005) == (OK, 0, True)
    assert (
        calibrate(
            tmp_path,
            np.pad(lower[128:-128, 133:-133], ((128, 128), (133, 133))),
            cells[floor].model_dump_json(),
        )
        == 0
    )
    assert Workcell.load(tmp_path / "cell.yaml").camera.reference is None


def test_a_damaged_reference_is_named(cells, tmp_path):
    heights = cells[rubble].camera.reference.heights
    for damaged in (heights[:-8], heights[4:], ""):
        (tmp_path / "cell.yaml").write_text(
            cells[rubble].model_dump_json().replace(heights, damaged)
        )
        with pytest.raises(InputError, match=r"camera\.reference: .*damaged"):
            Workcell.load(tmp_path / "cell.yaml")
