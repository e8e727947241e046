"""A ROS domain for one test alone, where no latched message or dying node of another is heard."""

import itertools
import os

from arepo_ros.launching.process import ros_context

FIRST, COUNT = 215, 18  # above Linux's ephemeral ports, and apart from `quiet_domain`
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_turns = itertools.count(os.getpid())


def own_share(domains, turn):
    """One of `domains` that no other process of this test run uses."""
    share = domains[WORKER % len(domains) :: WORKERS]
    return share[turn % len(share)]


def next_domain():
    return own_share(range(FIRST, FIRST + COUNT), next(_turns))


def own_ros(*remaps, **parameters):
    """Remaps and parameters reach every node made inside this context."""
    arguments = ["--ros-args", *(word for remap in remaps for word in ("-r", remap))]
    arguments += [word for key, value in parameters.items() for word in ("-p", f"{key}:={value}")]
    return ros_context(arguments, next_domain())
