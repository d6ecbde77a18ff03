"""An encoder turns one kind of input into features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dermtail.data.kinds import PICTURES, InputKind
from dermtail.networks.runtime import Runtime

Prepare = Callable[[Any], NDArray[Any]]


class Encoder(nn.Module, ABC):
    """Called as a module, it maps a training batch to ``[row, width]`` features."""

    width: int
    kind: InputKind = PICTURES

    @property
    def prepare(self) -> Prepare:
        """From one input, as a user gives it, to an array. Encoders whose ``prepare`` is equal share the arrays."""
        return np.asarray

    @abstractmethod
    def encode(self, prepared: Tensor, views: range, runtime: Runtime) -> Tensor:
        """``[row, view, width]`` in float32, from the stacked arrays on the device."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of everything that the features depend on, taken before any training."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what it takes to build this encoder again offline."""

    def portable(self) -> "Callable[[], Encoder]":
        """A function that gives this encoder in another process, to which it is pickled."""
        return lambda: self

    def blocks(self) -> Sequence[nn.Module]:
        """The modules that ``layers`` and ``layer_decay`` count, from the input up."""
        return ()


class ImageEncoder(Encoder):
    """It trains on ``[row, 3, size, size]`` pixels from 0 to 255, and prepares ``[size, size, 3]`` bytes."""

    def encode(self, prepared: Tensor, views: range, runtime: Runtime) -> Tensor:
        images = prepared.permute(0, 3, 1, 2)
        if torch.compiler.is_exporting():  # A graph can't loop over a batch of unknown size, so it takes one pass.
            turned = torch.stack([view(images, number) for number in views], dim=1)
            return self(turned.flatten(0, 1)).reshape(-1, len(views), self.width)
        features = []
        with runtime.configured(), runtime.autocast():
            for piece in images.split(runtime.inference_batch):
                passes = [self(view(piece, number).contiguous(memory_format=runtime.layout)) for number in views]
                features.append(torch.stack(passes, dim=1).float())
        return torch.cat(features)


class CachedFeatures(Encoder):
    """Stands in for a frozen encoder in training. Its inputs are that encoder's cached ``[view, width]`` features."""

    def __init__(self, frozen: Encoder) -> None:
        super().__init__()
        self.width, self._digest = frozen.width, frozen.digest

    def forward(self, features: Tensor) -> Tensor:
        return features

    def encode(self, prepared: Tensor, views: range, runtime: Runtime) -> Tensor:
        return prepared[:, views.start : views.stop]

    @property
    def digest(self) -> str:
        return self._digest

    def save(self, folder: Path) -> None:
        """The frozen encoder is saved once, for all the networks on it."""


class GivenEmbeddings(Encoder):
    """Stands in for a backbone that ran elsewhere. Its inputs are its features."""

    def __init__(self, kind: InputKind) -> None:
        super().__init__()
        self.kind, self.width = kind, kind.width

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def encode(self, prepared: Tensor, views: range, runtime: Runtime) -> Tensor:
        return prepared[:, None].expand(-1, len(views), -1)

    @property
    def digest(self) -> str:
        return f"{self.width} embeddings"

    def save(self, folder: Path) -> None:
        """Its width is in the manifest."""


def view(images: Tensor, number: int) -> Tensor:
    """View 0 is ``[batch, 3, size, size]`` itself, 1 to 3 are its rotations by 90°, and 4 to 7 those of its flip."""
    return (images.flip(3) if number >= 4 else images).rot90(number % 4, (2, 3))
