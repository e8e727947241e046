"""Truncated return prediction: its target, its loss and its predictors, for any learner.

A predictor maps an observation's features [batch, width] and the actions that followed it
[batch, horizon, actions] to the discounted sum of their rewards [batch].
"""

import torch
from torch import Tensor, nn

from arepo_core.arrays import ramp
from arepo_core.pixels.networks import mlp
from arepo_core.pixels.settings import HEADS, Predictor


def truncated_return(rewards: Tensor, discount: float) -> Tensor:
    """Equation 10's target for rewards [..., horizon], discounted from the window's start."""
    return rewards @ discount ** ramp(rewards, rewards.shape[-1])


def trp_loss(
    predictor: nn.Module,
    features: Tensor,
    actions: Tensor,
    returns: Tensor,
    weights: Tensor | float = 1.0,
) -> Tensor:
    """Equation 10 with alpha = beta = 0.5.

    `features` [2 * batch, width] are those of the clean observations, then of the augmented ones.
    """
    predicted = predictor(features, actions.repeat(2, 1, 1)).view(2, -1)
    return (weights * (predicted - returns).square()).mean()


def make_predictor(kind: Predictor, width: int, actions: int, horizon: int) -> nn.Module:
    if kind == "gru":
        return GruPredictor(width, actions)
    return {"transformer": TransformerPredictor, "mlp": MlpPredictor}[kind](width, actions, horizon)


def _head(inputs: int, width: int) -> nn.Module:
    return mlp(nn.Linear, inputs, width, 1).append(nn.Flatten(0))


def sinusoids(length: int, width: int) -> Tensor:
    """Positions [length, width], with sines in the even columns and cosines in the odd."""
    angles = torch.arange(length)[:, None] * 1e4 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class Block(nn.Module):
    """A pre-norm Transformer block that works out only the first `kept` of its output tokens."""

    def __init__(self, width: int, kept: int) -> None:
        super().__init__()
        self.kept = kept
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm(tokens)
        query, key, value = (
            part.unflatten(-1, (HEADS, -1)).transpose(1, 2)  # [batch, heads, tokens, width / heads]
            for part in (self.query(normed[:, : self.kept]), *self.key_value(normed).chunk(2, -1))
        )
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens[:, : self.kept] + self.mix(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class TransformerPredictor(nn.Module):
    """Figure 4. The head reads only the prediction token, so the last block skips the others."""

    positions: Tensor

    def __init__(self, width: int, actions: int, horizon: int) -> None:
        super().__init__()
        self.token = nn.Parameter(torch.randn(width))
        self.embed = nn.Linear(actions, width)
        self.register_buffer("positions", sinusoids(horizon + 2, width), persistent=False)
        self.blocks = nn.Sequential(Block(width, kept=horizon + 2), Block(width, kept=1))
        self.head = _head(width, width)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        leading = torch.stack([self.token.expand_as(features), features], 1)
        tokens = torch.cat([leading, self.embed(actions)], 1) + self.positions
        return self.head(self.blocks(tokens)[:, 0])


class GruPredictor(nn.Module):
    """Table 3's RNN: two layers, whose state starts as the observation's features."""

    def __init__(self, width: int, actions: int) -> None:
        super().__init__()
        self.embed = nn.Linear(actions, width)
        self.gru = nn.GRU(width, width, num_layers=2, batch_first=True)
        self.head = _head(width, width)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        _, last = self.gru(self.embed(actions), features.repeat(2, 1, 1))
        return self.head(last[-1])


class MlpPredictor(nn.Module):
    """Table 3's Base: the features and all the actions, side by side."""

    def __init__(self, width: int, actions: int, horizon: int) -> None:
        super().__init__()
        self.head = _head(width + horizon * actions, 2 * width)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.head(torch.cat([features, actions.flatten(1)], 1))
