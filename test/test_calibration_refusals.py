"""Scans that contradict the workcell, or do not bear out a pose."""

import numpy as np
import pytest
from test_calibration_drift import TEXT, beyond, calibrate, depth, floor

from arepo_core import Workcell

PLACED = TEXT.replace("depth}", "depth, position: [0.5, 0.3, 1.5], orientation: [1, 0, 0, 0]}")
WALL = depth(floor)
SLAB = WALL * np.where(depth(lambda x, y: 0.001 * (beyond(x, y) > 0)) < WALL, 1.2, 1)


def rough(x, y):
    return 0.025 * np.sin(9 * x) * np.sin(11 * y)


def drum(x, y):
    return 0.3 * (np.hypot(x - 0.48, y - 0.32) < 0.36)


@pytest.mark.parametrize(
    ("image", "text", "complaint"),
    [
        (10 * SLAB, TEXT, "times the size, so check the depth's unit"),
        (SLAB / 10, TEXT, "times the size"),
        (1.3 * SLAB, PLACED, "1.3 times the size"),
        (SLAB, TEXT.replace("0.96, height: 0.64", "0.64, height: 0.96"), "exchange"),
        (SLAB, TEXT.replace("0.96", "0.6"), "--corner"),
        (4 * WALL, TEXT, "spans only"),
        (2 * WALL, PLACED, "but camera.position is 1.50 m"),
        (WALL / 10, TEXT, "unit"),
        (depth(rough), TEXT, "rms off its plane"),
        (depth(drum), TEXT, "off its plane"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_the_cause_is_named_and_the_file_is_spared(image, text, complaint, tmp_path, capsys):
    assert calibrate(tmp_path, image, text) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n"), (tmp_path / "cell.yaml").read_text()) == ("", 1, text)
    assert complaint in error


@pytest.mark.parametrize(
    ("image", "text", "distance"),
    [
        (SLAB, PLACED.replace("1.5]", "5]"), 1.4),  # the edges confirm the scale
        (SLAB, TEXT.replace("0.96", "1.05"), 1.4),
        (WALL, PLACED, 1.4),
        (4 * WALL, PLACED.replace("1.5]", "5.6]"), 5.6),
    ],
    ids=["a guessed pose", "a guessed size", "a wall", "a far wall"],
)
def test_a_fair_guess_is_replaced(image, text, distance, tmp_path):
    assert calibrate(tmp_path, image, text) == 0
    cell = Workcell.load(tmp_path / "cell.yaml")
    assert cell.camera.position[2] == pytest.approx(distance, abs=0.003)
    assert cell.surface.width == pytest.approx(0.96, abs=0.015)
