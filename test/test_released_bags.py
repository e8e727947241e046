"""A bag that release 0.1.0 recorded of its own demo, and the figures that it reported of it."""

import json
import tarfile
from pathlib import Path

import pytest
from bag_making import replay
from rosbags.rosbag2 import Reader

from arepo_ros.bags.reader import Bag

RELEASED = Path(__file__).parent / "released"
THEN = json.loads((RELEASED / "bag_figures.json").read_text())
# Today's name for each figure. The release called the height above the reference a thickness.
NAMES = {
    "rrms_mm": "rrms_mm",
    "rt_mm": "rt_mm",
    "mean_thickness_mm": "mean_thickness_mm",
    "min_thickness_mm": "min_height_mm",
    "in_tolerance_percent": "in_tolerance_percent",
}


@pytest.fixture
def bag(tmp_path):
    (tmp_path / "bag").mkdir()
    with tarfile.open(RELEASED / "bag.tar.xz") as archive:
        for name in ("bag/metadata.yaml", "bag/job_0.mcap"):
            (tmp_path / name).write_bytes(archive.extractfile(name).read())
    return tmp_path / "bag"


def test_every_message_is_read_and_decoded(bag):
    with Reader(bag) as reader:
        stored = [(link.topic, time, data) for link, time, data in reader.messages()]
    with Bag(bag) as opened:
        entries = list(opened.entries({topic for topic, _, _ in stored}))
        kinds = {opened.decode(entry).__msgtype__ for entry in entries}
        assert (opened.cut_short, opened.warnings) == (False, [])
    assert [(it.topic, it.received, it.data) for it in entries] == stored
    assert {"arepo/msg/Belief", "arepo/msg/Decision", "arepo/msg/Status"} <= kinds


def test_the_report_says_what_the_release_said(capsys, tmp_path, monkeypatch, bag):
    monkeypatch.setattr("arepo_report.page.FRAMES", 2)
    replay(capsys, bag, "--report", tmp_path / "report")
    now = json.loads((tmp_path / "report/figures.json").read_text())

    same = "decision_ms", "waste_percent", "scan_frames", "scanned_percent"
    same += "within_tolerance", "finished", "basis", "exact_order", "recorded_model_hash"
    assert {key: now[key] for key in same} == pytest.approx({key: THEN[key] for key in same})
    assert now["duration_s"] == pytest.approx(THEN["duration_s"], abs=0.01)
    assert (now["verdict"], now["faults"]) == ("rejected", THEN["faults"])
    assert now["decisions"]["compared"] == THEN["decisions"]["compared"]
    assert all("not at hand" in warning for warning in now["warnings"])

    for basis, slack in {"truth": 1e-3, "scan": 0.1, "estimate": 0.1}.items():
        figures = now["by_basis"][basis]
        renamed = {old: figures[new] for old, new in NAMES.items()}
        expected = {old: THEN["by_basis"][basis][old] for old in NAMES}
        assert renamed == pytest.approx(expected, abs=slack)
        # The release took the volume from the estimated flow, and was 13 points off the truth.
        assert figures["waste_percent"] == pytest.approx(THEN["waste_percent"], abs=2)

    for spot, old in zip(now["spots"], THEN["spots"], strict=True):
        assert (spot["kind"], spot["x"], spot["y"]) == (old["kind"], old["x"], old["y"])
        assert spot["area_m2"] == pytest.approx(old["area_m2"])
        assert spot["height_mm"] == pytest.approx(old["thickness_mm"], abs=1e-3)
