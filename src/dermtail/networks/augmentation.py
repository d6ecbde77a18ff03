"""Augmenting a whole batch on its device, each image with its own parameters."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Augmentation:
    """Both flips; a rotation within ± ``rotation`` degrees; a scale within 1 ± ``zoom``; and brightness, contrast and
    saturation within 1 ± ``jitter``; a move within ± ``shift`` of the side; each channel within 1 ± ``cast``."""

    flips: bool
    rotation: float
    zoom: float
    jitter: float
    shift: float = 0.0
    cast: float = 0.0

    def __call__(self, images: Tensor, copies: Tensor) -> Tensor:
        """``images`` is ``[batch, 3, size, size]``, from 0 to 255.

        ``copies[i]`` says which copy of its original image ``i`` is, in a class that was filled up: copy ``j`` is
        first rotated by ``j`` × 45°, and copies 8 to 15 of every 16 are flipped.
        """
        flip_x, flip_y, turn, zoom, *colour = torch.rand(7, len(images), device=images.device) * 2 - 1
        angle = copies * (math.pi / 4) + turn * math.radians(self.rotation)
        across = (1 - 2 * (copies // 8 % 2)) / (1 + zoom * self.zoom)
        down = 1 / (1 + zoom * self.zoom)
        if self.flips:
            across, down = across.copysign(flip_x), down.copysign(flip_y)
        cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
        matrix = torch.stack([cos * across, -sin * down, zero, sin * across, cos * down, zero], dim=1).view(-1, 2, 3)
        if self.shift:
            matrix[:, :, 2].uniform_(-2 * self.shift, 2 * self.shift)  # The grid runs from −1 to 1.
        grid = functional.affine_grid(matrix, list(images.shape), align_corners=False)
        images = functional.grid_sample(images.float(), grid, padding_mode="reflection", align_corners=False)
        if self.cast:
            gains = images.new_empty(len(images), 3, 1, 1).uniform_(1 - self.cast, 1 + self.cast)
            images = (images * gains).clamp(max=255)
        if not self.jitter:
            return images
        brightness, contrast, saturation = (1 + self.jitter * draw.view(-1, 1, 1, 1) for draw in colour)
        images = images.mean(1, keepdim=True).lerp(images, saturation)
        images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)
        return (images * brightness).clamp(0, 255)
