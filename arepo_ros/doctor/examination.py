"""All checks of a cell, in the order in which to mend it."""

from collections.abc import Iterator
from pathlib import Path

from rclpy.executors import SingleThreadedExecutor

from arepo_core.errors import InputError
from arepo_core.policy.model import choose
from arepo_core.workcell import Workcell
from arepo_ros.cell_node import Level
from arepo_ros.doctor.arm import check_arm
from arepo_ros.doctor.camera import check_camera
from arepo_ros.doctor.findings import Finding
from arepo_ros.doctor.listener import Listener
from arepo_ros.doctor.scan import save_scan
from arepo_ros.doctor.streams import OUR_NODES
from arepo_ros.launching.graph import real_settings
from arepo_ros.launching.process import ros_arguments, ros_context
from arepo_ros.network import HOW_TO_OPEN, REAL_NAMESPACE, notice

MIN_SECONDS, MAX_SECONDS = 1, 600


def examine(
    workcell: Path, model: Path | None, method: str | None, seconds: float, save: Path | None = None
) -> list[Finding]:
    """Listen to the cell for `seconds`, on the network and the clock that the graph would use."""
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise InputError(f"--seconds must be from {MIN_SECONDS} to {MAX_SECONDS}, not {seconds:g}")
    if save and save.exists():  # the bare surface cannot be scanned again once it is sprayed
        raise InputError(f"{save} exists; --save needs a new folder")
    cell = Workcell.load(workcell)
    about_network = notice()  # before our own settings take the place of the user's
    with ros_context(
        ros_arguments("doctor", REAL_NAMESPACE, real_settings(workcell, cell), {}, "error")
    ):
        listener, executor = Listener(), SingleThreadedExecutor()
        executor.add_node(listener)
        listener.gather(executor, seconds)
        findings = [check_model(cell, model, method), *check_live(listener)]
        if about_network:
            fix = "unset it if the drivers are on this machine"
            findings.append(Finding("warning", "network", about_network, fix))
        return [*findings, save_scan(listener, save)] if save else findings


def check_model(cell: Workcell, model: Path | None, method: str | None) -> Finding:
    try:
        chosen, loaded = choose(cell, model, method)
    except InputError as error:
        return Finding("error", "model", str(error))
    trained = f", trained for {loaded.steps} steps," if loaded else ""
    return Finding("ok", "model", f"{chosen.name}{trained} suits this workcell")


def check_live(listener: Listener) -> Iterator[Finding]:
    for check in (_check_network, _check_clock, check_camera, check_arm, _check_graph):
        yield from check(listener)


def _check_network(listener: Listener) -> Iterator[Finding]:
    domain = f"ROS domain {listener.context.get_domain_id()}"
    if all(
        namespace == REAL_NAMESPACE and (name in OUR_NODES or name.startswith("agent_"))
        for name, namespace in listener.get_node_names_and_namespaces()
    ):
        fix = f"start the drivers with the same ROS_DOMAIN_ID and RMW_IMPLEMENTATION; {HOW_TO_OPEN}"
        yield Finding("error", "network", f"there is no driver in {domain}", fix)
    else:
        yield Finding("ok", "network", domain)


def _check_clock(listener: Listener) -> Iterator[Finding]:
    if listener.arm.use_sim_time and not listener.now():
        found = "arm.use_sim_time is true, but no time comes on /clock"
        yield Finding("error", "clock", found, "start the simulator, or remove the key")
    elif not listener.arm.use_sim_time and listener.count_publishers("/clock"):
        fix = "if the arm is simulated, set arm.use_sim_time: true"
        yield Finding("warning", "clock", "/clock is published, but the wall clock is used", fix)
    else:
        yield Finding("ok", "clock", "/clock" if listener.arm.use_sim_time else "the wall clock")


def _check_graph(listener: Listener) -> Iterator[Finding]:
    if listener.count_publishers(listener.status.name) > 1:
        yield Finding("error", "graph", "two controllers are running", "stop one")
    elif not listener.status.latest:
        yield Finding("ok", "graph", "not running")
    else:
        status = listener.status.latest[-1]
        found = f"{status.state}: {status.reason}" if status.reason else status.state
        yield Finding("error" if status.state in ("idle", "fault") else "ok", "graph", found)
    said = listener.status.latest[-1].reason if listener.status.latest else ""
    for name, report in sorted(listener.diagnostics.items()):
        if (level := ord(report.level)) != Level.OK and report.message != said:
            found = f"{name}: {report.message}"
            yield Finding("warning" if level == Level.WARN else "error", "graph", found)
