"""Checks of the camera, up to the heightmaps that its last images give."""

from collections.abc import Iterator

import numpy as np

from arepo_core.errors import InputError
from arepo_core.safety.timeouts import CAMERA_TIMEOUT
from arepo_ros.cell_node import Level
from arepo_ros.connections.camera_feed import CameraFeed
from arepo_ros.conversions import images
from arepo_ros.doctor.findings import Finding
from arepo_ros.doctor.listener import Listener, TopicLog
from arepo_ros.doctor.streams import check_source, check_timing
from arepo_ros.doctor.view import check_view

REPEATS = 3  # frames in a row; a real sensor's noise makes no two alike
ENOUGH_FRAMES = 15  # Hz, the most that is asked of a camera, however short the period


def check_camera(listener: Listener) -> Iterator[Finding]:
    cell = listener.cell
    if stream := listener.heightmap:
        yield from _check_images(listener, stream, "publish it, or change camera.input")
        try:
            yield from check_view(listener, [images.read_heightmap(i, cell) for i in stream.latest])
        except InputError as error:
            yield Finding("error", "view", f"the heightmap is refused: {error}")
        return
    fix = "start the driver, and name its topic under camera.topics"
    for image, info in listener.cameras:
        yield from _check_images(listener, image, fix)
        yield from check_source(listener, info, "calibration", fix)
    if all(image.latest and info.latest for image, info in listener.cameras):
        yield from _check_perception(listener)


def _check_images(listener: Listener, stream: TopicLog, fix: str) -> Iterator[Finding]:
    yield from check_source(listener, stream, "camera", fix)
    rate = min(1 / listener.cell.control.period, ENOUGH_FRAMES)
    yield from check_timing(listener, stream, "camera", CAMERA_TIMEOUT, rate)
    last = [bytes(image.data) for image in list(stream.latest)[-REPEATS:]]
    if len(last) == REPEATS and len(set(last)) == 1:
        found = f"{stream.name} repeats one frame"
        if listener.arm.use_sim_time:
            yield Finding("warning", "camera", found, "only a camera without noise may do that")
        else:
            yield Finding("error", "camera", found, "restart the driver")


def _check_perception(listener: Listener) -> Iterator[Finding]:
    feed, arrivals, heightmaps = CameraFeed(listener.cell, listener.frames), [], []
    for side, (stream, info) in enumerate(listener.cameras):
        feed.add_info(side, info.latest[-1])
        times = stream.arrivals[-len(stream.latest) :]
        arrivals += [(at, side, image) for at, image in zip(times, stream.latest, strict=True)]
    refusal = "no left and right image have equal stamps; turn on the driver's synchronised pair"
    for at, side, image in sorted(arrivals, key=lambda arrival: arrival[0]):
        try:
            heightmap = feed.add_image(side, image, listener.ended_at - (listener.ended - at))
        except InputError as error:
            refusal = str(error)
        else:
            heightmaps += [] if heightmap is None else [heightmap]
    if not heightmaps or feed.perception is None:
        yield Finding("error", "calibration", f"the images are refused: {refusal}")
        return
    camera, (x, y, z) = feed.perception.cameras[0], feed.perception.pose.position
    source = "the workcell" if listener.cell.camera.position else "TF"
    found = f"{camera.width} x {camera.height} px, at ({x:.2f}, {y:.2f}, {z:.2f}) m by {source}"
    yield Finding("ok", "calibration", found)
    if np.isfinite(feed.moved_at):
        yield Finding("error", "calibration", "TF moves the camera", "publish it on /tf_static")
    if rows := feed.perception.row_shift:
        yield Finding("warning", "calibration", rows.complaint, rows.REMEDY)
    if (drift := feed.perception.drift.status).level == Level.ERROR:
        found, _, fix = drift.message.rpartition("; ")
        yield Finding("error", "drift", found or fix, found and fix)
        return  # its heightmaps say nothing of the surface
    yield from check_view(listener, heightmaps)
    if drift.level:
        fix = (
            "let the camera see level ground on two sides, further from the surface than "
            "camera.border (by default nozzle.overtravel + 4 spray.sigma)"
        )
        yield Finding("warning", "drift", drift.message, fix)
    else:
        yield Finding("ok", "drift", drift.message)
