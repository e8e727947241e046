"""Checks of the camera, up to the heightmaps that its last images give."""

from collections.abc import Iterator

import numpy as np

from arepo_core.errors import InputError
from arepo_core.job.supervisor import CAMERA_TIMEOUT
from arepo_core.perception.patches import Heightmap
from arepo_core.workcell import Workcell
from arepo_ros import images
from arepo_ros.camera_feed import CameraFeed
from arepo_ros.doctor.findings import Finding
from arepo_ros.doctor.listener import Listener, Stream
from arepo_ros.doctor.streams import check_source, check_timing

LEAST_SEEN, WELL_SEEN = 0.25, 0.8  # shares of the surface, in clear air


def check_camera(listener: Listener) -> Iterator[Finding]:
    cell = listener.cell
    if stream := listener.heightmap:
        yield from _check_images(listener, stream, "publish it, or change camera.input")
        try:
            yield from _check_view(cell, [images.read_heightmap(i, cell) for i in stream.latest])
        except InputError as error:
            yield Finding("error", "view", f"the heightmap is refused: {error}")
        return
    fix = "start the driver, and name its topic under camera.topics"
    for image, info in listener.cameras:
        yield from _check_images(listener, image, fix)
        yield from check_source(listener, info, "calibration", fix)
    if all(image.latest and info.latest for image, info in listener.cameras):
        yield from _check_perception(listener)


def _check_images(listener: Listener, stream: Stream, fix: str) -> Iterator[Finding]:
    yield from check_source(listener, stream, "camera", fix)
    rate = min(1 / listener.cell.control.period, 15)
    yield from check_timing(listener, stream, "camera", CAMERA_TIMEOUT, rate)


def _check_perception(listener: Listener) -> Iterator[Finding]:
    feed, arrivals, heightmaps = CameraFeed(listener.cell, listener.frames), [], []
    for side, (stream, info) in enumerate(listener.cameras):
        feed.add_info(side, info.latest[-1])
        times = stream.arrivals[-len(stream.latest) :]
        arrivals += [(at, side, image) for at, image in zip(times, stream.latest, strict=True)]
    refusal = "no left and right image have equal stamps; turn on the driver's synchronised pair"
    for _, side, image in sorted(arrivals, key=lambda arrival: arrival[0]):
        try:
            heightmap = feed.add_image(side, image, listener.now())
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
        yield Finding("warning", "calibration", "TF moves the camera", "publish it on /tf_static")
    yield from _check_view(listener.cell, heightmaps)
    if (drift := feed.perception.drift.status).level:
        fix = (
            "let the camera see level ground on two sides, further from the surface than "
            "camera.border (by default nozzle.overtravel + 4 spray.sigma)"
        )
        yield Finding("warning", "drift", drift.message, fix)
    else:
        yield Finding("ok", "drift", drift.message)


def _check_view(cell: Workcell, heightmaps: list[Heightmap]) -> Iterator[Finding]:
    if not heightmaps:
        return
    heights = np.array(heightmaps)[:, cell.surface.mask]  # [frames, cells]
    seen = np.isfinite(heights).mean()
    found = f"{100 * seen:.0f}% of the surface is seen"
    fix = "check the camera's pose, camera.height_range and the light; move the arm out of view"
    if seen < LEAST_SEEN:
        yield Finding("error", "view", found, fix)
        return
    level = float(np.nanmedian(heights))
    found += f", at a median height of {1e3 * level:.1f} mm"
    if seen < WELL_SEEN:
        yield Finding("warning", "view", found, fix)
    elif abs(level) > cell.surface.tolerance:
        yield Finding("warning", "view", found, "if it is bare, run `arepo calibrate` again")
    else:
        yield Finding("ok", "view", found)
    changes = np.abs(np.diff(heights, axis=0))
    if np.isfinite(changes).any():
        noise = 1.05 * float(np.nanmedian(changes))  # a Gaussian's sigma, from its differences
        if noise > 2 * cell.camera.noise:
            found = f"a cell's height varies by {1e3 * noise:.1f} mm from frame to frame"
            yield Finding("warning", "view", found, f"set camera.noise to {noise:.4f}")
