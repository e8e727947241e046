"""Reading the bags of every distribution, and writing one that survives its writer."""

import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from bag_making import make, messages_of, refusal, write_bag
from mcap.reader import SeekingReader
from rclpy.serialization import serialize_message
from std_msgs.msg import Float64

from arepo_core.errors import InputError
from arepo_ros import topics
from arepo_ros.bags.reader import Bag
from arepo_ros.bags.rescue import index_cut_file
from arepo_ros.bags.writer import BagWriter

FLOW = {"/flow": topics.FLOW}
DATA = Path(__file__).resolve().parents[2] / "shared/data"
# As each bag's metadata, or else its source, counts them.
COUNTS = {
    "rosbag2_bare_mcap/cmd_vel_only.mcap": 51,
    "rosbag2_images/images.bag": 3,
    "rosbag2_formats/no_metadata_mcap_split": 3177,
    "rosbag2_formats/v4_mcap_split": 6074,
    "rosbag2_formats/v4_mcap_talker": 20,
    "rosbag2_formats/v4_sqlite3_empty": 0,
    "rosbag2_formats/v4_sqlite3_split": 6074,
    "rosbag2_formats/v4_sqlite3_talker": 20,
    "rosbag2_formats/v4_zstd_file": 775,
    "rosbag2_formats/v4_zstd_message": 1127,
    "rosbag2_formats/v5_sqlite3": 150,
    "rosbag2_formats/v6_mcap": 5,
    "rosbag2_formats/v7_sqlite3": 7,
    "rosbag2_formats/v8_mcap_services": 10,
    "rosbag2_formats/v8_sqlite3_services": 10,
}


def copy_of(name, folder):
    """One that could be written to, so that a stray file would show."""
    source = DATA / name
    if not source.exists():
        pytest.skip(f"the public bag {source} is absent")
    for file in source.iterdir() if source.is_dir() else [source]:
        shutil.copyfile(file, folder / file.name)
    return folder if source.is_dir() else folder / source.name


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("name", COUNTS)
def test_a_public_bag_is_read_whole_left_alone_and_refused_with_its_topics(capsys, tmp_path, name):
    path = copy_of(name, tmp_path)
    before = contents(tmp_path)
    with Bag(path) as bag:
        entries = list(bag.entries(bag.topics))
        assert len(entries) == COUNTS[name]
        assert not [warning for warning in bag.warnings if "unchecked" not in warning]
        for entry in entries[:20]:
            if (kind := bag.topics[entry.topic].name).startswith(("std", "sensor", "geometry")):
                assert bag.decode(entry).__msgtype__ == kind
    line = refusal(capsys, "replay", path)
    assert all(entry.topic in line for entry in entries)
    assert contents(tmp_path) == before


def test_a_missing_split_is_named(tmp_path):
    (copy_of("rosbag2_formats/v4_mcap_split", tmp_path) / "wbag_2.mcap").unlink()
    with pytest.raises(InputError, match=r"wbag_2\.mcap"):
        Bag(tmp_path)


def test_messages_that_a_killed_recorder_left_in_sqlites_log_are_read(tmp_path):
    file = copy_of("rosbag2_formats/v5_sqlite3/rewriter_a_0.db3", tmp_path)
    database = sqlite3.connect(file)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("INSERT INTO messages SELECT NULL, topic_id, timestamp, data FROM messages")
    database.commit()
    before = contents(tmp_path)
    with Bag(file) as bag:
        assert len(list(bag.entries(bag.topics))) == 300
    assert contents(tmp_path) == before
    database.close()


def add_flows(writer, numbers):
    for number in numbers:
        writer.add("/flow", serialize_message(Float64(data=float(number))), number, number)
    writer.flush()


@contextmanager
def room_for(size):
    """What is done inside must fail for want of room, as no file may grow beyond `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def flows(folder):
    return [message.data for _, _, message in messages_of(folder)]


def indexed_flows(file, **span):
    """Through the index alone, as Foxglove and its kin read a long bag."""
    with file.open("rb") as stream:
        reader = SeekingReader(stream, validate_crcs=True)
        summary = reader.get_summary()
        assert len(summary.chunk_indexes) == summary.statistics.chunk_count > 0
        assert all(chunk.message_index_offsets for chunk in summary.chunk_indexes)
        (schema,) = summary.schemas.values()
        assert (schema.encoding, schema.data.split()) == ("ros2msg", [b"float64", b"data"])
        times = [message.log_time for _, _, message in reader.iter_messages(**span)]
    return times, summary.statistics.message_count


def read_by_us(path):
    with Bag(path) as bag:
        return [int(bag.decode(entry).data) for entry in bag.entries(bag.topics)], bag.cut_short


def test_messages_keep_their_order_though_their_times_jitter(tmp_path):
    with closing(BagWriter(tmp_path, FLOW, "")) as writer:
        add_flows(writer, [5, 4, 9])
        add_flows(writer, [8, 10])
    assert flows(tmp_path) == [5, 4, 9, 8, 10]


def test_a_reader_seeks_past_what_it_does_not_want(tmp_path):
    with closing(BagWriter(tmp_path, FLOW, "")) as writer:
        for first in range(0, 1000, 100):
            add_flows(writer, range(first, first + 100))
    file = tmp_path / "job_0.mcap"
    with file.open("r+b") as stream:  # a reader that went through the file would stumble here
        stream.seek(file.stat().st_size // 4)
        stream.write(b"\xff" * 5000)
    assert indexed_flows(file, starting_at=850, ending_before=853) == ([850, 851, 852], 1000)
    read, cut_short = read_by_us(tmp_path)
    assert (read, cut_short) == (list(range(200)), True)


def test_every_flush_outlives_a_full_disk_and_a_restart_and_gets_its_index(tmp_path):
    writer = BagWriter(tmp_path, FLOW, "first")
    add_flows(writer, range(1, 100))
    assert read_by_us(tmp_path) == (list(range(1, 100)), False)
    assert read_by_us(tmp_path / "job_0.mcap") == (list(range(1, 100)), True)

    with room_for((tmp_path / "job_0.mcap").stat().st_size + 20):
        add_flows(writer, range(100, 200))
    with room_for(0):
        add_flows(BagWriter(tmp_path, FLOW, "first"), [200])
    with closing(BagWriter(tmp_path, FLOW, "first")) as restarted:
        add_flows(restarted, [201])
    assert sorted(contents(tmp_path)) == ["job_0.mcap", "job_1.mcap", "metadata.yaml"]
    assert read_by_us(tmp_path) == ([*range(1, 100), 201], False)

    before = contents(tmp_path)
    with room_for(100):
        index_cut_file(tmp_path / "job_0.mcap")
    with pytest.raises(InputError, match="never overwrites"):
        BagWriter(tmp_path, FLOW, "second")
    assert contents(tmp_path) == before

    index_cut_file(tmp_path / "job_0.mcap")
    assert indexed_flows(tmp_path / "job_0.mcap") == (list(range(1, 100)), 99)
    assert flows(tmp_path) == [*range(1, 100), 201]


@pytest.mark.parametrize("room", [0, 900], ids=["for nothing", "for all but the metadata"])
def test_a_recording_begins_late_on_a_disk_that_was_full(tmp_path, room):
    with room_for(room):
        add_flows(BagWriter(tmp_path, FLOW, "first"), [1])
    with closing(BagWriter(tmp_path, FLOW, "first")) as writer:
        add_flows(writer, [2])
    assert flows(tmp_path) == [2]


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_a_file_that_is_cut_anywhere_gives_its_first_messages_or_a_refusal(tmp_path, storage):
    sent = [("flow", time, make("std_msgs/Float64", float(time))) for time in range(2000)]
    (file,) = write_bag(tmp_path / "bag", sent, storage).glob("bag.*")
    whole, cut, counts = file.read_bytes(), tmp_path / "50% #1?", []
    cut.write_bytes(whole)
    assert read_by_us(cut) == (list(range(2000)), False)
    for size in range(0, len(whole), len(whole) // 40 + 1):
        cut.write_bytes(whole[:size])
        with suppress(InputError):
            read, cut_short = read_by_us(cut)
            assert read == list(range(len(read)))
            assert cut_short or len(read) == 2000
            counts.append(len(read))
    assert max(counts) > 1800
