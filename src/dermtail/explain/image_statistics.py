"""Colour and texture statistics, which tell a foreign image whatever a network has learned to ignore."""

import torch
from torch import Tensor
from torch.nn import functional

_SIDE, _SCALES = 112, 4
_OPPONENTS = ((1 / 3, 1, 0.5), (1 / 3, -1, 0.5), (1 / 3, 0, -1))
"""From red, green and blue to brightness, red against green, and yellow against blue."""
_NOISE = 0.05  # In gray levels. It keeps the logarithms of a blank frame finite.


def image_statistics(pixels: Tensor) -> Tensor:
    """``[image, statistic]`` from ``[image, size, size, 3]`` pixels between 0 and 255.

    For each opponent channel: its mean and spread and, at four scales, the size of its gradients and how unevenly
    they are spread over the places and the two directions. Also how the channels, and their gradients, go together.
    """
    planes = (pixels.float() @ torch.tensor(_OPPONENTS, device=pixels.device)).permute(0, 3, 1, 2)
    planes = functional.avg_pool2d(planes, max(1, pixels.shape[1] // _SIDE))
    mean = planes.mean((2, 3))
    centred = planes - mean[..., None, None]
    found = [mean, _log(_root_mean_square(centred)), _correlations(centred)]
    for scale in range(_SCALES):
        if scale:
            planes = functional.avg_pool2d(planes, 2)
        across, down = planes[..., 1:] - planes[..., :-1], planes[:, :, 1:] - planes[:, :, :-1]
        sizes = across.abs().mean((2, 3)), down.abs().mean((2, 3))
        size, peaks = _log(sizes[0] + sizes[1]), _log(_root_mean_square(across) + _root_mean_square(down))
        found += [size, peaks - size, _log(sizes[0]) - _log(sizes[1])]
        if scale == 1:
            found.append(_correlations(across))
    return torch.cat(found, dim=1)


def _root_mean_square(planes: Tensor) -> Tensor:
    return planes.square().mean((2, 3)).sqrt()


def _correlations(planes: Tensor) -> Tensor:
    """Of each channel with the one before it."""
    unit = planes / (_root_mean_square(planes)[..., None, None] + _NOISE)
    return (unit * unit.roll(1, 1)).mean((2, 3))


def _log(values: Tensor) -> Tensor:
    return (values + _NOISE).log()
