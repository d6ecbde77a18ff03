"""A member's data: batches of its named inputs to train on, and its network's output for any rows."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Floats, Ints
from dermtail.explain.cam import class_maps
from dermtail.explain.ood import OodDetector, fit_ood_detector
from dermtail.networks.backbone import Backbone
from dermtail.networks.head import Head
from dermtail.networks.network import Batch, Network
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import Output
from dermtail.training.device_rows import in_pieces
from dermtail.training.input_feeds import Edit, InputFeed
from dermtail.training.settings import MemberSettings

_OOD_ROWS = 2000


class Feed:
    def __init__(self, inputs: Mapping[str, InputFeed], member: MemberSettings, runtime: Runtime) -> None:
        self._inputs, self._member, self._runtime = inputs, member, runtime

    def new_network(self, n_classes: int, rows: Ints, kind: Output) -> Network:
        """A network on the device, for training on ``rows``."""
        statistics = [feed.statistics(rows) for feed in self._inputs.values()]
        width = sum(feed.width for feed in self._inputs.values())
        head = Head(width, self._member.hidden, n_classes, self._member.dropout, kind)
        head.centre = torch.cat([centre.cpu() for centre, _ in statistics])
        head.scale = torch.cat([scale.cpu() for _, scale in statistics])
        return self._runtime.place(Network({name: feed.new_encoder() for name, feed in self._inputs.items()}, head))

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Batch]:
        """One batch for each line of ``rows`` and ``copies``, which are ``[step, batch]``."""
        return _named({name: feed.batches(rows, copies, edit) for name, feed in self._inputs.items()})

    @torch.no_grad()
    def predict(self, network: Network, rows: Ints, views: int) -> Floats:
        """``[row, class]`` probabilities, averaged over the first ``views`` views."""
        pieces = [network.probabilities(encoded, views) for encoded in self._encoded(network, rows, views)]
        return torch.cat(pieces).cpu().numpy().astype(float)

    @torch.no_grad()
    def represent(self, network: Network, rows: Ints) -> Tensor:
        """``[row, width]``: what enters the last layer, on the first view."""
        return torch.cat([network.head.represent(features) for features in self._first_views(network, rows)])

    @torch.no_grad()
    def ood_detector(self, network: Network, training: Ints, held_out: Ints) -> OodDetector:
        """Fitted on what enters the head, in the first view of a sample of each."""

        def sampled(rows: Ints) -> Tensor:
            chosen = np.sort(np.random.default_rng(0).permutation(rows)[:_OOD_ROWS])
            return torch.cat([features.cpu() for features in self._first_views(network, chosen)])

        return fit_ood_detector(sampled(training), sampled(held_out))

    def class_maps(self, network: Network, rows: Ints, classes: Ints) -> Tensor:
        """``[row, side, side]``: where a fine-tuned network of one input finds the given class in each image."""
        (name,) = network.eval().inputs
        backbone, maps = network.encoder(name), []
        assert isinstance(backbone, Backbone)
        for pixels, wanted in zip(self._inputs[name].prepared(in_pieces(rows)), in_pieces(classes), strict=True):
            images, targets = pixels.permute(0, 3, 1, 2), self._runtime.send(torch.from_numpy(wanted))
            maps.append(class_maps(backbone, network.head, images, targets, self._runtime))
        return torch.cat(maps)

    def _encoded(self, network: Network, rows: Ints, views: int) -> Iterator[Batch]:
        network.eval()
        for prepared in _named({name: feed.prepared(in_pieces(rows)) for name, feed in self._inputs.items()}):
            yield network.encode(prepared, views, self._runtime)

    def _first_views(self, network: Network, rows: Ints) -> Iterator[Tensor]:
        return (network.features(encoded, 1)[:, 0] for encoded in self._encoded(network, rows, 1))


def _named(streams: Mapping[str, Iterator[Tensor]]) -> Iterator[Batch]:
    for tensors in zip(*streams.values(), strict=True):
        yield dict(zip(streams, tensors, strict=True))
