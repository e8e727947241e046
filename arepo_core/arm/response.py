"""How the arm answers a command, learnt as the job goes.

A period's mean velocity is modelled as a weighted sum of its command, the command before, and the
mean velocity before. That covers an arm that is slow or fast, late, or sluggish. Commands undo
the slowness and the sluggishness. Lateness cannot be undone without ringing, so the controller
steers from where the commands already given will take the nozzle.
"""

from dataclasses import dataclass
from typing import Self

from arepo_core.arrays import Array, inverse, namespace, ramp

MEMORY = 0.99  # per period
PRIOR = 0.1  # weight of an ideal arm, in periods at the usual speed


@dataclass
class ArmResponse:
    moments: Array  # [jobs, 3, 4] of the three terms, with each other and with the outcome
    weight: Array  # [jobs, 1, 1] periods that the moments sum over
    command: Array  # [jobs, 2] m/s in the last period
    velocity: Array  # [jobs, 2] m/s, the mean over the last period
    effort: Array  # [jobs, 2] m/s, what that would have been were the arm not late
    gain: Array  # [jobs, 1] effort for a unit of command
    inertia: Array  # [jobs, 1] share of the effort that carries over to the next period
    lateness: Array  # [jobs, 1] periods

    @classmethod
    def unknown(cls, still: Array) -> Self:
        """`still` is [jobs, 2] zeros."""
        sample, zero = namespace(still).stack([still] * 4, 1), still[:, :1]
        moments = sample[:, :3] @ sample.mT
        return cls(moments, zero[..., None], still, still, still, zero + 1, zero, zero)

    def learn(self, command: Array, velocity: Array, speed: float = 1.0) -> None:
        """Take in a period's command and mean velocity, each [jobs, 2].

        `speed` is the share of its commands at which the arm has been measured to move.
        """
        sample = namespace(command).stack([command, self.command, self.velocity, velocity], 1)
        self.moments = MEMORY * self.moments + sample[:, :3] @ sample.mT
        self.weight = MEMORY * self.weight + 1
        prior = PRIOR * self.moments[:, :1, :1] / self.weight + 1e-9
        terms = ramp(command, 3)[:, None]
        normal = inverse(self.moments[..., :3] + prior * (terms == terms.mT))
        now, before, inertia = (normal @ (self.moments[..., 3:] + prior * (terms == 0))).swapaxes(
            0, 1
        )
        steady = ((now + before) / (1 - inertia).clip(min=0.1)).clip(0.6 * speed, 3.0)
        self.inertia = inertia.clip(0.0, 0.7)
        self.gain = steady * (1 - self.inertia)
        # The mean delay is kept where the inertia had to be clipped.
        delay = before / (now + before).clip(min=0.1) + inertia / (1 - inertia).clip(min=0.1)
        self.lateness = (delay - self.inertia / (1 - self.inertia)).clip(0.0, 1.0)
        self.effort = self.gain * command + self.inertia * self.effort
        self.command, self.velocity = command, velocity

    def rest(self) -> None:
        """The arm was stopped, or steered by something else."""
        self.command = self.velocity = self.effort = 0 * self.effort

    def correction(self) -> tuple[Array, Array]:
        """A factor [jobs, 1] and an offset [jobs, 2] that turn a wanted effort into a command."""
        return 1 / self.gain, -self.inertia * self.effort / self.gain
