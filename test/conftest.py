"""Keeps the tests' ROS traffic on this machine, and out of the domain that its user works in."""

import os
import tempfile

import pytest
from domains import own_share

from arepo_ros.network import MIDDLEWARE, NETWORK_SETTINGS, SETTING, local_network


@pytest.fixture(scope="session", autouse=True)
def private_ros_network():
    free = [domain for domain in range(1, 101) if str(domain) != os.environ.get("ROS_DOMAIN_ID")]
    domain = own_share(free, os.getpid())
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as logs:
        for name in (SETTING, MIDDLEWARE, *NETWORK_SETTINGS):
            patch.delenv(name, raising=False)
        for name, value in local_network().items():
            patch.setenv(name, value)
        patch.setenv("ROS_DOMAIN_ID", str(domain))
        patch.setenv("ROS_LOG_DIR", logs)
        patch.setenv("ROS_HOME", logs)
        yield
