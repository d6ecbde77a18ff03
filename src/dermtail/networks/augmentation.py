"""Augmenting a whole batch on its device, each image with its own parameters."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dermtail.data.images.preprocessing import POWERS, Colour
from dermtail.networks.encoder import Encoder, ImageEncoder, Prepare
from dermtail.networks.runtime import Runtime

_DRAWS = (7, 6, 12, 4)
"""How many random numbers an image takes: for its warp, its tint, another camera's look, and that camera's frame."""


@dataclass(frozen=True)
class Augmentation:
    """Both flips; a rotation within ± ``rotation`` degrees; a scale within 1 ± ``zoom``; and brightness, contrast and
    saturation within 1 ± ``jitter``; a move within ± ``shift`` of the side; each channel within 1 ± ``cast``.

    With ``cameras``, each image then looks as if another camera took it, and gets the ``colour`` correction again.
    """

    flips: bool
    rotation: float
    zoom: float
    jitter: float
    shift: float = 0.0
    cast: float = 0.0
    cameras: bool = False
    colour: Colour = "none"

    def __call__(self, images: Tensor, copies: Tensor) -> Tensor:
        """``images`` is ``[batch, 3, size, size]``, from 0 to 255.

        ``copies[i]`` says which copy of its original image ``i`` is, in a class that was filled up: copy ``j`` is
        first rotated by ``j`` × 45°, and copies 8 to 15 of every 16 are flipped.
        """
        return self.with_draws(images, copies, torch.rand(sum(_DRAWS), len(images), device=images.device))

    def with_draws(self, images: Tensor, copies: Tensor, draws: Tensor) -> Tensor:
        """``draws`` is ``[draw, batch]``, uniform from 0 to 1."""
        warp, tint, look, frame = draws.split(_DRAWS)
        images = self._tinted(self._warped(images.float(), copies, 2 * warp - 1), 2 * tint[..., None, None, None] - 1)
        if not self.cameras:
            return images
        images = 255 * _other_look(images / 255, look[..., None, None, None]) * black_frames(images.shape[2], frame)
        return corrected(images.movedim(1, 3), self.colour, torch.float32).movedim(3, 1)

    def _warped(self, images: Tensor, copies: Tensor, draws: Tensor) -> Tensor:
        flip_x, flip_y, turn, zoom, crop, x, y = draws
        angle = copies * (math.pi / 4) + turn * math.radians(self.rotation)
        down = (0.9 + 0.25 * crop if self.cameras else 1) / (1 + zoom * self.zoom)
        across = (1 - 2 * (copies // 8 % 2)) * down
        if self.flips:
            across, down = across.copysign(flip_x), down.copysign(flip_y)
        cos, sin, move = angle.cos(), angle.sin(), 2 * self.shift  # The grid runs from −1 to 1.
        matrix = torch.stack([cos * across, -sin * down, move * x, sin * across, cos * down, move * y], dim=1)
        grid = functional.affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
        # Bilinear sampling blurs, which would undo the sharpening. MPS has no other.
        mode = "bicubic" if self.cameras and images.device.type != "mps" else "bilinear"
        return functional.grid_sample(images, grid, mode, "reflection", align_corners=False).clamp(0, 255)

    def _tinted(self, images: Tensor, draws: Tensor) -> Tensor:
        if self.cast:
            images = (images * (1 + self.cast * _by_channel(draws[:3]))).clamp(max=255)
        if not self.jitter:
            return images
        brightness, contrast, saturation = 1 + self.jitter * draws[3:]
        images = images.mean(1, keepdim=True).lerp(images, saturation)
        images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)
        return (images * brightness).clamp(0, 255)


class AugmentedViews(ImageEncoder):
    """An encoder whose views are augmented. An image's pixels and a view's number decide that view, on any run."""

    def __init__(self, encoder: Encoder, augmentation: Augmentation) -> None:
        super().__init__()
        self.encoder, self.width, self._augmentation = encoder, encoder.width, augmentation

    @property
    def prepare(self) -> Prepare:
        return self.encoder.prepare

    @property
    def digest(self) -> str:
        return f"{self.encoder.digest} {self._augmentation}"

    def save(self, folder: Path) -> None:
        self.encoder.save(folder)

    def portable(self) -> Callable[[], Encoder]:
        inner, augmentation = self.encoder.portable(), self._augmentation
        return lambda: AugmentedViews(inner(), augmentation)

    def encode(self, prepared: Tensor, views: range, runtime: Runtime) -> Tensor:
        seeds = [zlib.crc32(image.tobytes()) for image in prepared.cpu().numpy()]
        draws = [[np.random.default_rng([seed, view]).random(sum(_DRAWS)) for seed in seeds] for view in views]

        def encoded(images: Tensor, own: Tensor) -> Tensor:
            changed = self._augmentation.with_draws(images.movedim(3, 1), torch.zeros_like(own[:, 0]), own.T)
            return self.encoder.encode(changed.movedim(1, 3), range(1), runtime)

        size, sent = runtime.inference_batch, runtime.send(torch.tensor(np.array(draws), dtype=torch.float32))
        return torch.cat([torch.cat(list(map(encoded, prepared.split(size), own.split(size)))) for own in sent], dim=1)


def corrected(pixels: Tensor, colour: Colour, precision: torch.dtype = torch.float64) -> Tensor:
    """Colour constancy for ``[batch, size, size, 3]``. In float64, each pixel rounds as under ``Preprocessing``."""
    if colour == "none":
        return pixels.float()
    power = POWERS[colour]
    light = (pixels.to(precision) ** power).mean((1, 2), keepdim=True)
    light = (light ** (1 / torch.tensor(power).to(precision))).clamp(min=1e-6)
    gain = (light.square().mean(3, keepdim=True).sqrt() / light).float()
    return (pixels.float() * gain).clamp(max=255).round()


def _other_look(images: Tensor, draws: Tensor) -> Tensor:
    """Sharpness, contrast, saturation, brightness and gamma, then each channel's gain and gamma, on pixels to 1."""
    radius, sharpness, contrast, saturation, brightness, gamma = draws[:6]
    gains, gammas = (_factor(_by_channel(each), 0.94, 1.06) for each in draws[6:].split(3))
    images = images + (2.8 * sharpness - 1) * (images - _blurred(images, (0.8 + 1.2 * radius) * images.shape[2] / 224))
    images = images.mean((2, 3), keepdim=True).lerp(images, _factor(contrast, 0.74, 1.9))
    images = images.mean(1, keepdim=True).lerp(images, _factor(saturation, 0.64, 1.65))
    images = images * _factor(brightness, 0.78, 1.16) * gains
    return images.clamp(1e-4, 1) ** (_factor(gamma, 0.74, 1.35) * gammas)


def black_frames(size: int, draws: Tensor) -> Tensor:
    """``[batch, 1, size, size]``, 1 where the image shows. 17% get a black vignette, and 8% two black bars."""
    kind, width, softness, axis = draws[..., None, None, None]
    across = torch.linspace(-1, 1, size, device=draws.device).abs().expand(size, size)
    vignette = ((0.9 + 0.4 * width - across.hypot(across.T)) / (0.02 + 0.18 * softness)).clamp(0, 1)
    bars = torch.where(axis < 0.5, across, across.T) < 0.75 + 0.2 * width
    return torch.where(kind < 0.17, vignette, bars | (kind > 0.25))


def _blurred(images: Tensor, sigmas: Tensor) -> Tensor:
    """A Gaussian blur with each image's own deviation, in pixels."""
    reach = math.ceil(4 * images.shape[2] / 224)
    taps = torch.arange(-reach, reach + 1, device=images.device)
    kernels = (-((taps / sigmas) ** 2) / 2).softmax(dim=-1).repeat_interleave(3, dim=0)
    planes = functional.pad(images, 4 * [reach], "reflect").flatten(0, 1)[None]
    for kernel in (kernels, kernels.mT):
        planes = functional.conv2d(planes, kernel, groups=len(kernels))
    return planes.reshape(images.shape)


def _factor(draw: Tensor, low: float, high: float) -> Tensor:
    """Evenly spread on a log scale."""
    factor: Tensor = low * (high / low) ** draw
    return factor


def _by_channel(draws: Tensor) -> Tensor:
    """``[3, batch, 1, 1, 1]`` to ``[batch, 3, 1, 1]``."""
    return draws[..., 0].transpose(0, 1)
