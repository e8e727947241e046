import json

import numpy as np
import pytest
from PIL import Image
from reference import PANEL, panel

from arepo_cli.main import main
from arepo_sim.forecast import forecast
from arepo_sim.forecast.obstacles import obstacles

SMALL = panel(1.0, 0.8)


def run(tmp_path, cell, *options):
    (tmp_path / "cell.yaml").write_text(cell.model_dump_json())
    files = ["--workcell", str(tmp_path / "cell.yaml"), "--picture", str(tmp_path / "path.png")]
    return main(["plan", *files, "--jobs", "2", *options])


def test_a_deeper_scan_takes_the_concrete_and_the_time_that_fill_it(tmp_path, capsys):
    cell = PANEL.changed(surface={"tolerance": 0.012}, spray={"rebound": 0.2})
    np.save(tmp_path / "scan.npy", np.full((50, 50), -0.03))
    options = "--scan", str(tmp_path / "scan.npy"), "--scenario", "steady", "--json"
    assert run(tmp_path, cell, *options) == 0
    result = json.loads(capsys.readouterr().out)
    # The benchmark's best dwell pattern loses 26% at the edges.
    assert result["volume_m3"] == pytest.approx(1.26 * 1.6**2 * 0.08 / 0.8, rel=0.06)
    assert 1 < result["duration_s"] / (result["volume_m3"] / 0.0016) < 1.8
    assert 0.3 < result["rrms_mm"] < 3
    assert (result["accepted_percent"], result["obstacles"]) == (100, [])
    assert np.asarray(Image.open(result["picture"])).std() > 10


def test_a_pump_that_is_too_strong_is_named_and_its_remedy_tried(tmp_path, capsys):
    cell = SMALL.changed(surface={"tolerance": 0.003}, spray={"flow": 0.007, "min_flow": None})
    assert run(tmp_path, cell) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "Passes 0% of jobs" in printed
    assert "one pass at the lowest flow lays 41.7 mm" in printed  # 0.007 / (0.8 * 0.21)
    assert "With spray.min_flow 0.00025" in printed


@pytest.mark.parametrize(
    ("settings", "bump", "name"),
    [
        ({}, 0.07, "high_rock"),
        ({}, -0.04, "sharp_relief"),
        ({}, 0.2, "site"),
        ({"nozzle": {"overtravel": 0}, "surface": {"tolerance": 0.002}}, 0, "overtravel"),
        ({"camera": {"noise": 0.015}}, 0, "noisy_camera"),
    ],
)
def test_what_prevents_a_pass_is_named(settings, bump, name):
    rock = np.zeros(SMALL.surface.shape, np.float32)
    rock[7:9, 8:11] = bump
    expected = forecast(SMALL.changed(**settings), rock, jobs=1)
    assert expected.accepted_percent == 0
    assert name in [obstacle.name for obstacle in obstacles(expected)]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--scenario", "oval"], "choose from dust-1"), (["--scan", "none.npy"], "cannot read scan")],
)
def test_bad_input_gets_one_line(tmp_path, capsys, options, message):
    assert run(tmp_path, SMALL, *options) == 2
    assert message in capsys.readouterr().err
