"""Getting MoveIt Servo ready for twists, and hearing what it makes of them."""

from collections.abc import Callable

from moveit_msgs.msg import ServoStatus
from moveit_msgs.srv import ServoCommandType
from rcl_interfaces.srv import GetParameters
from rclpy.client import Client
from rclpy.task import Future

from arepo_core.arm.servo import SLOWDOWNS, ServoUnits, halt_reason
from arepo_ros.cell_node import CellNode
from arepo_ros.topics import Topic

ASK_INTERVAL = 0.5  # s after which an unanswered request is taken to be lost
PARAMETERS = [f"moveit_servo.{n}" for n in ("command_in_type", "scale.linear", "scale.rotational")]


class Servo:
    """Keeps MoveIt Servo ready for twists, and knows its units and its status.

    Servo forgets its command type when it restarts, and others may change it: `renew` often.
    """

    def __init__(self, node: CellNode) -> None:
        self.units = ServoUnits()
        self.takes_twists = False
        self._code = 0
        self._name = name = node.arm.servo_node
        self._switch: Client = node.create_client(ServoCommandType, f"{name}/switch_command_type")
        self._parameters: Client = node.create_client(GetParameters, f"{name}/get_parameters")
        self._requests: dict[Client, Future] = {}
        self._due = {self._switch, self._parameters}
        self._asked_units = False
        node.listen_to_sensor(Topic(f"{name}/status", ServoStatus), self._on_status)
        node.every(ASK_INTERVAL, self._ask, steady=True)

    @property
    def not_ready(self) -> str:
        if not self.takes_twists:
            return f"{self._name}/switch_command_type has not accepted twists; is Servo running?"
        if not self._asked_units and self._parameters.service_is_ready():
            return f"{self._name} has not told its units"
        return ""

    @property
    def halted(self) -> str:
        return halt_reason(self._code)

    @property
    def slowed(self) -> str:
        return SLOWDOWNS.get(self._code, "")

    def renew(self) -> None:
        """Choose twists and read the units again, and forget the last status."""
        self._code, self._due = 0, {self._switch, self._parameters}
        self._ask()

    def _on_status(self, status: ServoStatus) -> None:
        self._code = status.code

    def _ask(self) -> None:
        if not self._switch.service_is_ready():
            self.takes_twists = self._asked_units = False
            self._due = {self._switch, self._parameters}
        twists = ServoCommandType.Request(command_type=ServoCommandType.Request.TWIST)
        self._call(self._parameters, GetParameters.Request(names=PARAMETERS), self._on_units)
        self._call(self._switch, twists, self._on_switched)

    def _call(self, client: Client, request: object, on_reply: Callable[..., None]) -> None:
        """A reply can be lost, so whatever is still due is asked again."""
        if client not in self._due or not client.service_is_ready():
            return
        if client in self._requests:
            client.remove_pending_request(self._requests[client])
        self._requests[client] = client.call_async(request)
        self._requests[client].add_done_callback(lambda reply: on_reply(reply.result()))

    def _on_switched(self, reply: ServoCommandType.Response) -> None:
        self.takes_twists = reply.success
        if reply.success:
            self._due.discard(self._switch)

    def _on_units(self, reply: GetParameters.Response) -> None:
        self._due.discard(self._parameters)
        self._asked_units = True
        if len(reply.values) == len(PARAMETERS):
            kind, linear, rotational = reply.values
            scales = linear.double_value, rotational.double_value
            if min(scales) > 0:
                self.units = ServoUnits(kind.string_value == "unitless", *scales)
