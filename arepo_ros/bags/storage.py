"""One file of a bag, read through mcap or rosbags as far as it is sound, and never written to."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zstandard
from mcap.reader import SeekingReader
from mcap.records import Channel, Message, Schema
from rosbags.interfaces import MessageDefinitionFormat
from rosbags.rosbag2 import Reader

from arepo_core.errors import InputError
from arepo_ros.bags import rescue

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Entry(NamedTuple):
    """One recorded message, not yet decoded."""

    topic: str
    received: int  # ns
    sent: int  # ns; the same where the bag does not say
    data: bytes


class MessageType(NamedTuple):
    name: str
    definition: str  # in the syntax of a .msg file; empty where the bag has none


class BagFile(ABC):
    """The messages of one storage file. `damaged` is final once `entries` is exhausted."""

    def __init__(self, path: Path) -> None:
        self.path, self.damaged = path, False
        self.count = 0  # of the messages that `entries` has passed, of any topic
        self.topics: dict[str, MessageType] = {}  # those with a message

    def entries(self, topics: Container[str]) -> Iterator[Entry]:
        """The messages of `topics`, as they were recorded."""
        self.count = 0
        try:
            for entry in self._read():
                self.count += 1
                if entry.topic in topics:
                    yield entry
        except Exception:  # on damaged bytes, the libraries raise errors of every kind
            self.damaged = True

    @abstractmethod
    def _read(self) -> Iterator[Entry]: ...


def open_file(path: Path, scratch: Path) -> BagFile:
    """`scratch` is an empty folder for what cannot be read in place."""
    with path.open("rb") as file:
        magic = file.read(16)
    if magic.startswith(ZSTD_MAGIC) and path.parent != scratch:
        with (
            path.open("rb") as packed,
            (scratch / "unpacked").open("wb") as unpacked,
            suppress(zstandard.ZstdError),  # what came out is then read as a file cut short
        ):
            zstandard.ZstdDecompressor().copy_stream(packed, unpacked)
        return open_file(scratch / "unpacked", scratch)
    if magic.startswith(b"\x89MCAP0"):
        return McapFile(path)
    if magic.startswith(b"SQLite format 3"):
        return SqliteFile(path, scratch)
    if magic.startswith(b"#ROSBAG"):
        raise InputError("it is a ROS 1 bag; convert it with rosbags-convert")
    raise InputError("it is neither MCAP nor sqlite3" if magic else "it is empty")


class McapFile(BagFile):
    """Read through mcap, since rosbags leaves out when each message was sent."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._indexed = False
        if (summary := rescue.mcap_summary(path)) and summary.statistics:
            sizes = [chunk.uncompressed_size for chunk in summary.chunk_indexes]
            self._indexed = 0 < max(sizes, default=0) <= rescue.MAX_RECORD_BYTES
            for number, channel in summary.channels.items():
                if summary.statistics.channel_message_counts.get(number):
                    self._note(summary.schemas.get(channel.schema_id), channel)
        if not self.topics:  # no summary names them, so find them by reading everything
            self._indexed = False
            list(self.entries(()))

    def _read(self) -> Iterator[Entry]:
        for schema, channel, message in self._messages():
            topic = self._note(schema, channel)
            yield Entry(topic, message.log_time, message.publish_time, message.data)

    def _messages(self) -> Iterator[tuple[Schema | None, Channel, Message]]:
        with self.path.open("rb") as file:
            if self._indexed:
                yield from SeekingReader(file, validate_crcs=True).iter_messages()
            else:
                yield from rescue.stream_messages(file)

    def _note(self, schema: Schema | None, channel: Channel) -> str:
        if (topic := _absolute(channel.topic)) not in self.topics and schema:
            text = schema.data.decode(errors="replace") if schema.encoding == "ros2msg" else ""
            self.topics[topic] = MessageType(schema.name, text)
        return topic


class SqliteFile(BagFile):
    """Read through rosbags: in place if it can be, and else from a copy of its sound rows."""

    def __init__(self, path: Path, scratch: Path) -> None:
        # rosbags goes by the suffix, and takes the name for a URI.
        super().__init__(scratch / "bag.db3")
        self.path.symlink_to(path.absolute())
        if not rescue.unread_log(path):
            with suppress(Exception):
                self._find_topics()
                return
        self.path = scratch / "sound.db3"
        self.damaged = not rescue.copy_sound_rows(path, self.path)
        self._find_topics()

    def _find_topics(self) -> None:
        with Reader(self.path) as reader:
            for link in reader.connections:
                text = link.msgdef.data if link.msgdef.format is MessageDefinitionFormat.MSG else ""
                if link.msgcount:
                    self.topics[_absolute(link.topic)] = MessageType(link.msgtype, text)

    def _read(self) -> Iterator[Entry]:
        with Reader(self.path) as reader:
            for link, time, data in reader.messages():
                yield Entry(_absolute(link.topic), int(time), int(time), data)


def _absolute(topic: str) -> str:
    """Some bags that were converted from ROS 1 leave out the first slash."""
    return "/" + topic.lstrip("/")
