"""The policy of an image learner that sprays, as a function of a dictionary of weights.

Its convolutions are stored as the matrices that they amount to, so a robot needs no torch for it.
"""

from collections.abc import Callable

from arepo_core.arrays import Array, namespace
from arepo_core.methods import Method
from arepo_core.planning.course import ACTIONS
from arepo_core.policy.features import CHANNELS, number_count
from arepo_core.policy.windows import PIXELS

CONVOLUTIONS = (16, 2, 2), (32, 3, 1)  # channels, kernel and stride
MAPS = 16 * 6 * 6, 32 * 4 * 4  # values after each
FEATURES, HIDDEN = 64, 192
ACTION_SCALE = 2.0  # units of an agent's action for one of the learner's


def layer_shapes(method: Method) -> dict[str, tuple[int, int]]:
    """Each layer's inputs and outputs."""
    return {
        "convolution.0": (CHANNELS[method.view] * PIXELS, MAPS[0]),
        "convolution.1": MAPS,
        "projection": (MAPS[1] + number_count(method), FEATURES),
        "norm": (FEATURES, FEATURES),
        "policy.0": (FEATURES, HIDDEN),
        "policy.1": (HIDDEN, HIDDEN),
        "policy.2": (HIDDEN, ACTIONS),
    }


def mean_action(layer: Callable[[str, Array], Array], features: Array, method: Method) -> Array:
    """`layer` applies the layer of a name to its inputs."""
    xp, pixels = namespace(features), CHANNELS[method.view] * PIXELS

    def rectified(names: str, values: Array) -> Array:
        return layer(f"{names}.1", layer(f"{names}.0", values).clip(min=0.0)).clip(min=0.0)

    maps = rectified("convolution", features[..., :pixels])
    projected = layer("projection", xp.concatenate([maps, features[..., pixels:]], -1))
    centred = projected - projected.mean(-1)[..., None]
    normalised = centred / ((centred * centred).mean(-1)[..., None] + 1e-5) ** 0.5
    hidden = rectified("policy", xp.tanh(layer("norm", normalised)))
    return ACTION_SCALE * xp.tanh(layer("policy.2", hidden))
