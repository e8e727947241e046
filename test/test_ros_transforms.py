"""Live publishers of one frame, told apart as they come and go."""

from camera_drivers import LATCHED, transform
from domains import own_ros
from plant import Peer
from scipy.spatial.transform import Rotation
from tf2_msgs.msg import TFMessage

from arepo_ros.connections.transforms import listen_to_tf


def test_a_static_frame_may_be_sent_anew_but_not_contradicted():
    def send(publisher, parent, x):
        stamped = transform(parent, "work_surface", (x, 0, 0), Rotation.identity())
        publisher.publish(TFMessage(transforms=[stamped]))

    def at(parent, x):
        usable = parent in frames.names and not frames.conflicts()
        return usable and frames.lookup(parent, "work_surface")[0, 3] == x

    with own_ros("__ns:=/arepo"):
        peer = Peer("/arepo")
        frames = listen_to_tf(peer)
        first, second = (peer.create_publisher(TFMessage, "/tf_static", LATCHED) for _ in range(2))
        for parent, x in ("world", 3.0), ("base", 2.0), ("base", 1.0):
            send(first, parent, x)
            peer.wait_for(lambda: at(parent, x))  # noqa: B023
        send(second, "base", 1.08)
        peer.wait_for(frames.conflicts)
        roll_called = peer.get_clock().now().nanoseconds + 0.6e9
        peer.wait_for(lambda: peer.get_clock().now().nanoseconds > roll_called)
        assert "/tf_static give 'work_surface' 80 mm apart" in frames.conflicts()["work_surface"]
        peer.destroy_publisher(first)
        peer.wait_for(lambda: at("base", 1.08))
