"""Anyone's rosbag2: a folder with or without its metadata, or one bare file."""

import re
import tempfile
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import zstandard
from pydantic import AliasPath, BaseModel, Field, ValidationError
from rosbags.interfaces.typing import Typesdict
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from arepo_core.errors import InputError, describe
from arepo_core.storage.user_files import read_yaml, shipped, user_path
from arepo_ros.bags.rescue import MAX_RECORD_BYTES
from arepo_ros.bags.storage import ZSTD_MAGIC, BagFile, Entry, open_file

METADATA, ROOT_KEY = "metadata.yaml", "rosbag2_bagfile_information"
STORAGE_NAME = re.compile(r"(.*?)(?:_(\d+))?\.(?:mcap|db3)(?:\.zstd)?")
MAX_LISTED_TOPICS = 40  # in a refusal, which is one line


@cache
def typestore(*embedded: tuple[str, str]) -> Typestore:
    """ROS's messages and ours. Where a bag has `embedded` its own version of ours, that counts."""
    ours = [(f"arepo/msg/{path.stem}", path.read_text()) for path in shipped("msg").glob("*.msg")]
    types: Typesdict = {}
    for name, text in [*ours, *embedded]:
        types |= get_types_from_msg(text, name)
    store = get_typestore(Stores.ROS2_KILTED)
    store.register({name: fields for name, fields in types.items() if name.startswith("arepo/")})
    return store


class BagMetadata(BaseModel):
    """The little that we take from metadata.yaml. The files themselves say the rest."""

    relative_file_paths: list[str] = Field(
        validation_alias=AliasPath(ROOT_KEY, "relative_file_paths")
    )
    message_count: int = Field(validation_alias=AliasPath(ROOT_KEY, "message_count"))


class Bag:
    """Reads the messages of all a bag's files. Close it, or use it in a `with` block.

    `warnings` says what was wrong with the bag, as far as it has been read.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.warnings = user_path(path), list[str]()
        if not self.path.exists():
            raise InputError(f"cannot read bag {path}: no such file or folder")
        if self.path.name == METADATA:
            self.path = self.path.parent
        self._scratch = tempfile.TemporaryDirectory(prefix="arepo-bag-")
        self._declared: int | None = None
        self._lost = False  # a file is left out
        self._has_all: bool | None = None  # whether it has what its metadata counts, once read
        try:
            self._files = self._open(self._listed() if self.path.is_dir() else [self.path])
        except BaseException:
            self._scratch.cleanup()
            raise
        self.topics = {name: kind for file in self._files for name, kind in file.topics.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._scratch.cleanup()

    @property
    def cut_short(self) -> bool:
        """Whether messages are known to be lost. It is final once `entries` has been exhausted."""
        if self._has_all is None:
            return self._lost or any(file.damaged for file in self._files)
        return self._lost or not self._has_all  # a file that lacks only its index has lost nothing

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def unusable(self, reason: str) -> InputError:
        """The error for a bag that gave nothing to replay, with the warnings that may say why."""
        return InputError(f"cannot replay {self.path}: {'; '.join([reason, *self.warnings])}")

    def entries(self, topics: Collection[str]) -> Iterator[Entry]:
        """The messages of `topics`, as they were recorded."""
        for file in self._files:
            yield from file.entries(topics)
        count = sum(file.count for file in self._files)
        warning = f"the bag is cut short or damaged: {count} messages were read"
        if self._declared is not None:
            # A kill may fall between a file and its metadata, so more than it counts is no loss.
            self._has_all = count >= self._declared
            if not self._has_all:
                self.warn(f"{warning}, and its metadata counts {self._declared}")
        elif any(file.damaged for file in self._files):
            self.warn(warning)

    def sent_once(self, suffix: str) -> Iterator[Entry]:
        """A latched topic's messages. Only a recording's first file has them, so for a bare file
        the first of its siblings is searched too."""
        name, files = STORAGE_NAME.fullmatch(self.path.name), self._files
        has_it = any(topic.endswith(suffix) for topic in self.topics)
        if self.path.is_file() and name and name[2] and not has_it:
            first = self.path.with_name(f"{name[1]}_0{name.string[name.end(2) :]}")
            files = self._open([first]) if first.is_file() else []
        for file in files:
            if topics := {t: kind for t, kind in file.topics.items() if t.endswith(suffix)}:
                self.topics |= topics
                yield from file.entries(topics)

    def decode(self, entry: Entry) -> Any:
        """An object with the fields of the ROS message, which stands in for one."""
        data, kind = entry.data, self.topics[entry.topic].name
        try:
            if data.startswith(ZSTD_MAGIC):  # CDR begins with a zero
                data = zstandard.ZstdDecompressor().stream_reader(data).read(MAX_RECORD_BYTES)
            return self._types.deserialize_cdr(data, kind)
        except Exception:  # on damaged bytes, the libraries raise errors of every kind
            raise InputError(f"a message on {entry.topic} is not a sound {kind}") from None

    def describe_topics(self) -> str:
        listed = [f"{name} ({kind.name})" for name, kind in sorted(self.topics.items())]
        more = len(listed) - MAX_LISTED_TOPICS
        text = ", ".join(listed[:MAX_LISTED_TOPICS]) + (f" and {more} more" if more > 0 else "")
        return f"it holds {text or 'no messages'}"

    @cached_property
    def _types(self) -> Typestore:
        ours = {it for it in self.topics.values() if it.name.startswith("arepo/") and it.definition}
        return typestore(*sorted(ours))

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

    def _metadata(self) -> BagMetadata | None:
        path = self.path / METADATA
        try:
            return BagMetadata.model_validate(read_yaml(path, "metadata"))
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
