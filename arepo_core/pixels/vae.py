"""The auxiliary task of `crl-vae`: the features are a posterior's mean, decoded to the image."""

from torch import Tensor, nn

from arepo_core.pixels.networks import linear
from arepo_core.pixels.settings import Settings, Spaces
from arepo_core.policy.losses import gaussian_divergence


class ImageDecoder(nn.Module):
    """Rebuilds an image from its features, with the encoder's convolutions in reverse."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.beta, sides = settings.beta, settings.sides
        widths = [settings.frames * spaces.channels, *(layer[0] for layer in settings.layers)]
        self.log_deviation = linear(settings.features, settings.features)
        self.layers = nn.Sequential(
            linear(settings.features, widths[-1] * sides[-1] ** 2),
            nn.Unflatten(1, (widths[-1], sides[-1], sides[-1])),
        )
        for index, (channels, kernel, stride) in reversed(list(enumerate(settings.layers))):
            dropped = (sides[index] - kernel) % stride  # px that the convolution never reached
            self.layers.append(nn.ReLU())
            self.layers.append(
                nn.ConvTranspose2d(channels, widths[index], kernel, stride, output_padding=dropped)
            )

    def loss(self, mean: Tensor, images: Tensor, noise: Tensor) -> Tensor:
        """A pixel's squared error, plus beta times the divergence from a standard normal."""
        deviation = (self.log_deviation(mean) - 2).clip(-10, 2).exp()  # the mean is within 1
        error = nn.functional.mse_loss(self.layers(mean + deviation * noise), images - 0.5)
        return error + self.beta * gaussian_divergence(mean, deviation, 0.0, 1.0).mean()
