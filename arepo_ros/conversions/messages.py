"""Times, maps, poses, twists and the parts of a belief, to and from their messages."""

import array

import numpy as np
from arepo import msg
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped, Twist, Vector3
from numpy.typing import ArrayLike, NDArray
from std_msgs.msg import Header

from arepo_core.arm.pose import NozzlePose, locate
from arepo_core.arrays import Vector
from arepo_core.errors import InputError
from arepo_core.geometry.frames import SURFACE_FRAME, FrameTree
from arepo_core.job.states import Outlook
from arepo_core.methods import Method
from arepo_core.planning.course import Course
from arepo_core.policy.features import layout
from arepo_core.workcell import Workcell

FRAME = SURFACE_FRAME
COURSE_VECTORS = ("position", "heading", "ahead", "offset")
COURSE_NUMBERS = ("stride", "shift_unit", "gain", "height_unit", "authority")
OUTLOOK_TEXTS = ("problem", "objection", "fault", "notice", "verdict", "finding", "stage")
OUTLOOK_FLAGS = ("done", "blind", "waiting", "planning")
OUTLOOK_NUMBERS = ("progress", "arm_speed", "pump")


def to_time(seconds: float) -> Time:
    whole = int(seconds)
    return Time(sec=whole, nanosec=int((seconds - whole) * 1e9))


def read_time(time: Time) -> float:
    return time.sec + time.nanosec * 1e-9


def to_header(seconds: float, frame: str = FRAME) -> Header:
    return Header(stamp=to_time(seconds), frame_id=frame)


def read_stamp(header: Header, now: float) -> float:
    """A driver's stamp in seconds. One that stamps nothing is taken to be on time."""
    return read_time(header.stamp) or now


def to_floats(values: ArrayLike) -> array.array:
    """For a float32[] field. Anything else is checked number by number."""
    return array.array("f", np.asarray(values, np.float32).tobytes())


def read_floats(field: array.array) -> NDArray[np.float32]:
    return np.array(field, np.float32)


def read_map(field: array.array, cell: Workcell) -> NDArray[np.float32]:
    return read_floats(field).reshape(cell.surface.shape)


def read_pose(message: PoseStamped, frames: FrameTree, now: float) -> NozzlePose:
    """In work_surface. Raises InputError, with the reason, for a pose that cannot be used."""
    header, point, turn = message.header, message.pose.position, message.pose.orientation
    if not header.frame_id:
        raise InputError("it names no frame")
    position, xyzw = (point.x, point.y, point.z), (turn.x, turn.y, turn.z, turn.w)
    return locate(frames, header.frame_id, read_stamp(header, now), position, xyzw)


def to_twist(velocity: Vector, turn: Vector) -> Twist:
    linear, angular = (Vector3(x=x, y=y, z=z) for x, y, z in (velocity.tolist(), turn.tolist()))
    return Twist(linear=linear, angular=angular)


def to_features(features: NDArray, method: Method) -> list[msg.Feature]:
    places = layout(method).items()
    return [msg.Feature(name=name, values=to_floats(features[place])) for name, place in places]


def read_features(features: list[msg.Feature], method: Method) -> NDArray[np.float32]:
    if [feature.name for feature in features] != list(layout(method)):
        raise InputError(f"the estimator's features are not those of the method {method.name}")
    return np.concatenate([read_floats(feature.values) for feature in features])


def to_course(course: Course) -> msg.Course:
    vectors = {name: np.ravel(getattr(course, name)).tolist() for name in COURSE_VECTORS}
    numbers = {name: np.asarray(getattr(course, name), float).item() for name in COURSE_NUMBERS}
    return msg.Course(**vectors, **numbers)


def read_course(course: msg.Course) -> Course:
    return Course(
        position=read_floats(course.position)[None],
        heading=read_floats(course.heading).reshape(1, 2, 2),
        stride=np.full((1, 1), course.stride, np.float32),
        shift_unit=np.full((1, 1), course.shift_unit, np.float32),
        ahead=read_floats(course.ahead).reshape(1, -1, 2),
        gain=np.full((1, 1), course.gain, np.float32),
        offset=read_floats(course.offset)[None],
        height_unit=course.height_unit,
        authority=course.authority,
    )


def to_outlook(outlook: Outlook) -> msg.Outlook:
    return msg.Outlook(
        started=to_time(outlook.started),
        entry=np.array(outlook.entry, np.float64),
        **{name: float(getattr(outlook, name)) for name in OUTLOOK_NUMBERS},
        **{name: bool(getattr(outlook, name)) for name in OUTLOOK_FLAGS},
        **{name: str(getattr(outlook, name)) for name in OUTLOOK_TEXTS},
    )


def read_outlook(outlook: msg.Outlook) -> Outlook:
    x, y = outlook.entry
    plain = (*OUTLOOK_NUMBERS, *OUTLOOK_FLAGS, *OUTLOOK_TEXTS)
    return Outlook(
        started=read_time(outlook.started),
        entry=(x, y),
        **{name: getattr(outlook, name) for name in plain},
    )
