"""Recording someone else's cell through the real graph."""

import resource
import time
from contextlib import closing

import psutil
from arepo.msg import Status
from bag_making import messages_of, refusal, replay, write_workcell
from mcap.reader import SeekingReader
from plant import AREPO, Peer, Plant, node_process, ros, running
from std_msgs.msg import Bool

from arepo_ros.bags.graphs import with_recorder
from arepo_ros.bags.reader import Bag
from arepo_ros.launching.graph import real_graph
from arepo_ros.launching.launcher import command_line


def count_of(bag, topic):
    """So far. The recorder may be in the middle of a write."""
    if not (bag / "metadata.yaml").exists():
        return 0
    with closing(Bag(bag)) as opened:
        return sum(1 for _ in opened.entries({f"/recorded/arepo/{topic}"}))


def test_a_job_is_recorded_and_outlives_a_full_disk_and_a_killed_recorder(capsys, tmp_path):
    cell, bag = write_workcell(tmp_path), tmp_path / "bag"
    command = [*AREPO, "run", "--workcell", str(cell), "--record", str(bag)]
    with ros(), running(command) as launcher:
        plant, statuses = Plant(), []
        plant.create_subscription(Status, "status", statuses.append, 100)

        def spray_until(condition):
            """A loaded machine may cause a fault, after which an operator carries on."""
            plant.wait_for(lambda: plant.wait(0.3) or plant.spray() or condition())

        plant.wait_for(lambda: plant.wait(0.3) or count_of(bag, "heightmap") > 0)
        plant.wait_for(lambda: plant.wait(0.3) or count_of(bag, "intake") > 0)
        spray_until(lambda: statuses[-1].progress > 0.15)
        recorder = node_process(launcher, "recorder")
        size = (bag / "job_0.mcap").stat().st_size
        recorder.rlimit(psutil.RLIMIT_FSIZE, (size + 1000, resource.RLIM_INFINITY))
        spray_until(lambda: statuses[-1].progress > 0.25)
        assert recorder.status() != psutil.STATUS_ZOMBIE
        recorder.kill()

        with Bag(bag / "job_0.mcap") as cut:
            heard = {topic.removeprefix("/recorded/arepo/") for topic in cut.topics}
        assert heard >= {"recording", "heightmap", "nozzle/pose", "agent_2/proposal", "decision"}
        result = replay(capsys, bag / "job_0.mcap")
        assert result["mean_thickness_mm"] > 2
        assert not result["other_model"]
        assert result["decisions"]["compared"] > 0
        assert result["exact_order"]
        # The camera is best effort, so a loaded machine may lose a frame. Replay must then say so.
        warned = any("may differ" in warning for warning in result["warnings"])
        assert warned or result["decisions"]["same"] == result["decisions"]["compared"]

        before = count_of(bag, "nozzle/pose")
        plant.wait_for(lambda: plant.wait(0.3) or count_of(bag, "nozzle/pose") > before)
        assert launcher.poll() is None
    assert len(list(bag.glob("*.mcap"))) > 1
    assert len(messages_of(bag)) >= before  # other readers open it, so every file is whole
    assert "never overwrites" in refusal(capsys, *command[len(AREPO) :])


def test_a_kill_costs_a_second_at_most_and_the_next_recorder_indexes_the_file(tmp_path):
    bag, sent = tmp_path / "bag", []
    graph = with_recorder(real_graph(write_workcell(tmp_path)), bag)
    command = command_line(graph, graph.nodes[0], "error")
    with ros():
        peer = Peer(graph.namespace)
        publisher = peer.create_publisher(Bool, "nozzle/valve", 500)

        def send():
            publisher.publish(Bool())
            sent.append(time.time())

        peer.create_timer(0.02, send)
        with running(command) as recorder:
            peer.wait_for(lambda: peer.wait(0.3) or count_of(bag, "nozzle/valve") > 50)
            peer.wait(1.1)
            recorder.kill()
            killed_at = time.time()
        with Bag(bag) as opened:
            kept = [1e-9 * it.sent for it in opened.entries({"/recorded/arepo/nozzle/valve"})]
            assert opened.warnings == []
        assert len(kept) >= sum(kept[0] < at < killed_at - 1.0 for at in sent)

        with running(command):
            peer.wait_for(lambda: peer.wait(0.3) or count_of(bag, "nozzle/valve") > len(kept))
    counts = []
    for name in ("job_0.mcap", "job_1.mcap"):
        with (bag / name).open("rb") as file:
            reader = SeekingReader(file, validate_crcs=True)
            assert reader.get_summary().chunk_indexes
            counts.append(len(list(reader.iter_messages("/recorded/arepo/nozzle/valve"))))
    assert counts[0] == len(kept)
    assert counts[1] > 0
