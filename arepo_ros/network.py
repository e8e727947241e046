"""Where and how far our ROS traffic goes.

Any peer could call `start`, so it stays on this machine. No variable of ROS's own changes that:
sourcing ROS sets one of them, and others are left over from other work.
"""

import ipaddress
import os
import socket
import sys
from importlib.metadata import distributions
from xml.etree import ElementTree

import psutil

from arepo_core.errors import InputError
from arepo_core.storage.user_files import shipped

REAL_NAMESPACE = "/arepo"
SIM_NAMESPACE = "/arepo_sim"
SIM_CLOCK = "sim/clock"  # in place of /clock, which would reach every other graph in the domain

SETTING = "AREPO_NETWORK"
HOW_TO_OPEN = f"{SETTING}=open lets other machines in"

RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
MIDDLEWARE = "RMW_IMPLEMENTATION"
PROFILE, JAZZY_PROFILE = "FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE"
KILTED_RCLPY = 9  # the major version
# These would add transports or peers to those of the profile.
ADDITIONS = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "FASTDDS_ENVIRONMENT_FILE",
)
NETWORK_SETTINGS = (PROFILE, JAZZY_PROFILE, *ADDITIONS)


def is_open() -> bool:
    """Whether the user has left it to ROS's own settings who can reach the graph."""
    value = os.environ.get(SETTING) or "local"
    if value not in ("local", "open"):
        raise InputError(f"{SETTING} must be local or open, not {value!r}")
    return value == "open"


def local_network() -> dict[str, str]:
    """Variables that keep ROS on this machine; none if the user has opened the network."""
    if is_open():
        return {}
    middleware = os.environ.get(MIDDLEWARE) or "rmw_fastrtps_cpp"
    # Cyclone DDS always listens on every address, and Zenoh's router relays for any machine.
    if "fastrtps" not in middleware:
        raise InputError(
            f"{MIDDLEWARE}={middleware} cannot be kept to this machine; use rmw_fastrtps_cpp, "
            f"or set {SETTING}=open behind a firewall"
        )
    own = (os.environ[name] for name in (PROFILE, JAZZY_PROFILE) if os.environ.get(name))
    profile = next(filter(_shared_memory_alone, own), str(shipped("config/fastdds_loopback.xml")))
    return {
        MIDDLEWARE: middleware,
        RANGE: "SYSTEM_DEFAULT",  # LOCALHOST adds a transport that listens on every address
        "ROS_LOCALHOST_ONLY": "",  # Jazzy's way to say LOCALHOST
        "SKIP_DEFAULT_XML_FILE": "1",  # a profile in the working folder would outrank this one
        PROFILE: profile,
        JAZZY_PROFILE: "" if _kilted_or_later() else profile,  # Kilted would warn of it
        **dict.fromkeys(ADDITIONS, ""),
    }


def _kilted_or_later() -> bool:
    rclpy = next(iter(distributions(name="rclpy")), None)
    return rclpy is not None and int(rclpy.version.partition(".")[0]) >= KILTED_RCLPY


def _shared_memory_alone(profile: str) -> bool:
    """Whether a Fast DDS profile uses no network. Drivers that share it hear no other transport."""
    try:
        root = ElementTree.parse(profile).getroot()
    except (OSError, ElementTree.ParseError):
        return False
    default = ".//{*}participant[@is_default_profile='true']/{*}rtps/{*}useBuiltinTransports"
    types = {kind.text for kind in root.iterfind(".//{*}transport_descriptor/{*}type")}
    return root.findtext(default) == "false" and types == {"SHM"}


def notice() -> str:
    """What the user should know: that the graph is open, or which settings it ignores."""
    if is_open():
        return f"{SETTING}=open: any machine that your ROS settings admit can call start"
    kept = ("", local_network()[PROFILE])
    ignored = [name for name in NETWORK_SETTINGS if os.environ.get(name, "") not in kept]
    return f"ignoring {', '.join(ignored)} to stay local; {HOW_TO_OPEN}" if ignored else ""


def announce() -> None:
    """Call this before `local_network` has taken the place of the user's settings."""
    if words := notice():
        print(f"arepo: {words}", file=sys.stderr)


def check_sockets() -> None:
    """Refuse to go on if another machine could reach this process, and the user did not ask."""
    if is_open():
        return
    for held in psutil.Process().net_connections("inet"):
        listens = held.type == socket.SOCK_DGRAM or held.status == psutil.CONN_LISTEN
        if listens and held.laddr and not ipaddress.ip_address(held.laddr.ip).is_loopback:
            raise InputError(
                f"other machines could reach {held.laddr.ip} port {held.laddr.port}; check the "
                f"Fast DDS profile {os.environ.get(PROFILE)}, or set {SETTING}=open"
            )


def quiet_domain() -> int:
    """A ROS domain likely to be this process's own. Those above 101 use ephemeral ports."""
    return 1 + os.getpid() % 100
