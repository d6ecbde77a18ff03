"""A member's data: batches of its named inputs to train on, and its network's output for any rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Floats, Ints
from dermtail.explain.cam import class_maps
from dermtail.networks.backbone import Backbone
from dermtail.networks.head import Head
from dermtail.networks.network import Batch, Network, mean_by_case
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import Output
from dermtail.training.case_images import CaseImages
from dermtail.training.device_rows import in_pieces
from dermtail.training.input_feeds import Edit, InputFeed
from dermtail.training.settings import MemberSettings


@dataclass(frozen=True)
class NamedInput:
    """``feed`` has a row for each image. A network is scored on ``images``, and trains on ``training_images``."""

    feed: InputFeed
    images: CaseImages
    training_images: CaseImages

    @staticmethod
    def by_case(feed: InputFeed, n_cases: int) -> "NamedInput":
        """For a feed whose rows are the cases."""
        each = CaseImages(np.arange(n_cases), np.ones(n_cases, dtype=bool))
        return NamedInput(feed, each, each)


class Feed:
    """All ``rows`` are cases."""

    def __init__(self, inputs: Mapping[str, NamedInput], member: MemberSettings, runtime: Runtime) -> None:
        self._inputs, self._member, self._runtime = inputs, member, runtime

    def new_network(self, n_classes: int, rows: Ints, kind: Output) -> Network:
        """A network on the device, for training on ``rows``."""
        statistics = [each.feed.statistics(each.training_images.all(rows)[0]) for each in self._inputs.values()]
        width = sum(each.feed.width for each in self._inputs.values())
        head = Head(width, self._member.hidden, n_classes, self._member.dropout, kind)
        head.centre = torch.cat([centre.cpu() for centre, _ in statistics])
        head.scale = torch.cat([scale.cpu() for _, scale in statistics])
        encoders = {name: each.feed.new_encoder() for name, each in self._inputs.items()}
        return self._runtime.place(Network(encoders, head))

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Batch]:
        """One batch for each line of ``rows`` and ``copies``, which are ``[step, batch]``."""
        streams = {}
        for name, each in self._inputs.items():
            streams[name] = each.feed.batches(each.training_images.random(rows), copies, edit)
        return _named(streams)

    @torch.no_grad()
    def predict(self, network: Network, rows: Ints, views: int) -> Floats:
        """``[row, class]`` probabilities, averaged over the first ``views`` views."""
        pieces = [network.probabilities(encoded, views) for encoded in self._encoded(network, rows, views)]
        return torch.cat(pieces).cpu().numpy().astype(float)

    @torch.no_grad()
    def represent(self, network: Network, rows: Ints) -> Tensor:
        """``[row, width]``: what enters the last layer, on the first view."""
        pieces = [network.features(encoded, 1)[:, 0] for encoded in self._encoded(network, rows, 1)]
        return torch.cat(list(map(network.head.represent, pieces)))

    @torch.no_grad()
    def first_images(self, network: Network, rows: Ints) -> tuple[Ints, Tensor]:
        """For a member of one input: one image of each row, and what enters the head for it in the first view."""
        (only,) = self._inputs.values()
        pieces = self._encoded(network, rows, 1, one_image=True)
        return only.images.first(rows), torch.cat([network.features(encoded, 1)[:, 0].cpu() for encoded in pieces])

    def training_images(self, rows: Ints) -> tuple[Ints, Ints]:
        """For a member of one input: the rows' images in rising order, and each one's row."""
        (only,) = self._inputs.values()
        images, places = only.training_images.all(rows)
        return np.sort(images), rows[places[np.argsort(images)]]

    def class_maps(self, network: Network, images: Ints, classes: Ints) -> Tensor:
        """``[image, side, side]``: where a fine-tuned network of one input finds the given class in each image."""
        (name,) = network.eval().inputs
        backbone, maps = network.encoder(name), []
        assert isinstance(backbone, Backbone)
        for pixels, wanted in zip(self._inputs[name].feed.prepared(in_pieces(images)), in_pieces(classes), strict=True):
            targets = self._runtime.send(torch.from_numpy(wanted))
            maps.append(class_maps(backbone, network.head, pixels.permute(0, 3, 1, 2), targets, self._runtime))
        return torch.cat(maps)

    def _encoded(self, network: Network, rows: Ints, views: int, one_image: bool = False) -> Iterator[Batch]:
        """Each input's ``[case, view, width]`` features, a piece at a time: the mean over a case's images."""
        network.eval()
        pieces, streams = in_pieces(rows), {}
        for name, each in self._inputs.items():
            images = [each.images.first(piece) if one_image else each.images.all(piece)[0] for piece in pieces]
            streams[name] = each.feed.prepared(images)
        for piece, prepared in zip(pieces, _named(streams), strict=True):
            encoded = dict(network.encode(prepared, views, self._runtime))
            for name, each in self._inputs.items():
                if len(encoded[name]) > len(piece):
                    membership = np.arange(len(piece))[:, None] == each.images.all(piece)[1]
                    encoded[name] = mean_by_case(encoded[name], self._runtime.send(torch.from_numpy(membership)))
            yield encoded


def _named(streams: Mapping[str, Iterator[Tensor]]) -> Iterator[Batch]:
    for tensors in zip(*streams.values(), strict=True):
        yield dict(zip(streams, tensors, strict=True))
