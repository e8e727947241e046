"""Someone else's job on the test cell, as messages, with its true surface and waste."""

import numpy as np
from bag_making import make
from plant import HEIGHT, RESOLUTION, SIGMA, STANDOFF, TARGET, WIDTH

X, Y = np.meshgrid(*(np.arange(RESOLUTION / 2, side, RESOLUTION) for side in (WIDTH, HEIGHT)))
EPOCH, STEP = 1000.0, 0.05  # s
MARGIN, LANES = 0.2, 10  # m beyond the edges, for an even layer
LANE, SPACING = WIDTH + 2 * MARGIN, (HEIGHT + 2 * MARGIN) / LANES
SECONDS, PUMP_LAG = 20.0, 0.8
EVEN_FLOW = TARGET * LANE * SPACING * LANES / SECONDS  # m^3/s


def time_of(seconds):
    return make("builtin_interfaces/Time", int(seconds), int(seconds % 1 * 1e9))


class Painting:
    """Each method adds some seconds to `messages`. `state` is None for a controller not ours."""

    def __init__(self, state=None, meter=None):
        self.messages, self.now, self.sprayed = [], EPOCH, 0.0
        self.heights, self.hidden = np.zeros(X.shape), np.zeros(X.shape, bool)
        self.xy, self.meter, self.started = (-MARGIN, -MARGIN), meter, 0.0
        self.state, self.said, self.pump = state, {}, 1.0
        self.speed = 1.0  # of the pump, which lags behind what `pump` tells it
        self._random = np.random.default_rng(0)
        self.wait(1.0)

    def enter(self, state, seconds=0.5, **said):
        if self.state:
            self.state, self.said = state, said
            self.started = self.now if state == "approaching" else self.started
        return self.wait(seconds)

    def wait(self, seconds, leak=0.0):
        for _ in range(round(seconds / STEP)):
            self._step(leak * EVEN_FLOW, False)
        return self

    def spray(self, flow=1.0, share=1.0, slow_lanes=()):
        self.enter("approaching", 1).enter("spraying", 0)
        for step in range(round(share * SECONDS / STEP)):
            lane, along = divmod((step + 0.5) * STEP / SECONDS * LANES, 1)
            x = LANE * (1 - along if lane % 2 else along)
            self.xy = x - MARGIN, (lane + 0.5) * SPACING - MARGIN
            self.pump = 0.25 if lane in slow_lanes else 1.0
            self._step(flow * self.speed * EVEN_FLOW, True)
        return self

    def puff(self, xy, seconds):
        self.xy = xy
        self.enter("approaching", 1).enter("spraying", 0)
        for _ in range(round(seconds / STEP)):
            self._step(EVEN_FLOW, True)
        return self

    def finish(self, verdict="accepted"):
        return self.enter("inspecting", 2).enter("done", 1, verdict=verdict, reason="as recorded")

    @property
    def waste_percent(self):
        useful = self.heights.clip(max=TARGET).mean() * WIDTH * HEIGHT
        return 100 * (self.sprayed - useful) / (TARGET * WIDTH * HEIGHT)

    def _step(self, flow, valve_open):
        header = make("std_msgs/Header", time_of(self.now), "work_surface")
        point, facing = (*self.xy, STANDOFF), make("geometry_msgs/Quaternion", 1, 0, 0, 0)
        pose = make("geometry_msgs/Pose", make("geometry_msgs/Point", *point), facing)
        self._send("nozzle/pose", make("geometry_msgs/PoseStamped", header, pose))
        self._send("nozzle/valve", make("std_msgs/Bool", valve_open))
        self._send("spray/flow_command", make("std_msgs/Float64", self.pump * EVEN_FLOW))
        self.speed += (self.pump - self.speed) * STEP / PUMP_LAG
        if self.meter is not None:
            self._send("spray/flow", make("std_msgs/Float64", self.meter * flow))
        if self.state:
            said = {"reason": "", "verdict": "", "cancelled": False, "arm_speed": 1.0}
            said |= {"flow_command": self.pump * EVEN_FLOW, "stage": ""} | self.said
            times = {"header": header, "started": time_of(self.started), "progress": 0.0}
            status = make("arepo/Status", state=self.state, valve_open=valve_open, **times, **said)
            self._send("status", status)
        distance = np.hypot(X - self.xy[0], Y - self.xy[1])
        if round(self.now / STEP) % 4 == 0:
            dust = (flow > 0) & ((distance < 2 * SIGMA) | (self._random.random(X.shape) < 0.5))
            seen = self.heights + self._random.normal(0, 0.001, X.shape)
            seen = np.where(dust | self.hidden, np.nan, seen).astype("f4")
            layout = *seen.shape, "32FC1", 0, seen.strides[0], seen.view("u1").ravel()
            self._send("heightmap", make("sensor_msgs/Image", header, *layout))
        self.heights += (
            flow * STEP * np.exp(-0.5 * (distance / SIGMA) ** 2) / (2 * np.pi * SIGMA**2)
        )
        self.sprayed, self.now = self.sprayed + flow * STEP, self.now + STEP

    def _send(self, topic, message):
        self.messages.append((topic, round(1e9 * self.now), message))
