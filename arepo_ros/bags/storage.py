"""One file of a bag, MCAP or sqlite3, read as far as it is sound and never written to."""

import shutil
import sqlite3
import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import zstandard
from lz4.frame import LZ4FrameDecompressor  # type: ignore[import-untyped]
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import get_chunk_data_stream
from mcap.writer import MCAP0_MAGIC

from arepo_core.errors import InputError

MAX_RECORD_BYTES = 256_000_000
CHUNK_HEAD_BYTES = 28  # two times, the size and the checksum
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
RECORD_HEAD, MESSAGE_HEAD, MESSAGE = (
    struct.Struct("<BQ"),
    struct.Struct("<HIQQ"),
    int(Opcode.MESSAGE),
)
# What the libraries raise on damaged bytes; lz4's is the RuntimeError.
DAMAGE = (
    McapError,
    sqlite3.DatabaseError,
    zstandard.ZstdError,
    struct.error,
    ValueError,
    KeyError,
    OverflowError,
    MemoryError,
    RuntimeError,
)

Message = tuple[int, int, int, bytes]  # of MCAP: its channel, and then as in an Entry


class Entry(NamedTuple):
    topic: str
    received: int  # ns
    sent: int  # ns; the same where the bag does not say
    data: bytes


@dataclass(frozen=True)
class Stream:
    type: str
    definition: str  # in the syntax of a .msg file; empty where the bag has none


class BagFile(ABC):
    """`streams` are the topics with a message. `damaged` is final once `entries` is exhausted."""

    def __init__(self, path: Path) -> None:
        self.path, self.damaged = path, False
        self.count = 0  # of the messages that `entries` has passed, of any topic
        self.streams: dict[str, Stream] = {}

    @abstractmethod
    def entries(self, topics: Container[str]) -> Iterator[Entry]:
        """The messages of `topics`, as they were recorded."""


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


def _absolute(topic: str) -> str:
    """Some bags that were converted from ROS 1 leave out the first slash."""
    return "/" + topic.lstrip("/")


def _salvage(chunk: bytes) -> bytes:
    """The records in the start of a chunk. Small bags are a single chunk."""
    stream = BytesIO(chunk[CHUNK_HEAD_BYTES:])
    compression = ReadDataStream(stream).read_prefixed_string()
    packed = stream.read()[8:]  # after their length
    if compression == "zstd":
        return zstandard.ZstdDecompressor().stream_reader(packed).read(MAX_RECORD_BYTES)
    if compression == "lz4":
        return LZ4FrameDecompressor().decompress(packed, MAX_RECORD_BYTES)
    return packed


class McapFile(BagFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        summary = None
        with path.open("rb") as file, suppress(OSError, *DAMAGE):  # a short file cannot be sought
            summary = SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).get_summary()
        self._indexed = False
        if summary and summary.statistics and summary.channels and summary.schemas:
            self._schemas, self._channels = summary.schemas, summary.channels
            sizes = [chunk.uncompressed_size for chunk in summary.chunk_indexes]
            self._indexed = 0 < max(sizes, default=0) <= MAX_RECORD_BYTES
            counts = summary.statistics.channel_message_counts
        else:
            self._schemas, self._channels = {}, {}
            counts = Counter(channel for channel, *_ in self._scan())
        for number, channel in self._channels.items():
            if counts.get(number) and (schema := self._schemas.get(channel.schema_id)):
                text = schema.data.decode(errors="replace") if schema.encoding == "ros2msg" else ""
                self.streams[_absolute(channel.topic)] = Stream(schema.name, text)

    def entries(self, topics: Container[str]) -> Iterator[Entry]:
        names = {number: _absolute(channel.topic) for number, channel in self._channels.items()}
        for channel, received, sent, data in (
            self._in_time_order() if self._indexed else self._scan()
        ):
            self.count += 1
            if names.get(channel, "") in topics:
                yield Entry(names[channel], received, sent, data)

    def _in_time_order(self) -> Iterator[Message]:
        with self.path.open("rb") as file:
            try:
                for _, _, it in SeekingReader(file, validate_crcs=True).iter_messages():
                    yield it.channel_id, it.log_time, it.publish_time, it.data
            except DAMAGE:
                self.damaged = True

    def _scan(self) -> Iterator[Message]:
        """The library's own stream reader is slow, and returns half a message as whole."""
        with self.path.open("rb") as file:
            try:
                file.seek(len(MCAP0_MAGIC))
                yield from self._records(file, in_chunk=False)
            except DAMAGE:
                self.damaged = True

    def _records(self, file: BinaryIO, in_chunk: bool) -> Iterator[Message]:
        while (head := file.read(RECORD_HEAD.size)) or not in_chunk:
            opcode, length = RECORD_HEAD.unpack(head)
            if not opcode or length > MAX_RECORD_BYTES:
                raise ValueError("the record is not sound")
            if len(body := file.read(length)) < length:
                if opcode == Opcode.CHUNK and not in_chunk:
                    yield from self._records(BytesIO(_salvage(body)), in_chunk=True)
                raise ValueError("the record is not whole")
            if opcode == MESSAGE:
                channel, _, received, sent = MESSAGE_HEAD.unpack_from(body)
                yield channel, received, sent, body[MESSAGE_HEAD.size :]
            elif opcode == Opcode.SCHEMA:
                schema = records.Schema.read(ReadDataStream(BytesIO(body)))
                self._schemas[schema.id] = schema
            elif opcode == Opcode.CHANNEL:
                described = records.Channel.read(ReadDataStream(BytesIO(body)))
                self._channels[described.id] = described
            elif opcode == Opcode.CHUNK and not in_chunk:
                chunk = records.Chunk.read(ReadDataStream(BytesIO(body)))
                if chunk.uncompressed_size > MAX_RECORD_BYTES:
                    raise ValueError("the chunk is too large")
                stream, size = get_chunk_data_stream(chunk, validate_crc=True)
                yield from self._records(BytesIO(stream.read(size)), in_chunk=True)
            elif opcode in (Opcode.DATA_END, Opcode.FOOTER):
                return


class SqliteFile(BagFile):
    def __init__(self, path: Path, scratch: Path) -> None:
        # Opened as immutable, sqlite writes nothing beside the file, but it also ignores the log
        # in which a recorder that was killed leaves its newest messages.
        log, self._options = Path(f"{path}-wal"), "mode=ro&immutable=1"
        if log.is_file() and log.stat().st_size:
            shutil.copyfile(log, scratch / "copy-wal")
            path, self._options = Path(shutil.copyfile(path, scratch / "copy")), "mode=rw"
        super().__init__(path)
        tables = {name for (name,) in self._rows("SELECT name FROM sqlite_master")}
        if not {"topics", "messages"} <= tables:
            raise InputError("it is a database without rosbag2's tables")
        definitions = {}
        if "message_definitions" in tables:
            columns = "topic_type, encoded_message_definition"
            definitions = dict(
                self._rows(f"SELECT {columns} FROM message_definitions WHERE encoding = 'ros2msg'")
            )
        topics = list(self._rows("SELECT id, name, type FROM topics"))
        self._names = {number: _absolute(str(name)) for number, name, _ in topics}
        used = {number for (number,) in self._rows("SELECT topic_id FROM messages")}
        for number, _, kind in topics:
            if number in used:
                self.streams[self._names[number]] = Stream(
                    str(kind), str(definitions.get(kind, ""))
                )

    def entries(self, topics: Container[str]) -> Iterator[Entry]:
        order = "id" if self.damaged else "timestamp, id"  # a damaged file's index is no guide
        query = f"SELECT topic_id, timestamp, data FROM messages ORDER BY {order}"
        for number, time, data in self._rows(query):
            self.count += 1
            if (
                self._names.get(number, "") in topics
                and isinstance(time, int)
                and isinstance(data, bytes)
            ):
                yield Entry(self._names[number], time, time, data)

    def _rows(self, query: str) -> Iterator[Any]:
        address = f"{self.path.absolute().as_uri()}?{self._options}"
        try:
            with closing(sqlite3.connect(address, uri=True)) as database:
                database.execute("PRAGMA writable_schema = ON")  # or a short file does not open
                yield from database.execute(query)
        except DAMAGE:
            self.damaged = True
