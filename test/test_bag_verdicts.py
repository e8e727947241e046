"""The verdict and the waste of jobs that went wrong, and of recordings that did."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from bag_making import refusal, replay, write_bag, write_workcell
from mcap.writer import CompressionType, Writer
from painting import EPOCH, EVEN_FLOW, SECONDS, Painting, X, Y, time_of
from plant import FLOW, SIGMA, WORKCELL

from arepo_cli.main import main
from arepo_ros.bags.reader import Bag

CELL = WORKCELL.replace(f"flow: {FLOW}", f"flow: {EVEN_FLOW}")
SLAB = np.s_[4:9, 4:9]


@pytest.fixture
def judge(capsys, tmp_path):
    def judge(messages, *arguments, cell=CELL, **settings):
        bag = write_bag(tmp_path / f"bag-{len(list(tmp_path.iterdir()))}", messages, **settings)
        return replay(capsys, bag, "--workcell", write_workcell(tmp_path, cell), *arguments)

    return judge


@pytest.fixture(scope="module")
def good():
    return Painting().spray().finish()


def outcome(result):
    assert result["within_tolerance"] == (result["verdict"] == "accepted")
    return result["verdict"], result["finished"]


def assert_as_sprayed(result, job):
    assert outcome(result) == ("accepted", True)
    assert result["duration_s"] == pytest.approx(SECONDS, abs=0.2)
    assert result["waste_percent"] == pytest.approx(job.waste_percent, abs=4)
    for figures in result["by_basis"].values():
        assert figures["mean_thickness_mm"] == pytest.approx(1e3 * job.heights.mean(), abs=0.3)


@pytest.mark.parametrize("state", [None, "ready"], ids=["theirs", "ours"])
@pytest.mark.parametrize("mishap", ["slab", "lump", "leak"])
def test_what_happens_after_the_end_undoes_a_pass(judge, state, mishap):
    job = Painting(state).spray().finish().wait(2)
    job.xy = 0.26, 0.26
    job.heights[SLAB] += {"slab": -0.03, "lump": 0.15, "leak": 0.0}[mishap]
    job.wait(3, leak=mishap == "leak")
    narrow = CELL.replace("input: heightmap", "input: heightmap, height_range: [-0.03, 0.09]")
    result = judge(job.messages, cell=narrow)
    assert outcome(result) == ("rejected", True)
    assert f"mm too {'thin' if mishap == 'slab' else 'thick'} at x = " in result["reason"]
    if mishap != "leak":
        assert result["rt_mm"] == pytest.approx(1e3 * np.ptp(job.heights), abs=2)


def test_a_slab_that_falls_out_of_sight_is_not_accepted(judge):
    job = Painting().spray()
    job.heights[SLAB], job.hidden[SLAB] = 0.0, True
    result = judge(job.finish().messages)
    assert outcome(result) == ("unverified", True)
    assert "25 of 384 cells were not seen" in result["reason"]
    assert "x = 0.26 m, y = 0.26 m" in result["reason"]


def test_a_camera_that_freezes_after_one_clear_frame_verifies_nothing(judge, good):
    frames = [it for topic, _, it in good.messages if topic == "heightmap"]
    late = {id(it) for it in frames if it.header.stamp.sec >= EPOCH + SECONDS + 2}
    frozen = [
        (topic, ns, replace(it, data=frames[-1].data) if id(it) in late else it)
        for topic, ns, it in good.messages
    ]
    assert outcome(judge(frozen)) == ("unverified", True)


def test_the_controllers_last_word_on_each_job_counts(judge):
    job = Painting("ready").spray().finish().enter("done", verdict="unverified", reason="moved")
    job.heights[:] = 0
    job.wait(2).spray().finish().enter("fault", reason="material keeps landing")
    job.heights[:] = 0
    job.wait(2).spray(share=0.3).enter("paused", 2).enter("ready", cancelled=True)
    job.heights[:] = 0
    job.wait(2).spray(share=0.3).enter("fault", reason="no pose")
    job.spray(share=0.3).enter("paused", 2)
    results = judge(job.messages)["results"]
    assert [(*outcome(it), it["reason"].split(";")[0]) for it in results] == [
        ("unverified", True, "moved"),
        ("fault", False, "material keeps landing"),
        ("rejected", False, "the job was given up before it was finished"),
        ("unverified", False, "the recording ends before the job was finished"),
    ]


def test_a_start_on_a_fresh_panel_begins_another_job(judge):
    job = Painting("ready").spray(share=0.5).enter("paused", 2)
    half, job.heights[:], job.sprayed = 1e3 * job.heights.mean(), 0, 0
    first, second = judge(job.wait(2).spray().finish().messages)["results"]
    assert outcome(first) == ("rejected", False)
    assert first["mean_thickness_mm"] == pytest.approx(half, abs=0.3)
    assert_as_sprayed(second, job)


def test_a_leak_under_thick_dust_is_no_pass(judge):
    job = Painting(meter=1.0).spray().finish()
    job.xy, job.hidden[:] = (0.26, 0.26), True
    result = judge(job.wait(4, leak=1.0).messages)
    assert outcome(result) == ("unverified", True)
    assert "material keeps landing" in result["reason"]


def test_a_surface_that_start_would_refuse_is_judged_all_the_same(judge):
    job = Painting()
    job.heights[SLAB] = 0.2
    result = judge(job.wait(3).spray().finish().messages)
    assert outcome(result) == ("rejected", True)
    assert result["mean_thickness_mm"] == pytest.approx(30, abs=0.5)


def test_a_recorded_pass_is_judged_anew_by_another_workcell(judge):
    messages = Painting("ready").spray().finish().messages
    assert judge(messages)["reason"] == "as recorded"
    thicker = CELL.replace("target_thickness: 0.03", "target_thickness: 0.04")
    assert outcome(judge(messages, cell=thicker)) == ("rejected", True)


@pytest.mark.parametrize(
    ("flow", "meter", "evidence"),
    [
        (3.0, None, "camera"),
        (0.3, None, "camera"),
        (3.0, 1.0, "meter"),
        (1.0, 60_000.0, "camera"),
        (1.0, 0.0, "camera"),
        (1.0, 0.7, "camera"),
        (1.0, 2.0, "camera"),
    ],
)
def test_the_waste_is_right_whatever_the_flow_and_the_meter(judge, flow, meter, evidence):
    job = Painting(meter=meter).spray(flow).finish()
    result = judge(job.messages)
    assert (result["waste_evidence"], result["metered"]) == (evidence, evidence == "meter")
    assert result["waste_percent"] == pytest.approx(job.waste_percent, rel=0.03)


@pytest.mark.parametrize("state", [None, "ready"], ids=["theirs", "ours"])
def test_what_is_sprayed_beside_the_panel_counts_at_the_commanded_flow(judge, state):
    job = Painting(state).spray(slow_lanes=(0, 8, 9)).finish()
    result = judge(job.messages, cell=CELL.replace("flow:", f"min_flow: {EVEN_FLOW / 4}, flow:"))
    assert job.sprayed < 0.85 * EVEN_FLOW * SECONDS
    assert result["volume_m3"] == pytest.approx(job.sprayed, rel=0.03)


def test_a_start_that_mends_a_layer_or_only_inspects_it_reports_the_whole_layer(judge):
    job = Painting("ready").spray()
    job.heights -= 0.008 * np.exp(-((X - 0.5) ** 2 + (Y - 0.3) ** 2) / (2 * SIGMA**2))
    job.finish("rejected").wait(1)
    first_job = len(job.messages)
    job.wait(1).puff((0.5, 0.3), 0.1).finish().enter("approaching", 1).finish()

    first, mend, look = judge(job.messages)["results"]
    assert [it["verdict"] for it in (first, mend, look)] == ["rejected", "accepted", "accepted"]
    assert (first["continues_layer"], len(mend["stages"]), look["stages"]) == (False, 2, [])
    for result in mend, look:
        assert result["continues_layer"]
        assert result["mean_thickness_mm"] == pytest.approx(1e3 * job.heights.mean(), abs=0.3)
        assert result["waste_percent"] == pytest.approx(job.waste_percent, abs=4)

    alone, _ = judge(job.messages[first_job:])["results"]
    assert (alone["verdict"], alone["continues_layer"]) == ("accepted", True)
    assert alone["mean_thickness_mm"] is alone["waste_percent"] is None
    assert alone["mean_height_mm"] == pytest.approx(1e3 * job.heights.mean(), abs=0.3)


def test_a_slab_that_fell_counts_as_waste(judge):
    job = Painting().spray().finish()
    job.heights[:8, :12] = 0
    result = judge(job.wait(2).messages)
    assert result["waste_percent"] == pytest.approx(job.waste_percent, rel=0.03)


@pytest.mark.parametrize("lost", [(10, 99), (10, 23), (10, 15), (0, 10)])
def test_a_recording_that_lacks_part_of_the_job_claims_no_waste(judge, lost):
    messages = Painting("ready").spray().finish().wait(1).messages
    result = judge([it for it in messages if not lost[0] <= 1e-9 * it[1] - EPOCH < lost[1]])
    assert result["waste_percent"] is None
    if lost[0]:
        assert outcome(result) == ("unverified", False)
    else:
        assert result["mean_thickness_mm"] is None
        assert result["mean_height_mm"] == pytest.approx(30, abs=0.5)


@pytest.mark.parametrize("state", [None, "ready"], ids=["theirs", "ours"])
def test_a_file_that_is_cut_after_the_end_is_no_pass(capsys, tmp_path, state):
    bag = write_bag(tmp_path / "bag", Painting(state).spray().finish().wait(6).messages, "MCAP")
    os.truncate(bag / "bag.mcap", int(0.85 * (bag / "bag.mcap").stat().st_size))
    result = replay(capsys, bag, "--workcell", write_workcell(tmp_path, CELL))
    assert (*outcome(result), result["scanned_percent"]) == ("unverified", False, 100)

    os.truncate(bag / "bag.mcap", 200)
    line = refusal(capsys, "replay", bag, "--workcell", tmp_path / "cell.yaml")
    assert "cut short" in line
    assert "--remap" not in line


@pytest.mark.parametrize("compression", CompressionType)
def test_the_start_of_a_cut_chunk_is_read(tmp_path, compression):
    path, random = tmp_path / "cut.mcap", np.random.default_rng(0)
    sent = [random.bytes(1000) for _ in range(900)]
    with path.open("wb") as file:
        writer = Writer(file, compression=compression)
        writer.start()
        channel = writer.register_channel("a", "cdr", writer.register_schema("b", "ros2msg", b""))
        for time, data in enumerate(sent):
            writer.add_message(channel, time, data, time)
        writer.finish()
    os.truncate(path, 600_000)
    with Bag(path) as bag:
        read = [entry.data for entry in bag.entries({"/a"})]
        assert bag.cut_short
    assert len(read) > 400
    assert read == sent[: len(read)]


@pytest.mark.parametrize(
    "recorder",
    [
        lambda t: 1.7e9 + t / 0.5,
        lambda t: EPOCH + t / 0.97,
        lambda t: 1.7e9 + t / 3,
        lambda t: 1.7e9 + t + 30 * (t > 10) + max(t - 15, 0),
        lambda t: EPOCH + t - 1,
    ],
    ids=["slow", "drifting", "fast", "halting", "behind"],
)
def test_the_stamps_count_whatever_the_recorders_clock(judge, good, recorder):
    timed = [
        (topic, round(1e9 * recorder(1e-9 * ns - EPOCH)), it) for topic, ns, it in good.messages
    ]
    assert_as_sprayed(judge(timed), good)


@pytest.mark.parametrize(
    "camera", [lambda t: t + 37, lambda t: t - 3, lambda t: 2 * t - EPOCH + 0.5]
)
def test_a_camera_on_its_own_clock(judge, good, camera):
    def restamped(topic, ns, it):
        if topic == "heightmap":
            it = replace(it, header=replace(it.header, stamp=time_of(camera(1e-9 * ns))))
        return topic, ns, it

    result = judge([restamped(*entry) for entry in good.messages])
    assert "another clock" in result["warnings"][0]
    assert_as_sprayed(result, good)


@pytest.mark.parametrize(("name", "storage"), [("tcp", "MCAP"), ("/tcp", "SQLITE3")])
def test_topics_without_a_slash(judge, good, name, storage):
    messages = [(topic.replace("nozzle/pose", "tcp"), *rest) for topic, *rest in good.messages]
    result = judge(messages, "--remap", f"nozzle/pose:={name}", storage=storage, namespace="")
    assert_as_sprayed(result, good)


def test_an_interrupted_report_leaves_no_earlier_pass(monkeypatch, capsys, tmp_path, good):
    bag, folder = write_bag(tmp_path / "bag", good.messages), tmp_path / "report"
    options = ["--workcell", write_workcell(tmp_path, CELL), "--report", folder]
    monkeypatch.setattr("arepo_report.page.FRAMES", 2)
    replay(capsys, bag, bag, *options)
    (folder / "notes.txt").write_text("mine")
    assert "no such" in refusal(capsys, "replay", tmp_path / "misspelt", *options)
    assert json.loads((folder / "job-2/figures.json").read_text())["verdict"] == "accepted"

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("arepo_ros.bags.review.assess", interrupt)
    assert main(["replay", *map(str, [bag, *options])]) == 130
    assert [path.name for path in folder.rglob("*.*")] == ["notes.txt"]
