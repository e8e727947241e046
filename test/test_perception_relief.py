"""Large relief, things in the way, shifted rows and faint grain, on images drawn from formulas."""

import cv2
import numpy as np
import pytest
from test_perception import CELL, Shot, level, sand

from arepo_core.perception.pipeline import Perception
from arepo_core.perception.stereo import StereoMapper

DEFAULT = CELL.changed(camera={"height_range": None})
BOTH = pytest.mark.parametrize("stereo", [True, False], ids=["stereo", "depth"])


def watch(shots, stereo):
    """The heightmaps of one camera that takes four `shots` a second."""
    first = shots[0]
    perception = Perception(first.cell, [first.left, first.right][: 1 + stereo], first.pose)
    return [
        perception(frame / 4, *(shot.images if stereo else [shot.depth]))
        for frame, shot in enumerate(shots)
    ]


def with_plate(z, half_side=0.15, x=0.4, ground=0.0, cell=CELL):
    """Level ground, and a square plate at `z` that hides some of it."""
    shot, plate = Shot(level(ground), cell=cell), Shot(level(z), lambda a, b: sand(b, a))
    outline = Shot(
        level(z), lambda a, b: 255.0 * (np.maximum(abs(a - x), abs(b - 0.3)) < half_side)
    )
    for image, layer, mask in zip(shot.images, plate.images, outline.images, strict=True):
        image[mask > 128] = layer[mask > 128]
    shot.depth = np.where(outline.images[0] > 128, plate.depth, shot.depth)
    return shot


@pytest.mark.parametrize(
    "surface",
    [
        lambda x, y: -0.3 * np.exp(-((x - 0.4) ** 2 + (y - 0.3) ** 2) / 0.15),
        lambda x, y: 0.12 * np.sin(7 * x) * np.cos(6 * y),
    ],
    ids=["a hollow of 300 mm", "rock of 60 mm rms"],
)
def test_no_default_clips_rock(surface):
    shot = Shot(surface, cell=DEFAULT)
    shot.check(shot.stereo(), rms=0.0006)
    shot.check(shot.from_depth(), rms=0.0002)
    for stereo in (True, False):
        for heights in watch([shot] * 3, stereo):
            shot.check(heights, rms=0.0006)


@BOTH
@pytest.mark.parametrize("z", [0.3, 0.7])
def test_an_object_shows_within_a_second_and_for_as_long_as_it_stays(z, stereo):
    cell = CELL.changed(nozzle={"standoff": 0.5})
    bare, covered = Shot(level(0.0), cell=cell), with_plate(z, cell=cell)
    maps = watch([bare] + [covered] * 8 + [bare], stereo)
    for heights in maps[4:-1]:
        assert np.abs(heights[5:7, 6:9] - z).max() < 0.002
    bare.check(maps[-1])


@BOTH
def test_a_hollow_below_an_explicit_range_shows(stereo):
    shot = Shot(level(-0.2))
    shot.check(watch([shot], stereo)[0], rms=0.0006)


@BOTH
def test_a_lump_as_narrow_as_a_puff_shows_once_it_has_stood_still(stereo):
    maps = watch([with_plate(0.2, half_side=0.06, x=0.35)] * 5, stereo)
    assert np.nanmax(maps[0]) < 0.003
    assert np.nanmax(maps[-1]) == pytest.approx(0.2, abs=0.003)


@BOTH
@pytest.mark.parametrize(("ground", "lifts"), [(0.0, (0.3, 0.4)), (-0.3, (0.0, 0.1))])
def test_broad_dust_that_does_not_stand_still_is_not_surface(ground, lifts, stereo):
    clouds = [with_plate(z, ground=ground, cell=DEFAULT) for z in lifts]
    for heights in watch([Shot(level(ground), cell=DEFAULT)] + clouds * 4, stereo):
        assert np.nanmax(np.abs(heights - ground)) < 0.005


@pytest.mark.parametrize("drop", [1.0, 1.5, -2.5, 9.0])
def test_shifted_rows_are_measured_and_undone(drop):
    shot = Shot(right_shift=(0, drop))
    mapper = StereoMapper(shot.cell, shot.left, shot.right, shot.pose)
    shot.check(mapper(*shot.images))
    assert mapper.row_shift.largest == pytest.approx(drop, abs=0.15)


def test_rows_that_a_knock_has_slanted_are_undone_within_a_second():
    before, after = Shot(), Shot()
    slant = np.array([[1, 0, 0], [0.006, 1, 1.0]])
    after.images[1] = cv2.warpAffine(after.images[1], slant, after.images[1].shape[::-1])
    after.check(watch([before] + [after] * 4, stereo=True)[-1])


def test_faint_grain_is_matched_in_wider_windows():
    shot = Shot(texture=lambda x, y: 128 + (sand(x, y) - 128) / 18)
    errors = shot.stereo() - shot.truth
    assert np.isfinite(errors).mean() > 0.9
    assert np.nanstd(errors) < 0.002
