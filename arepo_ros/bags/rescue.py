"""Saving the messages of a file that was cut short, which mcap and rosbags would refuse."""

import shutil
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import zstandard
from lz4.frame import LZ4FrameDecompressor  # type: ignore[import-untyped]
from mcap.data_stream import ReadDataStream
from mcap.exceptions import EndOfFile
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, McapRecord, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.summary import Summary
from mcap.writer import CompressionType, Writer
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer

from arepo_core.errors import InputError

MAX_RECORD_BYTES = 256_000_000  # a larger record is taken for damage, lest it fill the memory
# What to copy into each of rosbag2's tables. The quality of service and the hashes are left out.
SOUND_ROWS = {
    "topics": "id, name, type, serialization_format, '', '' FROM topics",
    "message_definitions": "* FROM message_definitions WHERE encoding = 'ros2msg'",
    "messages": "id, topic_id, timestamp, data FROM messages",
}


def mcap_summary(path: Path) -> Summary | None:
    """None if the file has none, or does not end as an MCAP file must."""
    with path.open("rb") as file, suppress(Exception):
        return SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).get_summary()
    return None


def stream_messages(file: BinaryIO) -> Iterator[tuple[Schema | None, Channel, Message]]:
    """An MCAP file's messages from its start. Where it is damaged, an error follows the last."""
    schemas, channels = dict[int, Schema](), dict[int, Channel]()
    for record in _records(file):
        if isinstance(record, Message):
            channel = channels[record.channel_id]
            yield schemas.get(channel.schema_id), channel, record
        elif isinstance(record, Schema):
            schemas[record.id] = record
        elif isinstance(record, Channel):
            channels[record.id] = record


def _records(file: BinaryIO) -> Iterator[McapRecord]:
    end = 0  # of the last whole record
    reader = StreamReader(file, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES)
    try:
        for record in reader.records:
            end = file.tell()
            if not isinstance(record, Chunk):
                yield record
            elif record.uncompressed_size <= MAX_RECORD_BYTES:
                yield from breakup_chunk(record, validate_crc=True)
            else:
                raise ValueError("the chunk is too large")
    except (EndOfFile, struct.error):
        # A small bag is a single chunk, so the start of a cut one is worth having.
        file.seek(end)
        stream = ReadDataStream(file)
        opcode, _length = stream.read1(), stream.read8()
        if opcode == Opcode.CHUNK:
            yield from StreamReader(BytesIO(_start_of(Chunk.read(stream))), skip_magic=True).records
        raise


def _start_of(chunk: Chunk) -> bytes:
    if chunk.compression == "zstd":
        return zstandard.ZstdDecompressor().stream_reader(chunk.data).read(MAX_RECORD_BYTES)
    if chunk.compression == "lz4":
        return LZ4FrameDecompressor().decompress(chunk.data, MAX_RECORD_BYTES)
    return chunk.data


def index_cut_file(path: Path) -> None:
    """Write an MCAP file that a kill or a full disk cut off anew, whole and indexed."""
    if mcap_summary(path):
        return
    partial, channels = path.with_suffix(".partial"), dict[int, int]()
    try:
        with path.open("rb") as cut, partial.open("wb") as whole:
            writer = Writer(whole, compression=CompressionType.NONE)
            writer.start("ros2", "arepo")
            with suppress(EndOfFile, struct.error):  # where it was cut
                for schema, channel, it in stream_messages(cut):
                    if schema and channel.id not in channels:
                        number = writer.register_schema(schema.name, schema.encoding, schema.data)
                        described = channel.topic, "cdr", number, channel.metadata
                        channels[channel.id] = writer.register_channel(*described)
                    writer.add_message(channels[channel.id], it.log_time, it.data, it.publish_time)
            writer.finish()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def unread_log(path: Path) -> Path | None:
    """Where sqlite keeps the newest messages of a recorder that was killed. rosbags ignores it."""
    log = Path(f"{path}-wal")
    return log if log.is_file() and log.stat().st_size else None


def copy_sound_rows(path: Path, copy: Path) -> bool:
    """Make a whole bag file `copy` of the sqlite3 file `path`. Returns whether it has every row."""
    options, whole = "mode=ro&immutable=1", True  # so sqlite writes nothing beside the file
    if log := unread_log(path):
        shutil.copyfile(log, copy.with_name("logged-wal"))
        path, options = Path(shutil.copyfile(path, copy.with_name("logged"))), "mode=rw"
    with (
        closing(sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.execute("PRAGMA writable_schema = ON")  # or a short file does not open
        target.executescript(Sqlite3Writer.SQLITE_SCHEMA)
        for table, selection in SOUND_ROWS.items():
            try:
                rows = source.execute(f"SELECT {selection}")
                marks = ", ".join("?" * len(rows.description))
                target.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
            except sqlite3.DatabaseError as error:
                if "no such" not in str(error):
                    whole = False
                elif table != "message_definitions":  # early versions have none
                    raise InputError("it is a database without rosbag2's tables") from None
        target.commit()
    return whole
