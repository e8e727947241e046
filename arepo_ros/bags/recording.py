"""What a bag holds of a job: its workcell, its model, and which of its topics is which."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from arepo import msg
from pydantic import ValidationError

from arepo_core.errors import InputError, describe
from arepo_core.workcell import Workcell
from arepo_ros import topics
from arepo_ros.bags.bag_format import FORMAT, INTAKE, PREFIX, RECORDING, TF, TF_STATIC, model_hash
from arepo_ros.bags.reader import Bag
from arepo_ros.connections.camera_feed import STREAMS, camera_streams
from arepo_ros.network import REAL_NAMESPACE
from arepo_ros.topics import Topic, type_name

# Each of the camera's topics, and its key under camera.topics in the workcell.
CAMERA = {
    topics.LEFT_IMAGE: "left",
    topics.RIGHT_IMAGE: "right",
    topics.DEPTH_IMAGE: "depth",
    topics.LEFT_INFO: "left_info",
    topics.RIGHT_INFO: "right_info",
    topics.DEPTH_INFO: "depth_info",
}
INPUTS = (
    topics.HEIGHTMAP,
    topics.POSE,
    topics.FLOW,
    topics.VALVE,
    topics.FLOW_COMMAND,
    TF,
    TF_STATIC,
)
OUTPUTS = topics.STATUS, topics.DECISION, topics.TRUTH, INTAKE, RECORDING
IMAGE_TYPES = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"


class Recording:
    """Finds in a bag what a replay needs, or refuses the bag with the reason.

    `remaps` are OURS:=THEIRS. A `workcell` file takes the place of the bag's own.
    `names` gives the bag's name for each of our topics that it holds. `images` gives those of the
    camera's image and camera_info, for each side, if it holds them all.
    """

    def __init__(self, bag: Bag, workcell: Path | None = None, remaps: Sequence[str] = ()) -> None:
        self.bag, self._remaps = bag, dict[Topic, str]()
        # A topic answers to its name in the bag, and to the one that it had while it was live.
        self._stored = {name.removeprefix(PREFIX): name for name in bag.topics}
        for topic, theirs in map(_parse_remap, remaps):
            self._remaps[topic] = theirs if theirs in bag.topics else self._stored.get(theirs, "")
            if not self._remaps[topic]:
                raise self.refusal(f"it has no topic {theirs}")
        self.names = {t: name for t in (*INPUTS, *OUTPUTS) if (name := self._find(t, t.name))}
        if topics.POSE not in self.names:
            raise self._lacks([topics.POSE.name])
        self._notes = self._read_notes()
        self.method: str | None = self._notes and self._notes.method
        # Empty for a method without agents, and None if the bag does not say.
        self.model_hash: str | None = self._notes and self._notes.model_hash
        self.dry_run = bool(self._notes and self._notes.dry_run)
        self.own_cell = workcell is None
        self.cell = Workcell.load(workcell) if workcell else self._recorded_cell()
        self.images: list[tuple[str, str]] = []
        lacking = self._find_images()
        if topics.HEIGHTMAP not in self.names and not self.images:
            raise self._lacks([topics.HEIGHTMAP.name], lacking)

    @property
    def same_goal(self) -> bool:
        """Whether the job is judged by what it was asked for, as far as the bag tells."""
        try:
            return not self._notes or self._recorded_cell().surface == self.cell.surface
        except InputError:
            return False

    @property
    def as_checked(self) -> bool:
        """Whether today's checks of a job were made, and on this workcell. Format 1 had none."""
        return bool(self.own_cell and self._notes and self._notes.format > 1)

    @cached_property
    def finishes(self) -> bool:
        """Whether our controller did the job in stages. Before format 3 it took one open path."""
        if not (name := self.names.get(topics.DECISION)) or topics.STATUS not in self.names:
            return False
        for entry in self.bag.entries({name}):
            with suppress(InputError):  # the replay itself reports it
                return hasattr(self.bag.decode(entry).outlook, "stage")
        return False

    def find_model(self) -> tuple[bool, Path | None]:
        """Whether the recorded model is at hand, and its folder: None for the shipped one."""
        if self._notes:
            for folder in (None, Path(self._notes.model)):
                if self.model_hash in ("", model_hash(folder)):
                    return True, folder
        return False, None

    def refusal(self, reason: str) -> InputError:
        cause = "it is cut short or damaged, and " if self.bag.cut_short else ""
        listed = self.bag.describe_topics()
        return InputError(f"cannot replay {self.bag.path}: {cause}{reason}; {listed}")

    def _lacks(self, *choices: Sequence[str]) -> InputError:
        wanted = ", or ".join(" and ".join(names) for names in choices if names)
        advice = (
            "" if self.bag.cut_short else f" (name yours as in --remap {choices[0][0]}:=/yours)"
        )
        return self.refusal(f"it needs {wanted}{advice}")

    def _find(self, topic: Topic, name: str) -> str | None:
        """A relative `name` may lie in any namespace."""
        kind = type_name(topic.type)
        accepted = IMAGE_TYPES if topic in CAMERA and kind in IMAGE_TYPES else (kind,)
        if remapped := self._remaps.get(topic):
            if self.bag.topics[remapped].name not in accepted:
                raise self.refusal(f"{topic.name} must be a {kind}, and {remapped} is not")
            return remapped
        found = [
            full
            for full, its_type in self.bag.topics.items()
            if its_type.name in accepted
            and (name in (full, full.removeprefix(PREFIX)) or full.endswith(f"/{name}"))
        ]
        if (ours := self._stored.get(f"{REAL_NAMESPACE}/{name}")) in found:
            return ours
        if len(found) > 1:
            raise self.refusal(f"choose one {name}, as in --remap {topic.name}:={found[0]}")
        return found[0] if found else None

    def _find_images(self) -> list[str]:
        """Returns which of the camera's topics are missing."""
        pictures = {name for name, kind in self.bag.topics.items() if kind.name in IMAGE_TYPES}
        if topics.HEIGHTMAP in self.names and pictures == {self.names[topics.HEIGHTMAP]}:
            return []
        chosen = {
            key: self._remaps[topic] for topic, key in CAMERA.items() if topic in self._remaps
        }
        try:
            named = self.cell.camera.topics.model_dump() | chosen
            streams = camera_streams(self.cell.changed(camera={"topics": named}))
        except ValidationError as error:
            raise InputError(f"the camera's topics do not fit: {describe(error)}") from None
        ours = [topic for side in STREAMS[self.cell.camera.input].values() for topic in side]
        theirs = [topic.name for side in streams for topic in side]
        # The simulated camera keeps to our names, whatever the workcell calls the real one's.
        found = [
            self._find(topic, name) or self._find(topic, topic.name) or ""
            for topic, name in zip(ours, theirs, strict=True)
        ]
        lacking = [topic.name for topic, name in zip(ours, found, strict=True) if not name]
        if not lacking:
            self.images = list(zip(found[::2], found[1::2], strict=True))
        elif chosen:
            raise self._lacks(lacking)
        return lacking

    def _read_notes(self) -> msg.Recording | None:
        if RECORDING not in self.names:
            return None
        entry = next(self.bag.entries({self.names[RECORDING]}), None)
        notes = self.bag.decode(entry) if entry else None
        if notes and notes.format > FORMAT:
            raise InputError(
                f"{self.bag.path} was recorded in format {notes.format}, and this arepo reads up "
                f"to {FORMAT}; update it"
            )
        return notes

    def _recorded_cell(self) -> Workcell:
        if not self._notes:
            raise self.refusal("it holds no workcell, so give one with --workcell")
        try:
            return Workcell.model_validate_json(self._notes.workcell)
        except ValidationError as error:
            raise InputError(f"the workcell in {self.bag.path}: {describe(error)}") from None


def _parse_remap(rule: str) -> tuple[Topic, str]:
    """`ros2 bag play` writes its rules the other way round, so that is understood too."""
    known = {topic.name.lstrip("/"): topic for topic in (*INPUTS, *CAMERA)}
    first, _, second = rule.partition(":=")
    for ours, theirs in ((first, second), (second, first)):
        if theirs and (topic := known.get(ours.removeprefix(f"{REAL_NAMESPACE}/").lstrip("/"))):
            return topic, "/" + theirs.lstrip("/")
    raise InputError(f"--remap {rule} must read NAME:=/your/topic, for one of {', '.join(known)}")
