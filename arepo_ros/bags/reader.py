"""Anyone's rosbag2: a folder with or without its metadata, or one bare file."""

import re
import tempfile
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import zstandard
from pydantic import BaseModel, ValidationError
from rosbags.serde import SerdeError
from rosbags.typesys import TypesysError
from rosbags.typesys.store import Typestore

from arepo_core.errors import InputError, describe
from arepo_core.storage.user_files import read_yaml, user_path
from arepo_ros.bags.definitions import typestore
from arepo_ros.bags.storage import DAMAGE, MAX_RECORD_BYTES, ZSTD_MAGIC, BagFile, Entry, open_file

STORAGE_NAME = re.compile(r"(.*?)(?:_(\d+))?\.(?:mcap|db3)(?:\.zstd)?")
MAX_LISTED_TOPICS = 40


class Information(BaseModel):
    """The little that we take from metadata.yaml. The files themselves say the rest."""

    relative_file_paths: list[str]
    message_count: int


class Metadata(BaseModel):
    rosbag2_bagfile_information: Information


class Bag:
    """A context. `warnings` says what was wrong with the bag, as far as it has been read."""

    def __init__(self, path: Path) -> None:
        self.path, self.warnings = user_path(path), list[str]()
        if not self.path.exists():
            raise InputError(f"cannot read bag {path}: no such file or folder")
        if self.path.name == "metadata.yaml":
            self.path = self.path.parent
        self._scratch = tempfile.TemporaryDirectory(prefix="arepo-bag-")
        self._declared: int | None = None
        self._lost = False
        try:
            self._files = self._open(self._listed() if self.path.is_dir() else [self.path])
        except BaseException:
            self._scratch.cleanup()
            raise
        self.streams = {name: s for file in self._files for name, s in file.streams.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._scratch.cleanup()

    @property
    def cut_short(self) -> bool:
        """Whether messages are known to be lost. It is final once `entries` has been exhausted."""
        return self._lost or any(file.damaged for file in self._files)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def entries(self, topics: Collection[str]) -> Iterator[Entry]:
        """The messages of `topics`, as they were recorded."""
        for file in self._files:
            file.count = 0
            yield from file.entries(topics)
        count = sum(file.count for file in self._files)
        # A kill may fall between a file and its metadata, so more than it counts is no loss.
        if self._declared is not None and count < self._declared:
            self._lost = True
            self.warn(
                f"the bag is cut short or damaged: {count} messages were read, "
                f"and its metadata counts {self._declared}"
            )
        elif any(file.damaged for file in self._files):
            self.warn(f"the bag is cut short or damaged: {count} messages were read")

    def sent_once(self, suffix: str) -> Iterator[Entry]:
        """A latched topic's messages. Only a recording's first file has them, so for a bare file
        the first of its siblings is searched too."""
        name = STORAGE_NAME.fullmatch(self.path.name)
        files = self._files
        if (
            self.path.is_file()
            and name
            and name[2]
            and not any(topic.endswith(suffix) for topic in self.streams)
        ):
            first = self.path.with_name(f"{name[1]}_0{name.string[name.end(2) :]}")
            files = self._open([first]) if first.is_file() else []
        for file in files:
            if topics := {t: s for t, s in file.streams.items() if t.endswith(suffix)}:
                self.streams |= topics
                yield from file.entries(topics)

    def decode(self, entry: Entry) -> Any:
        """An object with the message's fields."""
        data, kind = entry.data, self.streams[entry.topic].type
        try:
            if data.startswith(ZSTD_MAGIC):  # CDR begins with a zero
                data = zstandard.ZstdDecompressor().stream_reader(data).read(MAX_RECORD_BYTES)
            return self._types.deserialize_cdr(data, kind)
        except (SerdeError, TypesysError, AssertionError, IndexError, *DAMAGE):
            raise InputError(f"a message on {entry.topic} is not a sound {kind}") from None

    def describe_topics(self) -> str:
        listed = [f"{name} ({stream.type})" for name, stream in sorted(self.streams.items())]
        more = len(listed) - MAX_LISTED_TOPICS
        text = ", ".join(listed[:MAX_LISTED_TOPICS]) + (f" and {more} more" if more > 0 else "")
        return f"it holds {text or 'no messages'}"

    @cached_property
    def _types(self) -> Typestore:
        ours = [s for s in self.streams.values() if s.type.startswith("arepo/") and s.definition]
        return typestore({stream.type: stream.definition for stream in ours})

    def _listed(self) -> list[Path]:
        found = [m for path in self.path.iterdir() if (m := STORAGE_NAME.fullmatch(path.name))]
        found.sort(key=lambda name: (name[1], int(name[2] or 0), name.string))
        # A recorder that was killed while compressing leaves a file in both forms.
        names = [name.string for name in found]
        names = [n for n in names if not (n.endswith(".zstd") and Path(n).stem in names)]
        if not names:
            raise InputError(f"{self.path} is not a bag: it has no .mcap or .db3 file")
        if information := self._metadata():
            self._declared = information.message_count
            # Early versions put the folder's name in front.
            listed = [Path(name).name for name in information.relative_file_paths]
            missing = [name for name in listed if name not in names]
            if listed and not missing:
                names = listed
            elif missing != listed:  # or they have all been renamed
                raise InputError(f"bag {self.path} lacks its file {missing[0]}")
        return [self.path / name for name in names]

    def _metadata(self) -> Information | None:
        path = self.path / "metadata.yaml"
        try:
            stored = read_yaml(path, "metadata")
            return Metadata.model_validate(stored).rosbag2_bagfile_information
        except InputError as error:
            self.warn(f"the count of messages is unchecked: {error}")
        except ValidationError as error:
            self.warn(f"the count of messages is unchecked: {path}: {describe(error)}")
        return None

    def _open(self, paths: list[Path]) -> list[BagFile]:
        files = []
        for path in paths:
            try:
                files.append(open_file(path, Path(tempfile.mkdtemp(dir=self._scratch.name))))
            except OSError as error:
                raise InputError(f"cannot read bag file {path}: {error.strerror}") from None
            except InputError as error:
                if not files or (path != paths[-1] and path.stat().st_size):
                    raise InputError(f"cannot read bag file {path}: {error}") from None
                self._lost = True
                self.warn(f"the bag is cut short: {path.name} is left out, as {error}")
        return files
