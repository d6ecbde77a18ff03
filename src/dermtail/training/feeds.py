"""A member's data: batches of one input to train on, and its network's output for any cases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cases.coding import MetadataCoding
from dermtail.explain.cam import class_maps
from dermtail.networks.augmentation import Augmentation
from dermtail.networks.backbone import Backbone
from dermtail.networks.encoder import CachedFeatures, Encoder
from dermtail.networks.head import Head
from dermtail.networks.metadata import MetadataEncoder
from dermtail.networks.network import Network, mean_by_case
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import MetadataSpec, Output
from dermtail.networks.tuning import tunable
from dermtail.training.device_rows import DeviceRows, in_pieces
from dermtail.training.settings import MemberSettings

Edit = Callable[[Tensor, Ints], Tensor]
"""Changes a batch of images, given their rows, before they are augmented."""

_PLAIN_SHARE = 1 / 3
"""Of the views that a head sees. It is the same in every class, or an augmented look would hint at a rare one."""


def augmentation_of(member: MemberSettings) -> Augmentation:
    shape = (member.flips, member.rotation, member.zoom)
    return Augmentation(*shape, member.jitter, member.shift, member.cast, member.cameras, member.colour)


class CaseImages:
    """Looks up the ``chosen`` images of cases. ``owners`` has each image's case; a case must have a chosen image."""

    def __init__(self, owners: Ints, chosen: Bools) -> None:
        images = np.flatnonzero(chosen)
        self._images = images[np.argsort(owners[images], kind="stable")]
        self._counts = np.bincount(owners[images], minlength=owners.max() + 1)
        self._starts = np.cumsum(self._counts) - self._counts
        self.several = bool(self._counts.max() > 1)

    def all(self, cases: Ints) -> tuple[Ints, Ints]:
        """The cases' images, and for each its case's position in ``cases``."""
        counts = self._counts[cases]
        places = np.repeat(np.arange(len(cases)), counts)
        within = np.arange(len(places)) - (np.cumsum(counts) - counts)[places]
        return self._images[self._starts[cases][places] + within], places

    def first(self, cases: Ints) -> Ints:
        return self._images[self._starts[cases]]

    def random(self, cases: Ints) -> Ints:
        """One image of each case, so that a lesion weighs the same however often it was photographed."""
        if not self.several:
            return self.first(cases)
        draws = torch.rand(cases.shape, dtype=torch.float64).numpy()
        return self._images[self._starts[cases] + (draws * self._counts[cases]).astype(np.int64)]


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

    def standardise(self, head: Head, rows: Ints) -> None:  # noqa: B027
        """Fit the head's scaling of its features to these rows. Features that change in training have none."""


class PixelFeed(InputFeed):
    """For fine-tuning: the backbone, or a part of it, is trained on augmented pixels."""

    def __init__(self, pixels: DeviceRows, backbone: Backbone, member: MemberSettings, runtime: Runtime) -> None:
        self.width, self._pixels, self._backbone, self._runtime = backbone.width, pixels, backbone, runtime
        self._augment, self._member = augmentation_of(member), member

    def new_encoder(self) -> Encoder:
        member = self._member  # A head that was fitted beforehand knows only the pretrained batch statistics.
        return tunable(self._backbone, member.top_blocks, member.lora_rank, holds_statistics=member.head_epochs > 0)

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        numbers = self._runtime.send(torch.from_numpy(copies))
        for pixels, drawn, number in zip(self.prepared(list(rows)), rows, numbers, strict=True):
            images = pixels.permute(0, 3, 1, 2)
            if edit:
                images = edit(images, drawn)
            yield self._augment(images, number).contiguous(memory_format=self._runtime.layout)

    def prepared(self, pieces: Sequence[Ints]) -> Iterator[Tensor]:
        return (piece[:, 0] for piece in self._pixels.batches(pieces))


@dataclass(frozen=True)
class AugmentedRows:
    """The features of augmented views, in one column, and the lookup of each image's."""

    features: DeviceRows
    of_image: CaseImages

    def draw(self, images: Sequence[Ints]) -> Iterator[Tensor]:
        """``[image, width]`` for each array of images: one of each image's views, at random."""
        return (batch[:, 0] for batch in self.features.batches([self.of_image.random(each) for each in images]))


class FeatureFeed(InputFeed):
    """For a frozen encoder: one random view of each image's cached features at a time."""

    def __init__(self, features: DeviceRows, frozen: Encoder, augmented: AugmentedRows | None = None) -> None:
        self.width, self._features, self._frozen, self._augmented = frozen.width, features, frozen, augmented

    def new_encoder(self) -> Encoder:
        return CachedFeatures(self._frozen)

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        plain = self._features.random_columns(rows)
        if self._augmented is None:
            return plain
        pairs = zip(plain, self._augmented.draw(list(rows)), strict=True)
        return (own.where(torch.rand_like(own[:, :1]) < _PLAIN_SHARE, other) for own, other in pairs)

    def prepared(self, pieces: Sequence[Ints]) -> Iterator[Tensor]:
        return self._features.batches(pieces)

    def standardise(self, head: Head, rows: Ints) -> None:
        """The centre is that of the plain views, as ``adapt`` expects."""
        pieces = in_pieces(rows)
        centre = torch.as_tensor(sum(batch.mean(1).sum(0) / len(rows) for batch in self.prepared(pieces)))
        squares = [sum((batch - centre).square().mean(1).sum(0) for batch in self.prepared(pieces))]
        if self._augmented:
            squares.append(sum((batch - centre).square().sum(0) for batch in self._augmented.draw(pieces)))
        deviation = torch.as_tensor(sum(squares) / len(squares) / len(rows)).sqrt()
        # A feature that is constant in training would otherwise explode on the first image where it isn't.
        scale = deviation.clamp(min=deviation.mean() / 100 + 1e-12)
        head.centre, head.scale = centre.cpu(), scale.cpu()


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


@dataclass
class Feed:
    """``source`` has a row for each image. A network is scored on ``images``, and trains on ``trained_images``.

    All ``rows`` are cases.
    """

    source: InputFeed
    images: CaseImages
    trained_images: CaseImages
    member: MemberSettings
    runtime: Runtime

    @staticmethod
    def by_case(source: InputFeed, n_cases: int, member: MemberSettings, runtime: Runtime) -> "Feed":
        """For a source whose rows are the cases."""
        each = CaseImages(np.arange(n_cases), np.ones(n_cases, dtype=bool))
        return Feed(source, each, each, member, runtime)

    def new_network(self, n_classes: int, rows: Ints, kind: Output) -> Network:
        """A network on the device, for training on ``rows``."""
        member = self.member
        head = Head(self.source.width, member.hidden, n_classes, member.dropout, kind)
        self.source.standardise(head, self.trained_images.all(rows)[0])
        return self.runtime.place(Network(self.source.new_encoder(), head))

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        """One batch for each line of ``rows`` and ``copies``, which are ``[step, batch]``."""
        return self.source.batches(self.trained_images.random(rows), copies, edit)

    @torch.no_grad()
    def predict(self, network: Network, rows: Ints, views: int) -> Floats:
        """``[row, class]`` probabilities, averaged over the first ``views`` views."""
        pieces = list(map(network.head.probabilities, self._features(network, rows, views)))
        return torch.cat(pieces).cpu().numpy().astype(float)

    @torch.no_grad()
    def represent(self, network: Network, rows: Ints) -> Tensor:
        """``[row, width]``: what enters the last layer, on the first view."""
        return torch.cat([network.head.represent(piece[:, 0]) for piece in self._features(network, rows, 1)])

    @torch.no_grad()
    def first_images(self, network: Network, rows: Ints) -> tuple[Ints, Tensor]:
        """One image of each row, and what enters the head for it in the first view."""
        images = self.images.first(rows)
        return images, torch.cat([piece[:, 0].cpu() for piece in self._encoded(network, in_pieces(images), 1)])

    def training_images(self, rows: Ints) -> tuple[Ints, Ints]:
        """The rows' images in rising order, and each one's row."""
        images, places = self.trained_images.all(rows)
        return np.sort(images), rows[places[np.argsort(images)]]

    def class_maps(self, network: Network, images: Ints, classes: Ints) -> Tensor:
        """``[image, side, side]``: where a fine-tuned network finds the given class in each image."""
        backbone, maps = network.eval().encoder, []
        assert isinstance(backbone, Backbone)
        for pixels, wanted in zip(self.source.prepared(in_pieces(images)), in_pieces(classes), strict=True):
            targets = self.runtime.send(torch.from_numpy(wanted))
            maps.append(class_maps(backbone, network.head, pixels.permute(0, 3, 1, 2), targets, self.runtime))
        return torch.cat(maps)

    def _features(self, network: Network, rows: Ints, views: int) -> Iterator[Tensor]:
        """``[case, view, width]``, a piece at a time: the mean over a case's images."""
        images, owners = zip(*map(self.images.all, in_pieces(rows)), strict=True)
        for features, own in zip(self._encoded(network, images, views), owners, strict=True):
            membership = np.arange(own[-1] + 1)[:, None] == own
            is_one_each = len(membership) == len(own)
            yield features if is_one_each else mean_by_case(features, self.runtime.send(torch.from_numpy(membership)))

    def _encoded(self, network: Network, pieces: Sequence[Ints], views: int) -> Iterator[Tensor]:
        network.eval()
        return (network.encoder.encode(each, range(views), self.runtime) for each in self.source.prepared(pieces))
