"""How fast bags replay, and in how much memory. It writes its own bags, about 300 MB of them.

python benchmarks/replay.py
"""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import tyro

from arepo_core import Workcell
from arepo_core.storage.user_files import shipped
from arepo_ros import topics
from arepo_ros.bags.bag_format import PREFIX, RECORDING
from arepo_ros.bags.reader import Bag
from arepo_ros.bags.simulated import write_simulated_bag
from arepo_ros.bags.writer import BagWriter
from arepo_ros.network import SIM_NAMESPACE

# In a process of its own, so that its memory and its start-up are the command's.
MEASURE = """
import contextlib, io, json, sys, time
from arepo_cli.main import main
with contextlib.redirect_stderr(io.StringIO()):
    main(["replay", "no bag"])  # the imports
loaded = time.process_time()
with contextlib.redirect_stdout(io.StringIO()) as output:
    assert main(["replay", sys.argv[1], "--json"]) == 0
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps([loaded, time.process_time(), int(peak) / 1e3, json.loads(output.getvalue())]))
"""


def measure(name: str, path: Path, runs: int) -> str:
    """By processor time, the best of `runs`."""
    with Bag(path) as bag:
        times = [entry.received for entry in bag.entries(bag.topics)]
    length = 1e-9 * (max(times) - min(times))
    command = [sys.executable, "-c", MEASURE, str(path)]
    outcomes = [json.loads(subprocess.check_output(command)) for _ in range(runs)]
    loaded, total, peak, result = min(outcomes, key=lambda outcome: outcome[1])
    decisions = result["decisions"] or {"same": 0, "compared": 0}
    return (
        f"| {name} | {length:.0f} | {length / (total - loaded):.1f} | {length / total:.1f} "
        f"| {peak:.0f} | {decisions['same']} of {decisions['compared']} |"
    )


def repeat_inputs(source: Path, folder: Path, times: int) -> None:
    """The inputs of `source` over and over, as one long job of someone else's controller."""
    stamped = topics.HEIGHTMAP, topics.POSE
    kept = {f"{SIM_NAMESPACE}/{t.name}": t for t in (*stamped, topics.VALVE, topics.FLOW_COMMAND)}
    writer = BagWriter(folder, kept | {f"{SIM_NAMESPACE}/recording": RECORDING}, "")
    with Bag(source) as bag:
        (notes,) = bag.entries({f"{PREFIX}{SIM_NAMESPACE}/recording"})
        entries = list(bag.entries({PREFIX + name for name in kept}))
    writer.add(notes.topic.removeprefix(PREFIX), notes.data, notes.received, notes.sent)
    length = math.ceil(1e-9 * (entries[-1].received - entries[0].received))
    for later in range(0, times * length, length):
        for stored, received, _, data in entries:
            topic = stored.removeprefix(PREFIX)
            if kept[topic] in stamped:  # a header's seconds follow the 4 bytes that open CDR
                seconds = int.from_bytes(data[4:8], "little") + later
                data = data[:4] + seconds.to_bytes(4, "little") + data[8:]
            writer.add(topic, data, received + later * 10**9, received + later * 10**9)
        writer.flush()
    writer.close()


def main(runs: int = 3, keep: Path | None = None) -> None:
    """The bags stay in the folder `keep`, if one is given, and are used again from there."""
    stereo = Workcell.load(shipped("config/panel.yaml"))
    heightmap = stereo.changed(camera={"input": "heightmap"})
    makers: dict[str, Callable[[Path], None]] = {
        "heightmaps": lambda bag: write_simulated_bag(bag, heightmap),
        "720p stereo": lambda bag: write_simulated_bag(bag, stereo, seconds=30),
        "ten times as long": lambda bag: repeat_inputs(bag.with_name("heightmaps"), bag, 10),
    }
    print("| Bag | Length, s | Times real time | With start-up | Peak MB | Decisions as recorded |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in makers.items():
            bag = (keep or Path(scratch)) / name
            if not bag.exists():
                make(bag)
            print(measure(name, bag, runs), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
