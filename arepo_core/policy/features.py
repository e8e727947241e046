"""An agent's input. Lengths count in sigmas and heights in coats, so it fits any workcell."""

from arepo_core.arrays import Array, like, namespace
from arepo_core.methods import Method
from arepo_core.planning.course import Course
from arepo_core.planning.guide import Guide
from arepo_core.planning.raster import top_speed
from arepo_core.planning.situation import Situation
from arepo_core.policy.windows import PIXELS, Windows

FRAMES = 4
HEIGHT_UNIT = 0.2  # coats
FEATURE_LIMIT = 6.0
NEIGHBOURHOOD = 16.0  # sigmas a side, over which the conditions are averaged
LOOKAHEAD = (0, 4, 8, 12, 18, 26, 40)  # samples of the guide
CHANNELS = {"belief": 5, "frames": 1 + 2 * FRAMES}

# The features are the window channels, then numbers. Channel 0 is 1 on the surface and 0 beside
# it. Channel 1 is the height error, which the decoder has to correct.


def number_count(method: Method) -> int:
    """How many numbers follow the windows in the features."""
    return 8 + 3 * (method.view == "belief") + (2 * len(LOOKAHEAD) + 13) * (method.course != "free")


def conditions(features: Array) -> Array:
    """[..., 4] of a belief view: doubt of the flow and of the surface, stride and visibility."""
    first = CHANNELS["belief"] * PIXELS + 6
    parts = features[..., first : first + 3 : 2], features[..., -2:]
    return namespace(features).concatenate(parts, -1)


class View:
    def __init__(self, guide: Guide, method: Method) -> None:
        self.guide, self.method, self.panel = guide, method, guide.panel
        self.windows = Windows(guide.panel)
        self.unit = HEIGHT_UNIT * guide.raster.coat  # m
        self._lookahead = like(self.panel.x, LOOKAHEAD)
        self._probes = like(self.panel.x, [(u, v) for u in (-2, 0, 2) for v in (-2, 0, 2)])

    def features(self, now: Situation, course: Course) -> Array:
        """[jobs, features]."""
        xp = self.panel.xp
        believes = self.method.view == "belief"
        error = self.panel.centred(now.remaining - now.need) / self.unit
        maps = self._belief_maps(now, error) if believes else self._frame_maps(now)
        pixels = self._sample([xp.ones_like(error), *maps], course)
        numbers, near = self._motion(now, course), self._neighbourhood(now.position)
        if believes:
            numbers += self._certainty(now, error, near)
        if self.method.course != "free":
            numbers += self._guidance(now, course)
        log_stride = xp.log(now.flow * self.guide.stride / 4).clip(-2.5, 2.5) * believes
        numbers += [log_stride[:, None], (now.visibility * near).sum((1, 2))[:, None] ** 0.5]
        return xp.concatenate([pixels, *numbers], 1).clip(-FEATURE_LIMIT, FEATURE_LIMIT)

    def target(self, now: Situation, course: Course, surface: Array) -> Array:
        """[jobs, PIXELS] the height error of the true `surface`, for the decoder to learn."""
        error = self.panel.centred(now.remaining - now.need + surface - now.estimate)
        return self._sample([error / self.unit], course).clip(-FEATURE_LIMIT, FEATURE_LIMIT)

    def _sample(self, maps: list[Array], course: Course) -> Array:
        stacked = self.panel.xp.stack(maps, 1) * self.panel.mask
        pixels = self.windows.sample(stacked, course.position, course.heading)
        return pixels.reshape(len(pixels), -1)

    def _belief_maps(self, now: Situation, error: Array) -> list[Array]:
        """Predicted final error, its deviation, and what the last frames show beyond it."""
        xp = self.panel.xp
        seen = ~xp.isnan(now.frames)
        residual = xp.where(seen, now.frames - now.estimate[:, None], 0.0) / self.unit
        residual = residual.clip(-1, 1).sum(1) / FRAMES
        return [error, now.deviation / self.unit, residual, like(error, seen).sum(1) / FRAMES]

    def _frame_maps(self, now: Situation) -> list[Array]:
        """Each of the last frames about its mean, and then the masks."""
        xp = self.panel.xp
        seen = like(now.frames, ~xp.isnan(now.frames))
        goal = (now.estimate + now.coming + now.need)[:, None]
        heights = xp.where(seen > 0, now.frames - goal, 0.0) / self.unit
        mean = heights.sum((2, 3), keepdims=True) / seen.sum((2, 3), keepdims=True).clip(min=1.0)
        heights = (heights - mean) * seen
        return [maps[:, age] for maps in (heights, seen) for age in range(FRAMES)]

    def _motion(self, now: Situation, course: Course) -> list[Array]:
        """The nozzle's velocity, and how far it is from each side of the fence."""
        xp, panel, cell = self.panel.xp, self.panel, self.panel.cell
        sides = xp.stack([panel.lowest - now.position, panel.highest - now.position], 1)
        sides = sides @ course.heading.mT / (2 * cell.spray.sigma)
        room = [xp.tanh(side) for side in (xp.amax(sides, 1), -xp.amin(sides, 1))]
        return [(now.velocity[:, None] @ course.heading.mT)[:, 0] / top_speed(cell), *room]

    def _neighbourhood(self, position: Array) -> Array:
        """Weights [jobs, rows, columns] that sum to 1 over a square of the surface near the nozzle.

        Over the whole of a large wall, the thickest plume would look like light dust.
        """
        panel, surface = self.panel, self.panel.cell.surface
        half = 0.5 * NEIGHBOURHOOD * panel.cell.spray.sigma
        if max(surface.width, surface.height) <= 2 * half:
            return panel.share
        x = position[:, :1].clip(half, max(surface.width - half, half))
        y = position[:, 1:].clip(half, max(surface.height - half, half))
        inside = (abs(panel.y - y) < half)[..., None] * (abs(panel.x - x) < half)[:, None]
        weights = (inside + 1e-6) * panel.share  # an opening may fill the square
        return like(position, weights / weights.sum((1, 2), keepdims=True))

    def _certainty(self, now: Situation, error: Array, near: Array) -> list[Array]:
        xp = self.panel.xp
        numbers = [
            4 * (now.flow_deviation / now.flow).clip(max=0.5),
            0.5 * xp.log((error * error * near).sum((1, 2)) + 1e-3),
            0.5 * xp.log((now.deviation**2 * near).sum((1, 2)) / self.unit**2 + 1e-2),
        ]
        return [xp.stack(numbers, 1)]

    def _guidance(self, now: Situation, course: Course) -> list[Array]:
        """Where the guide leads, how fast, and how much it has left to lay near the nozzle."""
        xp, guide, cell = self.panel.xp, self.guide, self.panel.cell
        jobs, sigma = len(now.position), cell.spray.sigma
        ahead = guide.points(now.progress[:, None] + self._lookahead)
        ahead = (ahead - (now.position + now.aim)[:, None]) @ course.heading.mT / sigma
        ahead = xp.tanh(ahead / (1 + 0.3 * self._lookahead[:, None]))
        probes = now.position[:, None] + sigma * self._probes @ course.heading
        along_y, along_x = self.panel.profiles(probes, 0.5 * max(sigma, cell.surface.resolution))
        nearby = ((along_y @ (now.remaining * self.panel.mask)) * along_x).sum(-1)
        nearby = nearby * (self.panel.cell_area / guide.raster.coat)
        coats_left = self.panel.mean(now.remaining) / guide.raster.coat
        top_stride = top_speed(cell) * cell.control.period / (0.3 * sigma)
        numbers = [
            (course.stride[:, 0] / top_stride).clip(max=2.0),
            2 * xp.log(now.thickening.clip(0.3, 3.0)),
            coats_left.clip(max=4.0) / 2,
            xp.exp(-8 * coats_left),
        ]
        return [ahead.reshape(jobs, -1), nearby.clip(max=4.0) - 1, xp.stack(numbers, 1)]
