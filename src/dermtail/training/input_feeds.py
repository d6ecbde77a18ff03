"""One input of a member in training: augmented images, the cached output of frozen layers, or metadata."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from dermtail.data.arrays import Floats, Ints
from dermtail.data.cases.coding import MetadataCoding
from dermtail.networks.augmentation import Augmentation
from dermtail.networks.backbone import Backbone
from dermtail.networks.encoder import CachedFeatures, Encoder
from dermtail.networks.metadata import MetadataEncoder, MetadataSpec
from dermtail.networks.runtime import Runtime
from dermtail.networks.top_blocks import Prefix, TopBlocks
from dermtail.training.device_rows import DeviceRows, in_pieces
from dermtail.training.settings import MemberSettings

Edit = Callable[[Tensor, Ints], Tensor]
"""Changes a batch of images, given their rows, before they are augmented."""


class InputFeed(ABC):
    """``width`` is that of the encoder's features."""

    width: int

    @abstractmethod
    def new_encoder(self) -> Encoder:
        """The encoder for one network to train."""

    @abstractmethod
    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        """What the encoder trains on, for each line of ``rows`` and ``copies``, which are ``[step, batch]``."""

    @abstractmethod
    def prepared(self, pieces: Sequence[Ints]) -> Iterator[Tensor]:
        """What the encoder's ``encode`` takes, for each array of rows."""

    def statistics(self, rows: Ints) -> tuple[Tensor, Tensor]:
        """The centre and the scale by which the head standardises this input's features."""
        return torch.zeros(self.width), torch.ones(self.width)


class PixelFeed(InputFeed):
    """For fine-tuning: the whole backbone is trained, on augmented pixels."""

    def __init__(self, pixels: DeviceRows, backbone: Backbone, member: MemberSettings, runtime: Runtime) -> None:
        self.width, self._pixels, self._backbone, self._runtime = backbone.width, pixels, backbone, runtime
        self._augment = Augmentation(
            member.flips, member.rotation, member.zoom, member.jitter, member.shift, member.cast
        )

    def new_encoder(self) -> Encoder:
        return copy.deepcopy(self._backbone)

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        numbers = self._runtime.send(torch.from_numpy(copies))
        for pixels, drawn, number in zip(self.prepared(list(rows)), rows, numbers, strict=True):
            images = pixels.permute(0, 3, 1, 2)
            if edit:
                images = edit(images, drawn)
            yield self._augment(images, number).contiguous(memory_format=self._runtime.layout)

    def prepared(self, pieces: Sequence[Ints]) -> Iterator[Tensor]:
        return (piece[:, 0] for piece in self._pixels.batches(pieces))


class FeatureFeed(InputFeed):
    """For a frozen backbone, or its top blocks: one random view of each image's cached output at a time."""

    def __init__(self, features: DeviceRows, frozen: Encoder) -> None:
        self._features, self._frozen = features, frozen
        self.width = frozen.backbone.width if isinstance(frozen, Prefix) else frozen.width

    def new_encoder(self) -> Encoder:
        return TopBlocks(self._frozen) if isinstance(self._frozen, Prefix) else CachedFeatures(self._frozen)

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        return self._features.random_columns(rows)

    def prepared(self, pieces: Sequence[Ints]) -> Iterator[Tensor]:
        return self._features.batches(pieces)

    def statistics(self, rows: Ints) -> tuple[Tensor, Tensor]:
        def batches() -> Iterator[Tensor]:
            return (batch[..., : self.width] for batch in self._features.batches(in_pieces(rows)))

        centre = torch.as_tensor(sum(batch.mean(1).sum(0) / len(rows) for batch in batches()))
        variance = sum((batch - centre).square().mean(1).sum(0) for batch in batches())
        deviation = torch.as_tensor(variance / len(rows)).sqrt()
        # A feature that is constant in training would otherwise explode on the first image where it isn't.
        return centre, deviation.clamp(min=deviation.mean() / 100 + 1e-12)


class MetadataFeed(InputFeed):
    """For the coded ``[case, field]`` metadata, of which a network knows the categories of its ``training`` cases."""

    def __init__(self, codes: Floats, coding: MetadataCoding, training: Ints, runtime: Runtime) -> None:
        known = [
            tuple(at for at in range(len(field.categories)) if at in codes[training, number])
            for number, field in enumerate(coding.fields)
        ]
        self._codes, self._runtime, self._spec = codes, runtime, MetadataSpec(coding, tuple(known))
        self.width = self.new_encoder().width

    def new_encoder(self) -> Encoder:
        return MetadataEncoder(self._spec)

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        return iter(self._runtime.send(torch.from_numpy(self._codes[rows])))

    def prepared(self, pieces: Sequence[Ints]) -> Iterator[Tensor]:
        return (self._runtime.send(torch.from_numpy(self._codes[rows])) for rows in pieces)
