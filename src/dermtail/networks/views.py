"""The eight flips and quarter turns of a square, and a backbone's features over them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dermtail.networks.runtime import Runtime


def view(images: Tensor, number: int) -> Tensor:
    """View 0 is ``[batch, 3, size, size]`` itself, 1 to 3 are its quarter turns, and 4 to 7 those of its mirror."""
    return (images.flip(3) if number >= 4 else images).rot90(number % 4, (2, 3))


@torch.no_grad()
def view_features(backbone: nn.Module, pixels: Tensor, views: Sequence[int], runtime: Runtime) -> Tensor:
    """``[image, view, width]`` in float32, from ``[image, size, size, 3]`` bytes on the device."""
    features = []
    with runtime.autocast():
        for batch in pixels.permute(0, 3, 1, 2).split(runtime.inference_batch):
            turned = (view(batch, number).contiguous(memory_format=runtime.layout) for number in views)
            features.append(torch.stack([backbone(images).float() for images in turned], dim=1))
    return torch.cat(features)
