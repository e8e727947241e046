"""Fitting on arrays, against deposits and scans built here from other formulas."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from arepo_core.calibration.footprint import fit_deposit, fit_spray
from arepo_core.calibration.surface import locate_surface
from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration
from arepo_core.perception.camera_files.images import read_depth
from arepo_core.workcell import Workcell

PANEL = Workcell.load(Path(__file__).parents[1] / "config/panel.yaml")
REAL = Path(__file__).parents[2] / "shared/data/rtabmap_stereo_depth/rgbd"
FLAT = np.zeros(PANEL.surface.shape)
FINE = np.meshgrid(*[(np.arange(128) + 0.5) / 80] * 2)
PROFILES = {  # of the distance in sigmas, each with a second moment of 1 along an axis
    "Gaussian": lambda r: np.exp(-r * r / 2),
    "dome": lambda r: (1 - r * r / 8).clip(0) ** 2,
    "cone": lambda r: (1 - r / np.sqrt(20 / 3)).clip(0),
}


def deposit(path=((0.8, 0.8),), sigma=0.1, volume=0.003, profile="Gaussian", stretch=1.0):
    """Cell means of a footprint summed along `path`."""
    shape = PROFILES[profile]
    area = shape(np.hypot(FINE[0] - 0.8, FINE[1] - 0.8) / sigma).sum() / 80**2
    heights = np.mean(
        [
            shape(np.hypot((FINE[0] - x) / stretch, (FINE[1] - y) * stretch) / sigma)
            for x, y in path
        ],
        0,
    )
    return (volume / area * heights).reshape(32, 4, 32, 4).mean((1, 3))


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("line", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_sigma_and_volume_survive_noise_holes_puffs_and_drift(profile, line, seed):
    rng = np.random.default_rng(seed)
    sigma, middle, heading = rng.uniform(0.06, 0.14), rng.uniform(0.7, 0.9, 2), rng.uniform(0, 7)
    steps = np.linspace(-0.3, 0.3, 60)[:, None] if line else np.zeros((1, 1))
    path, volume = (
        middle + steps * [np.cos(heading), np.sin(heading)],
        (1 + 2 * line) * sigma**2 / 4,
    )
    substrate = rng.normal(0, 0.003, FLAT.shape)
    after = substrate + deposit(path, sigma, volume, profile) + rng.normal(0, 0.0005, FLAT.shape)
    after += 0.002 + 0.001 * PANEL.surface.x + 0.05 * (rng.random(FLAT.shape) < 0.01)
    after[rng.random(FLAT.shape) < 0.15] = np.nan
    fitted = fit_deposit(PANEL.surface, substrate, after, line)
    allowed = 0.07 if profile == "cone" else 0.05  # no exponent gives both its tip and its rim
    assert fitted.sigma == pytest.approx(sigma, rel=allowed)
    assert fitted.volume == pytest.approx(volume, rel=allowed)
    assert fitted.centre == pytest.approx(middle, abs=0.005)
    assert fitted.length == pytest.approx(0.6 * line, abs=0.03)


def test_an_oval_spot_gives_its_mean_sigma():
    fitted = fit_deposit(PANEL.surface, FLAT, deposit(stretch=1.2))
    assert fitted.sigma == pytest.approx(0.1, rel=0.01)
    assert fitted.ovality == pytest.approx(1.44, rel=0.02)


def test_rebound_is_what_did_not_stay():
    fitted = fit_deposit(PANEL.surface, FLAT, deposit(volume=0.003))
    spray = fit_spray(fitted, 2.0, 0.002, 0.0)
    assert (spray.flow, spray.rebound) == pytest.approx((0.002, 0.25), rel=0.01)
    spray = fit_spray(fitted, 2.0, None, 0.4)
    assert (spray.flow, spray.rebound) == pytest.approx((0.0025, 0.4), rel=0.01)
    for duration, pumped in ((2.0, 0.001), (2.0, 7.2), (2.0, np.nan), (0.0, None)):
        with pytest.raises(InputError, match="duration"):
            fit_spray(fitted, duration, pumped, 0.0)


NOISE = np.random.default_rng(0).normal(0, 0.001, FLAT.shape)
RING = [(0.8 + 0.25 * np.cos(a), 0.8 + 0.25 * np.sin(a)) for a in np.arange(0, 6.28, 0.2)]


@pytest.mark.parametrize(
    ("after", "complaint"),
    [
        (FLAT, "no deposit"),
        (NOISE + 0.01, "no deposit"),
        (NOISE - deposit(), "swapped"),
        (deposit([(0.1, 0.8)]), "edge"),
        (deposit([(0.4, 0.8), (1.2, 0.8)]), "more than one"),
        (deposit(np.linspace((0.5, 0.8), (1.1, 0.8))), "fit a line"),
        (deposit(RING, 0.07), "one spot"),
        (np.where(deposit() > 0.015, np.nan, deposit()), "is seen in both"),
        (FLAT * np.nan, "is seen in both"),
        (1000 * deposit(), "metres"),
        (deposit()[:20], "shape"),
    ],
)
def test_a_useless_test_spray_is_named(after, complaint):
    with pytest.raises(InputError, match=complaint):
        fit_deposit(PANEL.surface, FLAT, after)


K = np.array([[250, 0, 199.5], [0, 250, 149.5], [0, 0, 1]])
CAMERA = Calibration(400, 300, np.column_stack([K, np.zeros(3)]))
TURN = Rotation.from_quat([1, 0, 0, 0]) * Rotation.from_euler("xyz", [15, -10, 12], degrees=True)
POSITION = np.array([0.7, 0.5, 0]) - TURN.apply([0, 0, 2])


def scan(size=None):
    """Depth of the plane z = 0, or of a slab of that size with a floor 0.3 m behind it."""
    v, u = np.mgrid[:300, :400]
    rays = np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(K).T @ TURN.as_matrix().T
    depth = -POSITION[2] / rays[..., 2]
    if size:
        xy = (POSITION + rays * depth[..., None])[..., :2]
        depth[~((xy > 0) & (xy < size)).all(-1)] *= 1 + 0.3 / POSITION[2]
    return depth + np.random.default_rng(0).normal(0, 0.002, depth.shape)


def pixel(x, y):
    u, v, w = K @ TURN.inv().apply([x, y, 0] - POSITION)
    return u / w, v / w


def check_pose(found):
    assert found.pose.position == pytest.approx(POSITION, abs=0.012)
    assert (Rotation.from_matrix(found.pose.rotation) * TURN.inv()).magnitude() < 0.006


def test_a_slab_is_placed_and_measured_by_its_edges():
    found = locate_surface(PANEL, [CAMERA], [scan((1.4, 1.0))])
    assert found.placed_by == "edges"
    assert found.size == pytest.approx((1.4, 1.0), abs=0.012)
    check_pose(found)


def test_an_endless_plane_is_placed_by_given_pixels():
    found = locate_surface(PANEL, [CAMERA], [scan()], pixel(0, 0), pixel(1.5, 0))
    assert (found.placed_by, found.size) == ("corner", (1.6, 1.6))
    check_pose(found)


def test_an_endless_plane_is_otherwise_centred_even_inside_a_blind_margin():
    depth = np.pad(scan()[10:-10, 20:-20], ((10, 10), (20, 20)))
    found = locate_surface(PANEL, [CAMERA], [depth])
    assert (found.placed_by, found.size) == ("centre", (1.6, 1.6))
    middle = found.pose.position + 2 * found.pose.rotation[:, 2]
    assert middle == pytest.approx([0.8, 0.8, 0], abs=0.008)


@pytest.mark.parametrize(
    ("depth", "pixels", "complaint"),
    [
        (np.zeros((300, 400)), (), "no plane"),
        (np.random.default_rng(0).uniform(1, 3, (300, 400)), (), "no plane"),
        (scan()[:200], (), "size"),
        (scan(), ((500, 10),), "outside"),
        (scan(), ((395, 5),), "see"),
        (scan(), ((100, 200), (101, 200)), "20 px"),
        (scan(), (None, (101, 200)), "needs the corner"),
    ],
)
def test_a_useless_scan_is_named(depth, pixels, complaint):
    with pytest.raises(InputError, match=complaint):
        locate_surface(PANEL, [CAMERA], [depth], *pixels)


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the depth images in ../shared/data")
def test_a_real_floor_gives_the_robots_recorded_mount():
    camera, depth = Calibration.load(REAL / "calib/17.yaml"), read_depth(REAL / "depth/17.png")
    cell = PANEL.changed(surface={"width": 0.8, "height": 0.8})
    with pytest.raises(InputError, match="no plane"):  # chairs fill the middle
        locate_surface(cell, [camera], [depth])
    projection = camera.projection.copy()
    projection[1, 2] -= 288
    pose = locate_surface(cell, [Calibration(640, 192, projection)], [depth[288:]]).pose
    assert pose.position[2] == pytest.approx(0.429, abs=0.02)
    assert pose.rotation[2] == pytest.approx([0, -0.998, 0.060], abs=0.015)
