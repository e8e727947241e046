"""Saving the camera's last frame as the files that `arepo calibrate` reads."""

import io
import json
from pathlib import Path

import cv2
import numpy as np
from sensor_msgs.msg import Image

from arepo_core.errors import InputError
from arepo_core.perception.camera_files.camera_info import CameraInfo
from arepo_ros.connections.pairing import TOLERANCE
from arepo_ros.conversions import images, messages
from arepo_ros.doctor.findings import Finding
from arepo_ros.doctor.listener import Listener


def save_scan(listener: Listener, folder: Path) -> Finding:
    """It needs no placement of the camera, which is what calibration is to find."""
    try:
        files = _files(listener)
    except InputError as error:
        return Finding("error", "scan", f"nothing was saved: {error}")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return Finding("ok", "scan", f"saved {', '.join(files)} in {folder}")


def _files(listener: Listener) -> dict[str, bytes]:
    streams = [listener.heightmap, *(stream for pair in listener.cameras for stream in pair)]
    if silent := [stream.name for stream in streams if stream and not stream.latest]:
        raise InputError(f"nothing came on {silent[0]}")
    if listener.heightmap:
        content = io.BytesIO()
        np.save(content, images.read_heightmap(listener.heightmap.latest[-1], listener.cell))
        return {"heightmap.npy": content.getvalue()}
    frames = [list(image.latest) for image, _ in listener.cameras]
    pictures: dict[str, np.ndarray]
    if len(frames) == 1:
        pictures = {"depth.tiff": images.read_depth(frames[0][-1])}
    else:
        left, right = map(images.read_grey, _last_pair(*frames))
        pictures = {"left.png": left, "right.png": right}
    files = {}
    for (name, pixels), (_, info) in zip(pictures.items(), listener.cameras, strict=True):
        fields = CameraInfo.model_validate(info.latest[-1], from_attributes=True)
        files[name] = cv2.imencode(Path(name).suffix, pixels)[1].tobytes()
        files[f"{Path(name).stem}.yaml"] = json.dumps(fields.model_dump()).encode()  # also YAML
    return files


def _last_pair(lefts: list[Image], rights: list[Image]) -> tuple[Image, Image]:
    for left in reversed(lefts):
        for right in reversed(rights):
            first, second = (messages.read_time(image.header.stamp) for image in (left, right))
            if first and abs(first - second) <= TOLERANCE:
                return left, right
    raise InputError("no left and right image have equal stamps")
