"""A ROS domain for one test alone, where no latched message or dying node of another is heard."""

import itertools
import os

from arepo_ros.launching.process import ros_context

FIRST, COUNT = 215, 18  # above Linux's ephemeral ports, and apart from `quiet_domain`
_turns = itertools.count(os.getpid())


def next_domain():
    return FIRST + next(_turns) % COUNT


def own_ros(*remaps, **parameters):
    """Remaps and parameters reach every node made inside this context."""
    arguments = ["--ros-args", *(word for remap in remaps for word in ("-r", remap))]
    arguments += [word for key, value in parameters.items() for word in ("-p", f"{key}:={value}")]
    return ros_context(arguments, next_domain())
