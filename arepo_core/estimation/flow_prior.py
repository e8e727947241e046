"""What flow does between two periods: it nearly always holds, and now and then it jumps."""

import math
from dataclasses import dataclass

from arepo_core.arrays import Array, inverse, namespace, total


@dataclass(frozen=True)
class FlowPrior:
    """What is expected of the flow factor, which is the flow over its nominal value."""

    initial_variance: float = 0.06  # of a factor drawn between 2/3 and 3/2
    jump_probability: float = 1 / 32  # in one period; about once in eight seconds
    jump_variance: float = 0.11  # of the difference between two such draws

    @property
    def change_variance(self) -> float:
        """Of the random walk that stands in for the jumps in a linear filter."""
        return self.jump_probability * self.jump_variance

    @property
    def end_precision(self) -> float:
        """A flow that reverts to nominal is a random walk that is told "nominal" at each step.

        It is told so faintly in between, and with this precision at its first step and its last.
        """
        return 0.5 / self.initial_variance

    def refine(
        self, mean: Array, covariance: Array, latest: Array, seeks_jump: Array
    ) -> tuple[Array, Array]:
        """A linear filter's mean [jobs, n] and covariance, given that the walk ends here and jumps.

        The rows of `latest` [jobs, flows, n] pick the last flows from the unknowns, oldest first.
        `seeks_jump` [jobs, 1] is false where a meter has shown one among them already.
        """
        newest, changes = latest[:, -1:], latest[:, 1:] - latest[:, :-1]
        # Twice the end's precision, because the jumps below are centred on no change.
        coupling = newest @ covariance
        gain = coupling / (coupling @ newest.mT + self.initial_variance)
        mean = mean[:, None] + gain * (1 - newest @ mean[..., None])
        covariance = covariance - gain.mT * coupling
        to_changes = changes @ covariance
        jumps = self.sharpen((mean @ changes.mT)[:, 0], to_changes @ changes.mT)
        return (mean + (jumps * seeks_jump)[:, None] @ to_changes)[:, 0], covariance

    def sharpen(self, mean: Array, covariance: Array) -> Array:
        """Correct a linear filter's view of the last n changes in flow for their true prior.

        A random walk takes every trace of noise for a small change, and is slow to believe a large
        one. So the evidence in its posterior, `mean` [jobs, n] and `covariance`, is weighed anew
        under each of: no jump, one jump at each place, and the walk itself for anything else.
        Returns the change to the mean, multiplied by the inverse of `covariance`.
        """
        xp, count, chance = namespace(mean), mean.shape[1], self.jump_probability
        precision = inverse(covariance)
        pull = (precision @ mean[..., None])[..., 0]
        evidence = (precision.diagonal(0, 1, 2) - 1 / self.change_variance).clip(min=0.0)
        jump_variance = self.jump_variance + total(mean) ** 2
        size = pull / (evidence + 1 / jump_variance)

        odds = chance / (1 - chance)
        one_jump = math.log(odds) + 0.5 * (pull * size - xp.log1p(evidence * jump_variance))
        narrowing = xp.linalg.slogdet(covariance / self.change_variance)[1][:, None]
        several = math.log(0.5 * (count * odds) ** 2)
        walk = several + 0.5 * (total(pull * mean) + narrowing)
        scores = xp.concatenate([one_jump, walk, 0 * walk], 1)
        weights = xp.exp(scores - xp.amax(scores, 1)[:, None])
        weights = weights / total(weights)
        sharpened = weights[:, :count] * size + weights[:, count : count + 1] * mean
        return (precision @ (sharpened - mean)[..., None])[..., 0]
