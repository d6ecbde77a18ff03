"""A member's data: batches to train on, and its network's output for any rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Floats, Ints
from dermtail.explain.cam import class_maps
from dermtail.networks.backbone import Backbone
from dermtail.networks.head import Head
from dermtail.networks.network import Network, mean_by_case
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import Output
from dermtail.training.case_images import CaseImages
from dermtail.training.device_rows import in_pieces
from dermtail.training.input_feeds import Edit, InputFeed
from dermtail.training.settings import MemberSettings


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
        centre, scale = self.source.statistics(self.trained_images.all(rows)[0])
        head = Head(self.source.width, self.member.hidden, n_classes, self.member.dropout, kind)
        head.centre, head.scale = centre.cpu(), scale.cpu()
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
