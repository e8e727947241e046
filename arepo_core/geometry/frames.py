"""Where named coordinate frames are, relative to each other and over time."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from itertools import combinations
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arepo_core.errors import InputError
from arepo_core.geometry import rotations

SURFACE_FRAME = "work_surface"

MAX_SAMPLES = 2000  # of one frame: 4 s at the 500 Hz of a fast arm
MAX_FRAMES = 256  # that move; the one silent for longest makes room
MAX_RIVALS = 8  # accounts of one frame
LIFE = 2.0  # s after its last stamp for which a moving transform contradicts another
MAX_GAP, MAX_TURN = 0.002, 0.002  # m and rad by which two accounts of a frame may differ


@dataclass(frozen=True, slots=True)
class PoseSample:
    """A frame's pose in its parent at one time."""

    time: float  # s
    translation: NDArray[np.float64]  # [3] m
    xyzw: NDArray[np.float64]  # [4]

    @property
    def matrix(self) -> NDArray[np.float64]:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = rotations.from_quaternion(self.xyzw), self.translation
        return matrix

    def same_pose(self, other: "PoseSample") -> bool:
        return (*self.translation, *self.xyzw) == (*other.translation, *other.xyzw)


@dataclass
class FrameLink:
    """How one frame lies in a parent, by the account of one publisher."""

    parent: str
    static: bool
    publisher: Hashable = None
    withdrawn: bool = False  # it then holds only until there is another account
    samples: deque[PoseSample] = field(default_factory=lambda: deque(maxlen=MAX_SAMPLES))
    changes: deque[PoseSample] = field(default_factory=lambda: deque(maxlen=4))

    def add(self, sample: PoseSample) -> None:
        # The last word counts, so that a clock that jumps back leaves no future behind.
        while self.samples and (self.static or self.samples[-1].time >= sample.time):
            self.samples.pop()
        self.samples.append(sample)
        if not self.static and not (self.changes and self.changes[-1].same_pose(sample)):
            self.changes.append(sample)

    def current(self, time: float) -> bool:
        return self.static or abs(time - self.samples[-1].time) <= LIFE

    def flicker(self, time: float) -> str:
        """The gap between two poses that alternate, as from publishers that have no names."""
        if self.publisher is not None or len(self.changes) < 4:
            return ""
        a, b, c, d = self.changes
        if abs(time - d.time) > LIFE or not (a.same_pose(c) and b.same_pose(d)):
            return ""
        return _gap(c.matrix, d.matrix)

    def matrix(self, time: float | None) -> NDArray[np.float64]:
        first, last = self.samples[0], self.samples[-1]
        if time is None or time >= last.time:
            return last.matrix
        if time <= first.time:
            return first.matrix
        index = bisect_left(self.samples, time, key=attrgetter("time"))
        before, after = self.samples[index - 1], self.samples[index]
        share = (time - before.time) / (after.time - before.time)
        pose = before.matrix
        pose[:3, 3] += share * (after.translation - before.translation)
        turn = rotations.to_vector(pose[:3, :3].T @ rotations.from_quaternion(after.xyzw))
        pose[:3, :3] = pose[:3, :3] @ rotations.from_vector(share * turn)
        return pose


def _gap(first: NDArray[np.float64], second: NDArray[np.float64]) -> str:
    """How far apart two poses [4, 4] are, in words; empty if that does not matter."""
    shift = math.dist(first[:3, 3], second[:3, 3])
    turn = math.hypot(*rotations.to_vector(first[:3, :3].T @ second[:3, :3]))
    parts = [f"{1e3 * shift:.0f} mm"] * (shift > MAX_GAP) + [f"{turn:.3f} rad"] * (turn > MAX_TURN)
    return " and ".join(parts)


class FrameTree:
    """Says where one frame lies in another, as TF does, and notices publishers that disagree.

    A frame whose accounts disagree cannot be looked through. A leading slash is ignored.
    """

    def __init__(self) -> None:
        # By child, the most recently heard last. A child's first link is the one that is followed.
        self._links: dict[str, list[FrameLink]] = {}

    def add(
        self,
        parent: str,
        child: str,
        time: float,
        translation: ArrayLike,
        xyzw: ArrayLike,
        static: bool = False,
        publisher: Hashable = None,
    ) -> None:
        """Note the pose of `child` in `parent` at `time` in s. A static one holds at all times."""
        parent, child = parent.lstrip("/"), child.lstrip("/")
        sample = PoseSample(time, np.array(translation, float), np.array(xyzw, float))
        what = f"the transform from {parent!r} to {child!r}"
        if not parent or not child or self._descends(parent, child):
            raise InputError(f"{what} lacks a name or closes a loop")
        if not np.isfinite([time, *sample.translation, *sample.xyzw]).all():
            raise InputError(f"{what} is not finite")
        if abs(np.linalg.norm(sample.xyzw) - 1) > 0.02:
            raise InputError(f"{what} has no unit quaternion")
        link, rivals = FrameLink(parent, static, publisher), []
        for other in self._links.pop(child, []):
            if (other.parent, other.static, other.publisher) == (parent, static, publisher):
                link, other.withdrawn = other, False
            elif not other.withdrawn and (static or other.current(time)):
                rivals.append(other)
        link.add(sample)
        self._links[child] = sorted([link, *rivals[:MAX_RIVALS]], key=lambda it: not it.static)
        if len(self._links) > MAX_FRAMES:
            moving = [name for name, links in self._links.items() if not links[0].static]
            if len(moving) > MAX_FRAMES:
                del self._links[moving[0]]

    def withdraw(self, child: str, publisher: Hashable) -> None:
        """Let what `publisher` has said of a static `child` give way to its next word."""
        for link in self._links.get(child.lstrip("/"), []):
            link.withdrawn |= link.static and link.publisher == publisher

    def keep_publishers(self, alive: Container[Hashable]) -> None:
        """Let the static links of all other publishers give way to any rival."""
        for links in self._links.values():
            for link in links:
                link.withdrawn = link.static and link.publisher not in alive
            links[:] = [link for link in links if not link.withdrawn] or links[:1]

    def lookup(self, target: str, source: str, time: float | None = None) -> NDArray[np.float64]:
        """[4, 4] that maps points in `source` to `target`, at `time` or else the newest.

        Outside the times it knows, a link holds its nearest pose: `updated` tells how old that is.
        """
        up, down = self._paths(target, source, time)
        self._refuse_conflicts(up + down, time)
        return np.asarray(np.linalg.solve(self._pose(up, time), self._pose(down, time)), float)

    def updated(self, target: str, source: str) -> float | None:
        """The time up to which every link between the two is known; None if all are static."""
        up, down = self._paths(target, source, None)
        links = (self._links[name][0] for name in up + down)
        return min((link.samples[-1].time for link in links if not link.static), default=None)

    def conflicts(self, time: float | None = None) -> dict[str, str]:
        """By frame, how its accounts disagree at `time` or else the newest."""
        return {name: found for name in self._links if (found := self._conflict(name, time))}

    def clear(self) -> None:
        """Forget what moves. Static links stay, because they are sent only once."""
        self._links = {
            child: [link for link in links if link.static]
            for child, links in self._links.items()
            if links[0].static
        }

    @property
    def names(self) -> set[str]:
        return set(self._links) | {link.parent for links in self._links.values() for link in links}

    def _refuse_conflicts(self, frames: list[str], time: float | None) -> None:
        for frame in frames:
            if conflict := self._conflict(frame, time):
                raise InputError(conflict)

    def _conflict(self, frame: str, time: float | None) -> str:
        links = self._links[frame]
        if time is None:
            time = max((link.samples[-1].time for link in links if not link.static), default=0)
        links = [link for link in links if link.current(time)]
        for link in links:
            if gap := link.flicker(time):
                return f"two publishers on /tf give {frame!r} {gap} apart"
        for first, second in combinations(links, 2):
            stamps = [link.samples[-1].time for link in (first, second) if not link.static]
            known = min([time, *stamps])  # one may be a message ahead of the other
            one, other = self._ancestry(first.parent), self._ancestry(second.parent)
            parents = f"TF gives {frame!r} two parents, {first.parent!r} and {second.parent!r},"
            if one[-1] != other[-1]:
                return f"{parents} which it does not connect"
            if gap := _gap(
                self._pose(one[:-1], known) @ first.matrix(known),
                self._pose(other[:-1], known) @ second.matrix(known),
            ):
                if first.parent != second.parent:
                    return f"{parents} which put it {gap} apart"
                if first.static != second.static:
                    return f"/tf and /tf_static give {frame!r} {gap} apart"
                topic = "/tf_static" if first.static else "/tf"
                return f"two publishers on {topic} give {frame!r} {gap} apart"
        return ""

    def _pose(self, path: list[str], time: float | None) -> NDArray[np.float64]:
        """[4, 4] of the first frame of `path` in the parent of its last."""
        pose = np.eye(4)
        for name in path:
            pose = self._links[name][0].matrix(time) @ pose
        return pose

    def _descends(self, frame: str, ancestor: str) -> bool:
        """By any account. A frame descends from itself."""
        level = {frame}
        while level and ancestor not in level:
            level = {link.parent for name in level for link in self._links.get(name, ())}
        return bool(level)

    def _ancestry(self, frame: str) -> list[str]:
        """`frame`, its parent, and so on to the root."""
        names = [frame]
        while names[-1] in self._links:
            names.append(self._links[names[-1]][0].parent)
        return names

    def _paths(self, target: str, source: str, time: float | None) -> tuple[list[str], list[str]]:
        """The frames from each of the two up to, but without, their common ancestor."""
        up, down = self._ancestry(target.lstrip("/")), self._ancestry(source.lstrip("/"))
        if up[-1] != down[-1]:
            missing = [repr(names[0]) for names in (up, down) if names[0] not in self.names]
            cause = f"their trees end at {up[-1]!r} and {down[-1]!r}"
            if missing:
                cause = f"there is no frame {' or '.join(missing)}"
            else:  # a second parent may have drawn a frame away
                self._refuse_conflicts(up[:-1] + down[:-1], time)
            raise InputError(f"TF does not connect {source!r} to {target!r}: {cause}")
        while up and down and up[-1] == down[-1]:
            del up[-1], down[-1]
        return up, down
