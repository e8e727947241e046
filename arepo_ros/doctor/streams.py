"""Checks that every input and output shares: who is connected, types, QoS, rates and stamps."""

import pkgutil
from collections.abc import Iterator
from statistics import median

import numpy as np
from rclpy.duration import Infinite
from rclpy.qos import DurabilityPolicy, LivelinessPolicy, QoSProfile, ReliabilityPolicy
from rclpy.topic_endpoint_info import TopicEndpointInfo

from arepo_core.safety.timeouts import CLOCK_SKEW
from arepo_ros import nodes
from arepo_ros.doctor.findings import Finding
from arepo_ros.doctor.listener import Listener, TopicLog
from arepo_ros.network import REAL_NAMESPACE
from arepo_ros.topics import Topic, type_name

OUR_NODES = {module.name for module in pkgutil.iter_modules(nodes.__path__)} | {"doctor"}
LEAST_ADVANCING = 0.25  # share of the stamps; a coarse clock repeats some
LEAST_PER_TIMEOUT = 1.5  # messages; with fewer, jitter alone would be a fault
RATE_SLACK = 0.9  # of a good rate, since a few seconds measure it only roughly
CLOCK_FIX = "synchronise the machines' clocks; for a simulated arm, set arm.use_sim_time: true"
BUFFER_FIX = "make the driver's QoS reliable, or run `sysctl net.core.rmem_max=4194304`"


def strangers(endpoints: list[TopicEndpointInfo]) -> list[TopicEndpointInfo]:
    """Those that are not of our own graph."""
    return [
        end
        for end in endpoints
        if end.node_namespace != REAL_NAMESPACE or end.node_name not in OUR_NODES
    ]


def named(endpoints: list[TopicEndpointInfo]) -> str:
    return ", ".join(sorted(f"{e.node_namespace.rstrip('/')}/{e.node_name}" for e in endpoints))


def check_source(listener: Listener, stream: TopicLog, check: str, fix: str) -> Iterator[Finding]:
    """Why nothing came, if so. `fix` says how to connect the topic."""
    publishers = listener.get_publishers_info_by_topic(stream.name)
    wanted = type_name(stream.type)
    if wrong := {end.topic_type for end in publishers} - {wanted}:
        yield Finding("error", check, f"{stream.name} carries {min(wrong)}, not {wanted}", fix)
    elif not publishers and not stream.arrivals:
        offered = [
            name
            for name, types in listener.get_topic_names_and_types()
            if wanted in types and strangers(listener.get_publishers_info_by_topic(name))
        ]
        others = f"; of its type there are {', '.join(sorted(offered)[:8])}" if offered else ""
        yield Finding("error", check, f"nobody publishes {stream.name}{others}", fix)
    elif not stream.arrivals:
        fix = BUFFER_FIX if _lossy(publishers) else "see the driver's log"
        yield Finding("error", check, f"{named(publishers)} sends nothing on {stream.name}", fix)
    elif len(publishers) > 1:
        found = f"{stream.name} has several publishers: {named(publishers)}"
        yield Finding("warning", check, found, "leave one")


def check_timing(
    listener: Listener, stream: TopicLog, check: str, timeout: float, good_rate: float
) -> Iterator[Finding]:
    """`timeout`, in s, is the silence or lateness that ends a job; `good_rate` is in Hz."""
    if not stream.ages:
        return
    gaps = np.diff([*stream.arrivals, max(listener.ended, stream.arrivals[-1])])
    rate, age = len(gaps) / max(gaps.sum(), 1e-3), median(stream.ages)
    lossy = _lossy(listener.get_publishers_info_by_topic(stream.name))
    found = f"{stream.name}: {rate:.1f} Hz, {'best effort' if lossy else 'reliable'}"
    faster = f"raise the rate to {good_rate:g} Hz or more"
    if lossy and stream is not listener.pose:
        faster += f"; if images are being lost, {BUFFER_FIX}"
    if age < -CLOCK_SKEW:
        yield Finding("error", check, f"{found}, stamped {-age:.2f} s in the future", CLOCK_FIX)
    elif age > timeout:
        yield Finding("error", check, f"{found}, {age:.2f} s after its stamps", CLOCK_FIX)
    elif len(stream.stamps) > 2 and np.mean(np.diff(stream.stamps) > 0) < LEAST_ADVANCING:
        fix = "stamp each message with the time of its measurement"
        yield Finding("error", check, f"{found}, with stamps that do not advance", fix)
    elif rate < LEAST_PER_TIMEOUT / timeout:
        yield Finding("error", check, f"{found}; {timeout:g} s of silence is a fault", faster)
    elif rate < RATE_SLACK * good_rate:
        yield Finding("warning", check, found, faster)
    elif (worst := gaps.max() + max(age, 0)) > timeout:
        found += f", but once {worst:.2f} s out of date; {timeout:g} s is a fault"
        yield Finding("warning", check, found, "lighten the load on the machine and the network")
    else:
        yield Finding("ok", check, f"{found}, {1e3 * age:.0f} ms after its stamps")


def check_receiver(listener: Listener, topic: Topic, check: str, fix: str) -> Iterator[Finding]:
    """That somebody can hear one of our outputs, and that nobody else sends on it."""
    name, wanted = listener.resolve_topic_name(topic.name), type_name(topic.type)
    receivers = strangers(listener.get_subscriptions_info_by_topic(name))
    if not receivers:
        yield Finding("error", check, f"nobody listens to {name}", fix)
    for end in receivers:
        who = f"{named([end])} listens to {name}"
        if end.topic_type != wanted:
            yield Finding("error", check, f"{who} as {end.topic_type}", f"make it {wanted}")
        elif _demands_more(end.qos_profile):
            found = f"{who} with a QoS that does not match"
            yield Finding("error", check, found, "make it volatile, with no deadline or lease")
        else:
            yield Finding("ok", check, who)
    if rivals := strangers(listener.get_publishers_info_by_topic(name)):
        found = f"{named(rivals)} also publishes {name}"
        yield Finding("warning", check, found, "stop it before a job, or it can override a stop")


def _demands_more(qos: QoSProfile) -> bool:
    """Than our outputs offer: they are reliable, volatile, and promise no times."""
    times = (qos.deadline.nanoseconds, qos.liveliness_lease_duration.nanoseconds)
    return (
        qos.durability == DurabilityPolicy.TRANSIENT_LOCAL
        or qos.liveliness == LivelinessPolicy.MANUAL_BY_TOPIC
        or any(0 < time < Infinite.nanoseconds for time in times)
    )


def _lossy(publishers: list[TopicEndpointInfo]) -> bool:
    return any(end.qos_profile.reliability != ReliabilityPolicy.RELIABLE for end in publishers)
