"""Two machines on one cable, made of network namespaces, so that no packet leaves this one."""

import os
import subprocess
from contextlib import contextmanager

import pytest
from plant import running

CELL_ADDRESS, OTHER_ADDRESS = "192.0.2.1", "192.0.2.2"
HOLD = ["sh", "-c", "echo; exec cat"]  # keeps a namespace until its input is closed
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def _entering(holder):
    holder.stdout.readline()
    return ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@contextmanager
def two_machines():
    """What to put before a command to run it on the cell's machine, and on the other one."""
    make = ["unshare", "--map-root-user", "--net"]
    trial = " ".join([*make, "ip link add type veth"])
    if subprocess.run(trial, shell=True, capture_output=True).returncode:
        pytest.skip("network namespaces cannot be made here")
    with running([*make, *HOLD], **PIPES) as first:
        cell = _entering(first)
        with running([*cell, "unshare", "--net", *HOLD], **PIPES) as second:
            other = _entering(second)
            cable = f"ip link add cable type veth peer name cable netns {second.pid}"
            subprocess.run([*cell, *cable.split()], check=True)
            for machine, address in (cell, CELL_ADDRESS), (other, OTHER_ADDRESS):
                steps = (
                    f"link set lo up\naddress add {address}/24 dev cable\n"
                    "link set cable up\nroute add default dev cable\n"
                )
                subprocess.run([*machine, "ip", "-batch", "-"], input=steps, text=True, check=True)
            yield cell, other


def sourced_terminal(**settings):
    """The environment after `source setup.bash`, with none of the tests' own network settings."""
    of_the_tests = ("FAST", "RMW_", "SKIP_DEFAULT", "ROS_LOCALHOST", "ROS_STATIC", "ROS_DISCOVERY")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(of_the_tests)}
    return kept | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"} | settings
