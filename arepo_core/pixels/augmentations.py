"""Random changes to observations [batch, frames * channels, rows, columns].

Each observation gets one draw for all its frames. Shifts and crops keep the type; the strong
augmentations give floats, on the scale where a byte's 255 is 1.
"""

import torch
from torch import Generator, Tensor, nn


def as_floats(images: Tensor) -> Tensor:
    return images.float().mul_(1 / 255) if images.dtype == torch.uint8 else images.float()


def crop(images: Tensor, size: int, random: Generator) -> Tensor:
    top, left = (
        torch.randint(side - size + 1, images.shape[:1], generator=random, device=images.device)
        for side in images.shape[2:]
    )
    crops = images.unfold(2, size, 1).unfold(3, size, 1)  # [batch, channels, top, left, size, size]
    return crops[torch.arange(len(images), device=images.device), :, top, left]


def centre_crop(images: Tensor, size: int) -> Tensor:
    top, left = ((side - size) // 2 for side in images.shape[-2:])
    return images[..., top : top + size, left : left + size]


def shift(images: Tensor, pixels: int, random: Generator) -> Tensor:
    """Move square images by up to `pixels` each way, repeating the edge."""
    return crop(nn.functional.pad(images, [pixels] * 4, "replicate"), images.shape[-1], random)


def convolution(images: Tensor, colours: int, random: Generator) -> Tensor:
    """A normal 3 x 3 kernel over each group of `colours` channels, then a sigmoid."""
    batch, _, rows, columns = images.shape
    kernels = torch.randn(batch * colours, colours, 3, 3, generator=random, device=images.device)
    padded = nn.functional.pad(as_floats(images), [1] * 4, "replicate")
    by_frame = padded.unflatten(1, (-1, colours)).transpose(0, 1).flatten(1, 2)
    mixed = nn.functional.conv2d(by_frame, kernels, groups=batch).sigmoid_()
    return mixed.unflatten(1, (batch, colours)).transpose(0, 1).reshape(batch, -1, rows, columns)


def overlay(images: Tensor, pictures: Tensor, random: Generator) -> Tensor:
    """An equal blend with one of `pictures` [count, colours, rows, columns] each."""
    chosen = torch.randint(len(pictures), images.shape[:1], generator=random, device=images.device)
    by_frame = as_floats(images).unflatten(1, (-1, pictures.shape[1]))
    return by_frame.lerp(as_floats(pictures.index_select(0, chosen))[:, None], 0.5).flatten(1, 2)
