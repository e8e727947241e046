"""The report's figures and files, on jobs whose answers are known."""

import csv
import json
import tracemalloc
from dataclasses import replace

import numpy as np
import open3d
import pytest

from arepo_core import Workcell
from arepo_core.control.navigator import Belief
from arepo_core.files import shipped
from arepo_sim.report import write_report
from arepo_sim.report_figures import assess
from arepo_sim.report_log import JobLog

CELL = Workcell.load(shipped("config/panel.yaml"))
FLAT = np.zeros((32, 32), np.float32)
EVEN = FLAT + 0.05


def believe(log, time, heights):
    belief = Belief(heights.copy(), FLAT + 0.001, FLAT * np.nan, 0.0016, 0.5, 0.0, FLAT, FLAT)
    log.note_belief(time, belief)
    if log.spraying:
        log.note_decision(np.array([0.2, 0.3, 0.5]), 0.0, 0.004)


def sprayed(estimate, frames=(), cell=CELL, seconds=100):
    """A job that the controller believes to end as `estimate`, followed by `frames`."""
    log = JobLog(cell)
    believe(log, 0.0, FLAT)
    log.note_valve(1.0, True)
    for step in range(1, seconds + 1):
        log.note_pose((0.8, 1.6 * step / seconds))
        believe(log, 1.0 + step, estimate * step / seconds)
    log.note_valve(1.0 + seconds, False)
    for number, frame in enumerate(frames):
        log.note_frame(2.0 + seconds + number, frame)
    return log


def test_a_clear_scan_overrules_the_estimate_and_its_spots_are_placed():
    scan = EVEN.copy()
    scan[2:4, 10] = 0.043, 0.040
    scan[20, 30] = 0.058
    scan[25, 5] = np.nan  # behind the arm
    estimate = EVEN.copy()
    estimate[25, 5] = 0.042
    result = assess(sprayed(estimate, [scan] * 3).record())

    assert (result["basis"], result["within_tolerance"]) == ("scan", False)
    assert result["min_thickness_mm"] == pytest.approx(40)
    assert result["by_basis"]["estimate"]["min_thickness_mm"] == pytest.approx(42)
    assert result["in_tolerance_percent"] == pytest.approx(100 * 1020 / 1024)
    assert result["waste_percent"] == pytest.approx(100 * (0.16 / 0.128 - 1), abs=0.1)
    assert [tuple(spot.values()) for spot in result["spots"]] == [
        ("thin", 0.525, 0.175, pytest.approx(40), pytest.approx(0.005), "scan"),
        ("thin", 0.275, 1.275, pytest.approx(42), pytest.approx(0.0025), "estimate"),
        ("thick", 1.525, 1.025, pytest.approx(58), pytest.approx(0.0025), "scan"),
    ]


@pytest.mark.parametrize("frames", [[], [EVEN] * 2, [np.where(np.tri(32), np.nan, EVEN)] * 9])
def test_too_few_or_dusty_frames_are_no_final_scan(frames):
    result = assess(sprayed(EVEN, frames).record())
    assert (result["basis"], result["within_tolerance"]) == ("estimate", True)


def test_the_next_panel_is_not_taken_for_this_one():
    log = sprayed(EVEN, [EVEN] * 16 + [FLAT] * 40)
    believe(log, 200.0, FLAT)
    figures = assess(log.record())["by_basis"]
    assert [it["mean_thickness_mm"] for it in figures.values()] == pytest.approx([50, 50])


def test_a_long_job_keeps_little_more_than_a_short_one():
    def kept(seconds):
        tracemalloc.start()
        log = sprayed(EVEN, seconds=seconds)
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert log.record().snapshots[-1].time == seconds
        return size

    assert kept(4000) < 1.5 * kept(500)


def test_a_long_path_thins_out_and_is_followed_to_its_end(monkeypatch):
    monkeypatch.setattr("arepo_sim.report_log.MAX_PATH_POINTS", 20)
    path = sprayed(EVEN, seconds=200).record().path[:-1]
    steps = np.diff(path[:, 1])
    assert steps[0] < 0.05 < steps.max() < 0.12


def test_the_files_agree_and_the_page_stands_alone_and_keeps_text_as_text(tmp_path):
    window = {"x": 0.4, "y": 0.4, "width": 0.2, "height": 0.1}
    ridged = EVEN + 0.001 * (-1) ** np.arange(32)
    log = sprayed(ridged, cell=CELL.changed(surface={"openings": [window]}), seconds=4)
    job = replace(log.record(), faults=[(2.0, "<b>late</b>")])
    result = assess(job) | {"bag": "=1+1", "warnings": ["</p><img src=x>"]}
    assert result["rrms_mm"] == pytest.approx(1.0)

    settings = {"Workcell": "<script>{{ 7 * 7 }}.yaml"}
    page = write_report(job, result, tmp_path, settings).read_text()
    assert "&lt;script&gt;{{ 7 * 7 }}.yaml" in page
    assert "&lt;b&gt;late" in page
    assert "<img src=x>" not in page
    assert "://" not in page
    assert "no clear final scan confirms it" in page
    assert json.loads((tmp_path / "figures.json").read_text()) == result
    (row,) = csv.DictReader((tmp_path / "figures.csv").read_text().splitlines())
    assert (row["bag"], float(row["rt_mm"])) == ("./=1+1", result["rt_mm"])

    mesh = open3d.io.read_triangle_mesh(tmp_path / "surface.ply")
    x, _, z = np.asarray(mesh.vertices).T
    assert len(z) == 1024 - 8
    assert z == pytest.approx(0.05 + 0.001 * (-1) ** (x // 0.05))
    assert (np.asarray(mesh.vertex_normals)[:, 2] > 0.9).all()
