"""Mixup, and new images from class activation maps, as in the bag of tricks (Zhang and others, 2021)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dermtail.data.arrays import Ints
from dermtail.networks.network import Network
from dermtail.training.feeds import Edit
from dermtail.training.job import Batch, Job

_FOREGROUND = 0.75
_TURN, _ZOOM, _SHIFT = math.pi / 4, 0.2, 0.25


def mixup(batch: Batch, target: Tensor, n_classes: int) -> tuple[Batch, Tensor]:
    """Blend each input and its target with the next, by one uniform share. The batch is in a random order already."""
    share, marks = torch.rand((), device=target.device), torch.eye(n_classes, device=target.device)[target]
    blended = [inputs.lerp(inputs.roll(1, 0), share) for inputs in batch]
    return blended, marks.lerp(marks.roll(1, 0), share)


def cam_images(network: Network, job: Job) -> Edit:
    """Sampling as if each class had ``n_max + n_min − n_c`` more images, in which its foreground has moved.

    The maps are taken once. The images are made as they are drawn, so they need no storage.
    """
    counts, send = job.counts, job.runtime.send
    mapped, rows = job.feed.training_images(np.unique(job.sample.rows))
    maps = job.feed.class_maps(network, mapped, job.targets[rows])
    chances = send(torch.from_numpy(1 - counts / (counts.max() + counts.min()))[job.targets[rows]].float())

    def edit(images: Tensor, drawn: Ints) -> Tensor:
        places = send(torch.from_numpy(np.searchsorted(mapped, drawn)))
        made = torch.rand(len(images), device=images.device) < chances[places]
        moved = move_foreground(images.float(), maps[places], _random_warps(len(images), images.device))
        return torch.where(made[:, None, None, None], moved, images)

    return edit


def move_foreground(images: Tensor, maps: Tensor, warps: Tensor) -> Tensor:
    """Where the foreground was, and where the ``[image, 2, 3]`` warp takes it, the pixels are the warped image's."""
    heat = functional.interpolate(maps[:, None], images.shape[2:], mode="bilinear")
    foreground = heat >= _FOREGROUND * heat.mean((2, 3), keepdim=True)
    grid = functional.affine_grid(warps, list(images.shape), align_corners=False)
    warped = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    arrived = functional.grid_sample(foreground.float(), grid, align_corners=False) > 0.5
    return torch.where(foreground | arrived, warped, images)


def _random_warps(n: int, device: torch.device) -> Tensor:
    """One of three for each image: a rotation with a zoom, a shift, or a flip."""
    kind = torch.randint(3, (n,), device=device)
    turn, zoom = (torch.rand(2, n, device=device) * 2 - 1) * (kind == 0)
    across, down = (torch.rand(2, n, device=device) * 2 - 1) * (kind == 1)
    cos, sin = (_TURN * turn).cos() / (1 + _ZOOM * zoom), (_TURN * turn).sin() / (1 + _ZOOM * zoom)
    mirror = torch.where(kind == 2, -1, 1)
    return torch.stack([cos * mirror, -sin, _SHIFT * across, sin, cos, _SHIFT * down], dim=1).view(n, 2, 3)
