"""A rosbag2 that is whole after every flush, however its writer ends.

The usual writers finish a file only as they close it. This one puts MCAP's summary and footer
behind every batch of messages, and writes the next batch over them.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.writer import MCAP0_MAGIC

from arepo_core.policy.model import replace_file
from arepo_ros.bags.contents import PREFIX
from arepo_ros.bags.definitions import typestore
from arepo_ros.bags.recorder_graph import check_unused
from arepo_ros.topics import Topic, type_name

METADATA, ROOT_KEY = "metadata.yaml", "rosbag2_bagfile_information"
ID_KEY = "arepo_recording"
NEVER = {"sec": 9223372036, "nsec": 854775807}


class BagWriter:
    """`topics` are by their full, live names, and are stored under PREFIX. Times are in ns.

    A writer with the `recording` id of the bag in `folder` adds a file to it: that is a restart.
    """

    def __init__(self, folder: Path, topics: Mapping[str, Topic], recording: str) -> None:
        self._folder, self._recording = folder, recording
        self._earlier = self._earlier_part()
        store = typestore()
        self._ids = {name: number for number, name in enumerate(topics, 1)}
        self._topics: dict[str, dict[str, Any]] = {}
        declarations: list[Any] = []
        for name, topic in topics.items():
            kind, number = type_name(topic.type), self._ids[name]
            digest, qos = store.hash_rihs01(kind), [_offered(topic)]
            text = store.generate_msgdef(kind, ros_version=2)[0]
            notes = {"offered_qos_profiles": json.dumps(qos), "topic_type_hash": digest}
            declarations += [
                records.Schema(id=number, name=kind, encoding="ros2msg", data=text.encode()),
                records.Channel(number, PREFIX + name, "cdr", notes, number),
            ]
            self._topics[PREFIX + name] = {
                "name": PREFIX + name,
                "type": kind,
                "serialization_format": "cdr",
                "offered_qos_profiles": qos,
                "type_description_hash": digest,
            }
        declarations.sort(key=lambda record: isinstance(record, records.Channel))
        self._declarations = _encode(declarations)
        self._unwritten = MCAP0_MAGIC + _encode([records.Header("ros2", "arepo"), *declarations])
        self._batch: list[records.Message] = []
        self._added: dict[str, int] = {}  # each topic's last time
        self._counts: Counter[int] = Counter()
        self._span: tuple[int, ...] = ()  # the first and last time, once there is a message
        self._end, self._tail = 0, b""  # where the messages end, and what follows them

        folder.mkdir(parents=True, exist_ok=True)
        self._name = f"job_{len(list(folder.glob('*.mcap')))}.mcap"
        self._file = (folder / self._name).open("xb", buffering=0)

    def add(self, topic: str, data: bytes, received: int, sent: int) -> None:
        """A time is raised, if need be, to keep the file and each topic in order."""
        raised = self._added[topic] = max(received, self.latest, self._added.get(topic, 0))
        message = records.Message(self._ids[topic], raised, data, sent + raised - received, 0)
        self._batch.append(message)

    @property
    def latest(self) -> int:
        """The last time that was flushed. Other readers refuse an unindexed file that goes back."""
        return self._span[1] if self._span else 0

    def flush(self) -> None:
        """If this raises OSError, the batch is lost and the bag stays as it was."""
        batch, self._batch = sorted(self._batch, key=lambda message: message.log_time), []
        counts = self._counts + Counter(message.channel_id for message in batch)
        times = [*self._span, *(message.log_time for message in batch)]
        span = (min(times), max(times)) if times else ()
        body = self._unwritten + _encode(batch)
        tail = self._summary(self._end + len(body), counts, span)
        try:
            self._write(body + tail)
            replace_file(self._folder / METADATA, self._metadata(counts, span))
        except OSError:
            self._file.truncate(self._end + len(self._tail))
            self._write(self._tail)  # it fits: it was there before
            raise
        self._end, self._tail, self._unwritten = self._end + len(body), tail, b""
        self._counts, self._span = counts, span

    def close(self) -> None:
        """What was added since the last flush is dropped."""
        self._file.close()

    def _write(self, data: bytes) -> None:
        self._file.seek(self._end)
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def _summary(self, offset: int, counts: Counter[int], span: tuple[int, ...]) -> bytes:
        first, last = span or (0, 0)
        data_end = _encode([records.DataEnd(0)])
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._ids),
            channel_message_counts={number: counts[number] for number in self._ids.values()},
            chunk_count=0,
            message_count=counts.total(),
            message_end_time=last,
            message_start_time=first,
            metadata_count=0,
            schema_count=len(self._ids),
        )
        footer = records.Footer(offset + len(data_end), 0, 0)
        return data_end + self._declarations + _encode([statistics, footer]) + MCAP0_MAGIC

    def _earlier_part(self) -> dict[str, Any]:
        path = self._folder / METADATA
        with suppress(OSError, ValueError, LookupError, TypeError):  # it is not one of ours
            information = json.loads(path.read_bytes())[ROOT_KEY]
            if self._recording and information["custom_data"][ID_KEY] == self._recording:
                return information
        check_unused(self._folder)
        return {"files": [], "topics_with_message_count": []}

    def _metadata(self, written: Counter[int], span: tuple[int, ...]) -> bytes:
        counts = Counter({PREFIX + name: written[number] for name, number in self._ids.items()})
        for entry in self._earlier["topics_with_message_count"]:
            counts[entry["topic_metadata"]["name"]] += entry["message_count"]
        first, last = span or (0, 0)
        this = {"path": self._name, "message_count": written.total(), **_timing(first, last)}
        files: list[Any] = [*self._earlier["files"], this]
        began = files[0]["starting_time"]["nanoseconds_since_epoch"]
        information = {
            "version": 9,
            "storage_identifier": "mcap",
            **_timing(began, max(last, began)),
            "message_count": counts.total(),
            "topics_with_message_count": [
                {"topic_metadata": topic, "message_count": counts[name]}
                for name, topic in self._topics.items()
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


def _timing(first: int, last: int) -> dict[str, dict[str, int]]:
    return {
        "starting_time": {"nanoseconds_since_epoch": first},
        "duration": {"nanoseconds": last - first},
    }


def _offered(topic: Topic) -> dict[str, Any]:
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


def _encode(items: Iterable[Any]) -> bytes:
    builder = RecordBuilder()
    for item in items:
        item.write(builder)
    return bytes(builder.end())
