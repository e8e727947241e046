"""Writing a rosbag2 through mcap, so that a kill loses only what came since the last flush.

rosbags' own writer cannot flush, and does not keep when a message was sent.
"""

import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mcap.writer import CompressionType, Writer

from arepo_core.errors import InputError
from arepo_core.storage.writing import replace_file
from arepo_ros.bags.bag_format import PREFIX
from arepo_ros.bags.reader import METADATA, ROOT_KEY, typestore
from arepo_ros.bags.storage import Entry
from arepo_ros.topics import Topic, type_name

ID_KEY = "arepo_recording"
NEVER = {"sec": 9223372036, "nsec": 854775807}  # rosbag2's infinite duration


class BagWriter:
    """Writes one file of a bag, and keeps the bag's metadata up to date. Times are in ns.

    `topics` are by their full, live names, and are stored under PREFIX. A writer with the
    `recording` id of the bag in `folder` adds a file to it: that is a restart.
    """

    def __init__(self, folder: Path, topics: Mapping[str, Topic], recording: str) -> None:
        self._folder, self._recording = folder, recording
        self._earlier_files, self._counts = self._earlier_part()
        self._batch: list[Entry] = []
        self._added: dict[str, int] = {}  # each topic's last time
        self._count = self._first = self.latest = 0  # of the messages that were flushed

        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"job_{len(list(folder.glob('*.mcap')))}.mcap"
        self._file = self._path.open("xb")
        # Compressing camera images would take processor time from the job.
        self._mcap = Writer(self._file, compression=CompressionType.NONE)
        self._mcap.start("ros2", "arepo")
        self._channels: dict[str, int] = {}
        self._descriptions: dict[str, dict[str, object]] = {}
        store = typestore()
        for live_name, topic in topics.items():
            name, kind, qos = PREFIX + live_name, type_name(topic.type), [_offered(topic)]
            text, digest = store.generate_msgdef(kind, ros_version=2)[0], store.hash_rihs01(kind)
            schema = self._mcap.register_schema(kind, "ros2msg", text.encode())
            notes = {"offered_qos_profiles": json.dumps(qos), "topic_type_hash": digest}
            self._channels[name] = self._mcap.register_channel(name, "cdr", schema, notes)
            self._descriptions[name] = {
                "name": name,
                "type": kind,
                "serialization_format": "cdr",
                "offered_qos_profiles": qos,
                "type_description_hash": digest,
            }

    def add(self, topic: str, data: bytes, received: int, sent: int) -> None:
        """A time is raised, if need be, to keep the file and each topic in order."""
        raised = self._added[topic] = max(received, self.latest, self._added.get(topic, 0))
        self._batch.append(Entry(PREFIX + topic, raised, sent + raised - received, data))

    def flush(self) -> None:
        """If this raises OSError, the batch is lost and the writer is closed: make a new one."""
        batch, self._batch = sorted(self._batch, key=lambda entry: entry.received), []
        if not batch:
            return
        if is_first := not self._count:
            self._first = batch[0].received
        self.latest = batch[-1].received
        self._count += len(batch)
        self._counts.update(entry.topic for entry in batch)
        try:
            for topic, received, sent, data in batch:
                self._mcap.add_message(self._channels[topic], received, data, sent)
            self._mcap.flush()
            replace_file(self._folder / METADATA, self._metadata())
        except OSError:
            with suppress(OSError):
                self._file.close()
            if is_first:  # or a full disk would collect an empty file for every try
                self._path.unlink()
                (self._folder / f"{METADATA}.partial").unlink(missing_ok=True)
            raise

    def close(self) -> None:
        """Flush, and end the file with its index."""
        if not self._file.closed:
            self.flush()
            with self._file:
                self._mcap.finish()

    def _earlier_part(self) -> tuple[list[object], Counter[str]]:
        """The entries of the files that this recording has so far, and each topic's count."""
        with suppress(OSError, ValueError, LookupError, TypeError):  # it is not one of ours
            earlier = json.loads((self._folder / METADATA).read_bytes())[ROOT_KEY]
            if self._recording and earlier["custom_data"][ID_KEY] == self._recording:
                counted = earlier["topics_with_message_count"]
                counts = {it["topic_metadata"]["name"]: it["message_count"] for it in counted}
                return earlier["files"], Counter(counts)
        check_unused(self._folder)
        return [], Counter()

    def _metadata(self) -> bytes:
        this = {"path": self._path.name, "message_count": self._count}
        files: list = [*self._earlier_files, this | _timing(self._first, self.latest)]
        began = files[0]["starting_time"]["nanoseconds_since_epoch"]
        information = {
            "version": 9,
            "storage_identifier": "mcap",
            **_timing(began, max(self.latest, began)),
            "message_count": self._counts.total(),
            "topics_with_message_count": [
                {"topic_metadata": topic, "message_count": self._counts[name]}
                for name, topic in self._descriptions.items()
            ],
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [file["path"] for file in files],
            "files": files,
            "custom_data": {ID_KEY: self._recording},
            "ros_distro": os.environ.get("ROS_DISTRO", "kilted"),
        }
        # JSON is YAML, and a hundred times quicker to write.
        return json.dumps({ROOT_KEY: information}, indent=2).encode()


def check_unused(folder: Path) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already, and a recording never overwrites anything")


def _timing(first: int, last: int) -> dict[str, object]:
    return {
        "starting_time": {"nanoseconds_since_epoch": first},
        "duration": {"nanoseconds": last - first},
    }


def _offered(topic: Topic) -> dict[str, object]:
    return {
        "history": "keep_last",
        "depth": topic.depth,
        "reliability": "reliable",
        "durability": "transient_local" if topic.latched else "volatile",
        "deadline": NEVER,
        "lifespan": NEVER,
        "liveliness": "automatic",
        "liveliness_lease_duration": NEVER,
        "avoid_ros_namespace_conventions": False,
    }
