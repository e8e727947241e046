"""Renders the simulated cell as a stereo or depth camera sees it.

It is a process of its own so that a slow picture cannot delay the simulated arm.
"""

from collections.abc import Sequence

import numpy as np
from arepo.msg import Truth
from geometry_msgs.msg import TransformStamped
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from arepo_ros import topics
from arepo_ros.cell_node import CellNode
from arepo_ros.connections.transforms import STATIC_QOS
from arepo_ros.conversions import messages
from arepo_ros.conversions.images import to_camera_info, to_image
from arepo_sim.rendering import Dust, Renderer


class SimCameraNode(CellNode):
    def __init__(self) -> None:
        super().__init__("sim_camera")
        self.renderer = Renderer(self.cell, self.setting("seed", 0))
        # TF is shared by every graph in the domain, so the name must be this one's own.
        self.frame = f"{self.get_namespace().strip('/')}_camera_optical"
        if self.cell.camera.position is None:
            self.create_publisher(TFMessage, "/tf_static", STATIC_QOS).publish(self.placement())
        self.stereo = self.cell.camera.input == "stereo"
        streams = [(topics.DEPTH_IMAGE, topics.DEPTH_INFO, self.renderer.left)]
        if self.stereo:
            streams = [
                (topics.LEFT_IMAGE, topics.LEFT_INFO, self.renderer.left),
                (topics.RIGHT_IMAGE, topics.RIGHT_INFO, self.renderer.right),
            ]
        self.streams = [
            (self.advertise(image), self.advertise(info), camera) for image, info, camera in streams
        ]
        self.listen(topics.TRUTH, self.on_truth)

    def placement(self) -> TFMessage:
        stamped = TransformStamped(header=messages.to_header(0.0), child_frame_id=self.frame)
        pose = self.renderer.pose
        shift, turn = stamped.transform.translation, stamped.transform.rotation
        shift.x, shift.y, shift.z = pose.position
        turn.x, turn.y, turn.z, turn.w = Rotation.from_matrix(pose.rotation).as_quat()
        return TFMessage(transforms=[stamped])

    def on_truth(self, truth: Truth) -> None:
        hidden = np.isnan(messages.read_map(truth.observed, self.cell))
        dust = Dust(hidden, truth.plume) if truth.dusty else None
        scene = messages.read_map(truth.surface, self.cell), truth.nozzle, dust
        pictures: Sequence[NDArray]
        if self.stereo:
            pictures, encoding = list(self.renderer.stereo(*scene)), "mono8"
        else:
            pictures, encoding = [self.renderer.depth(*scene)], "32FC1"
        header = Header(stamp=truth.header.stamp, frame_id=self.frame)
        for picture, (image_out, info_out, camera) in zip(pictures, self.streams, strict=True):
            info_out.publish(to_camera_info(camera, header))
            image_out.publish(to_image(picture, encoding, header))
