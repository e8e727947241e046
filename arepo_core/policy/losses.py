"""The paper's objectives. Each returns one number per sample."""

import torch
from torch import Tensor


def advantages(
    rewards: Tensor,
    values: Tensor,
    running: Tensor,
    continues: Tensor,
    discount: float,
    smoothing: float,
) -> Tensor:
    """Generalised advantage estimates [agents, steps, jobs]. `values` has one step more."""
    errors = running * (rewards + discount * continues * values[:, 1:] - values[:, :-1])
    later = torch.zeros_like(rewards[:, 0])
    estimates = []
    for step in reversed(range(rewards.shape[1])):
        later = errors[:, step] + discount * smoothing * continues[:, step] * later
        estimates.append(later)
    return torch.stack(estimates[::-1], 1)


def log_likelihood(action: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """Of a diagonal Gaussian, less its constant."""
    return (-0.5 * ((action - mean) / deviation) ** 2 - deviation.log()).sum(-1)


def gaussian_divergence(
    mean: Tensor, deviation: Tensor, other_mean: Tensor | float, other_deviation: Tensor | float
) -> Tensor:
    """KL(first || other) between diagonal Gaussians."""
    ratio = deviation / other_deviation
    return (0.5 * (ratio**2 + ((mean - other_mean) / other_deviation) ** 2 - 1) - ratio.log()).sum(
        -1
    )


def value_loss(value: Tensor, returns: Tensor) -> Tensor:
    """Equation 2, with the square that the paper's print lacks."""
    return (value - returns) ** 2


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Equation 3, to be maximised."""
    return torch.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage)


def vae_loss(
    truth: Tensor, decoded: tuple[Tensor, Tensor], posterior: tuple[Tensor, Tensor], beta: float
) -> Tensor:
    """Equation 4, per pixel.

    `decoded` is a mean and a variance, and `posterior` a mean and a deviation.
    Each pixel's likelihood is weighted by its own deviation, held constant. That leaves the best
    variance where it was, and stops the decoder from giving up on the pixels that are hard.
    """
    mean, variance = decoded
    surprise = 0.5 * ((truth - mean) ** 2 / variance + variance.log())
    reconstruction = (surprise * variance.detach().sqrt()).sum(-1)
    return (reconstruction + beta * gaussian_divergence(*posterior, 0.0, 1.0)) / truth.shape[-1]


def entropy_weight(variance: Tensor, training_variance: Tensor, alpha: float) -> Tensor:
    """Equation 8's alpha (1 - sigma^2).

    The variance v is brought between 0 and 1 as v / (v + its mean in training).
    """
    return alpha * (1 - variance / (variance + training_variance))


def ensemble_loss(ensemble: tuple[Tensor, Tensor], own: tuple[Tensor, Tensor]) -> Tensor:
    """Equation 11, with the ensemble's mixture replaced by the Gaussian of the same moments."""
    return gaussian_divergence(*ensemble, *own)


def recognition_loss(scores: Tensor) -> Tensor:
    """Cross-entropy of telling whose environment a sample is from.

    `scores` is [scoring agent, sample's agent, samples].
    """
    return -scores.log_softmax(0).diagonal().T
