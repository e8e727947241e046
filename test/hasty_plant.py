"""The mock cell on a /clock that runs as fast as the graph can follow, for whole jobs."""

import time

from arepo.msg import Belief, Decision
from plant import FRAME_INTERVAL, Plant
from rosgraph_msgs.msg import Clock

from arepo_ros.connections.pace import Pace
from arepo_ros.conversions.messages import read_time

ON_SIM_TIME = "arm: {use_sim_time: true}\n"  # for its workcell
PERIOD, SPEED = 0.25, 8.0


class HastyPlant(Plant):
    def __init__(self):
        super().__init__(sim_time=True)

    def set_timers(self):
        self.await_graph()
        self.exposed = self.twist_stamp = 0.0
        self.timer = self.create_timer(0.01, self.keep_time)
        self.create_subscription(Belief, "belief", lambda it: self.hear("believed", it), 1)
        self.create_subscription(Decision, "decision", lambda it: self.hear("decided", it), 1)

    def await_graph(self):
        """Keep to real time until a new graph has spoken."""
        self.pace = Pace(PERIOD, SPEED, self.sim_time)

    def hear(self, part, message):
        setattr(self.pace, part, read_time(message.header.stamp))
        self.keep_time()

    def on_twist(self, message):
        super().on_twist(message)
        self.twist_stamp = read_time(message.header.stamp)

    def on_flow_command(self, flow):
        super().on_flow_command(flow)
        self.pace.commanded = self.twist_stamp
        self.keep_time()

    def keep_time(self):
        pace = self.pace
        pace.mapped = pace.now  # its heightmaps need no perception
        if not pace.due_in(steady := time.monotonic()):
            self.report()
            if self.age > self.exposed + FRAME_INTERVAL:
                self.exposed = self.age
                self.expose()
            pace.advance(steady)
            self.move(pace.now - self.sim_time)
            self.sim_time = pace.now
            self.clock_out.publish(Clock(clock=self.stamp()))
        self.timer.timer_period_ns = int(1e9 * pace.due_in(time.monotonic())) + 1
        self.timer.reset()
