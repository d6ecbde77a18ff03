"""What a member's trainable part is fed: augmented images, or the cached output of frozen layers."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dermtail.data.arrays import Floats, Ints
from dermtail.data.cache import SHARD_ROWS, CachedRows
from dermtail.explain.cam import class_maps
from dermtail.explain.ood import OodDetector, fit_ood_detector
from dermtail.networks.augmentation import Augmentation
from dermtail.networks.backbone import Backbone
from dermtail.networks.head import Head, head_of, mean_probabilities
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import Output
from dermtail.networks.top_blocks import Prefix, TopBlocks
from dermtail.networks.views import view_features
from dermtail.training.settings import MemberSettings

_PIECE = 128
_OOD_ROWS = 2000

Edit = Callable[[Tensor, Ints], Tensor]
"""Changes a batch of images, given their rows, before they are augmented."""


class Feed(ABC):
    @abstractmethod
    def new_network(self, n_classes: int, rows: Ints, kind: Output) -> nn.Sequential:
        """The trainable part, ending in its head, for training on ``rows``."""

    @abstractmethod
    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        """One input for each line of ``rows`` and ``copies``, which are ``[step, batch]``."""

    @abstractmethod
    def features(self, network: nn.Sequential, rows: Ints, views: int) -> Iterator[Tensor]:
        """The head's ``[row, view, width]`` input, a piece at a time."""

    @torch.no_grad()
    def predict(self, network: nn.Sequential, rows: Ints, views: int) -> Floats:
        """``[row, class]`` probabilities, averaged over the first ``views`` views."""
        logits = map(head_of(network.eval()), self.features(network, rows, views))
        return torch.cat(list(map(mean_probabilities, logits))).cpu().numpy().astype(float)

    @torch.no_grad()
    def represent(self, network: nn.Sequential, rows: Ints) -> Tensor:
        """``[row, width]``: what enters the last layer, on the first view."""
        head = head_of(network.eval())
        return torch.cat([head.represent(piece[:, 0]) for piece in self.features(network, rows, 1)])

    @torch.no_grad()
    def ood_detector(self, network: nn.Sequential, training: Ints, held_out: Ints) -> OodDetector:
        """Fitted on what enters the head, in the first view of a sample of each."""

        def sampled(rows: Ints) -> Tensor:
            chosen = np.sort(np.random.default_rng(0).permutation(rows)[:_OOD_ROWS])
            return torch.cat([piece[:, 0].cpu() for piece in self.features(network.eval(), chosen, 1)])

        return fit_ood_detector(sampled(training), sampled(held_out))


class DeviceRows:
    """Cached rows, kept on the device when they fit there, and otherwise read one batch ahead and streamed."""

    def __init__(self, columns: Sequence[CachedRows], runtime: Runtime) -> None:
        self.columns, self._runtime = columns, runtime
        self._whole: Tensor | None = None
        n, first = len(columns[0]), self._read(np.arange(1))
        if runtime.has_room_for(n * first.nbytes):
            self._whole = torch.empty((n, *first.shape[1:]), dtype=first.dtype, device=runtime.device)
            for rows in _pieces(np.arange(n), SHARD_ROWS):
                self._whole[rows[0] : rows[-1] + 1] = self._read(rows)

    def batches(self, batches: Sequence[Ints]) -> Iterator[Tensor]:
        """``[row, column, …]`` for each array of rows."""
        if self._whole is not None:
            indices = self._runtime.send(torch.from_numpy(np.concatenate(batches)))
            yield from (self._whole.index_select(0, rows) for rows in indices.split([len(rows) for rows in batches]))
            return
        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(self._read, batches[0])
            for rows in batches[1:]:
                ready, ahead = ahead, reader.submit(self._read, rows)
                yield ready.result()
            yield ahead.result()

    def release(self) -> None:
        """Give the device's memory back; the rows are streamed from then on."""
        self._whole = None

    def random_columns(self, rows: Ints) -> Iterator[Tensor]:
        """``[row, …]`` for each line of ``rows``, from one random column of each row."""
        device, n_columns = self._runtime.device, len(self.columns)
        columns = torch.randint(n_columns, rows.shape, device=device)
        if self._whole is not None:
            places = self._runtime.send(torch.from_numpy(rows)) * n_columns + columns
            return map(partial(torch.index_select, self._whole.flatten(0, 1), 0), places)
        each = torch.arange(rows.shape[1], device=device)
        return (batch[each, column] for batch, column in zip(self.batches(list(rows)), columns, strict=True))

    def _read(self, rows: Ints) -> Tensor:
        return self._runtime.send(torch.from_numpy(np.stack([column.take(rows) for column in self.columns], axis=1)))


class ImageFeed(Feed):
    """For fine-tuning: the whole backbone is trained, on augmented pixels."""

    def __init__(self, pixels: DeviceRows, backbone: Backbone, member: MemberSettings, runtime: Runtime) -> None:
        self._pixels, self._backbone, self._member, self._runtime = pixels, backbone, member, runtime
        self._augment = Augmentation(
            member.flips, member.rotation, member.zoom, member.jitter, member.shift, member.cast
        )

    def new_network(self, n_classes: int, rows: Ints, kind: Output) -> nn.Sequential:
        head = Head(self._backbone.width, self._member.hidden, n_classes, self._member.dropout, kind)
        return self._runtime.place(nn.Sequential(copy.deepcopy(self._backbone), head))

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        numbers = self._runtime.send(torch.from_numpy(copies))
        for pixels, drawn, number in zip(self._pixels.batches(list(rows)), rows, numbers, strict=True):
            images = pixels[:, 0].permute(0, 3, 1, 2)
            images = self._augment(edit(images, drawn) if edit else images, number)
            yield images.contiguous(memory_format=self._runtime.layout)

    def features(self, network: nn.Sequential, rows: Ints, views: int) -> Iterator[Tensor]:
        backbone = network[0]
        assert isinstance(backbone, Backbone)
        batches = self._pixels.batches(_pieces(rows, _PIECE))
        return (view_features(backbone, each[:, 0], range(views), self._runtime) for each in batches)

    def class_maps(self, network: nn.Sequential, rows: Ints, classes: Ints) -> Tensor:
        """``[row, side, side]``: where the network finds the given class in each image."""
        backbone, head = network.eval()
        assert isinstance(backbone, Backbone)
        images = (each[:, 0].permute(0, 3, 1, 2) for each in self._pixels.batches(_pieces(rows, _PIECE)))
        pairs = zip(images, self._runtime.send(torch.from_numpy(classes)).split(_PIECE), strict=True)
        return torch.cat([class_maps(backbone, head, *pair, self._runtime) for pair in pairs])


class FeatureFeed(Feed):
    """For a frozen backbone: only the head is trained, on one random view of each image at a time."""

    def __init__(self, features: DeviceRows, width: int, member: MemberSettings, runtime: Runtime) -> None:
        self._features, self._width, self._member, self._runtime = features, width, member, runtime

    def new_network(self, n_classes: int, rows: Ints, kind: Output) -> nn.Sequential:
        head = self._runtime.place(Head(self._width, self._member.hidden, n_classes, self._member.dropout, kind))

        def batches() -> Iterator[Tensor]:
            return (batch[..., : self._width] for batch in self._features.batches(_pieces(rows, _PIECE)))

        for batch in batches():
            head.centre += batch.mean(1).sum(0) / len(rows)
        variance = sum((batch - head.centre).square().mean(1).sum(0) for batch in batches())
        # A feature that is constant in training would otherwise explode on the first image where it isn't.
        deviation = torch.as_tensor(variance / len(rows)).sqrt()
        head.scale = deviation.clamp(min=deviation.mean() / 100 + 1e-12)
        return nn.Sequential(head)

    def batches(self, rows: Ints, copies: Ints, edit: Edit | None) -> Iterator[Tensor]:
        return self._features.random_columns(rows)

    def features(self, network: nn.Sequential, rows: Ints, views: int) -> Iterator[Tensor]:
        return (piece[:, :views] for piece in self._features.batches(_pieces(rows, _PIECE)))


class TopFeed(FeatureFeed):
    """For the top blocks and the head, on one random view of what enters those blocks."""

    def __init__(self, rows: DeviceRows, prefix: Prefix, member: MemberSettings, runtime: Runtime) -> None:
        super().__init__(rows, prefix.backbone.width, member, runtime)
        self._prefix = prefix

    def new_network(self, n_classes: int, rows: Ints, kind: Output) -> nn.Sequential:
        return nn.Sequential(self._runtime.place(TopBlocks(self._prefix)), *super().new_network(n_classes, rows, kind))

    def features(self, network: nn.Sequential, rows: Ints, views: int) -> Iterator[Tensor]:
        for piece in super().features(network, rows, views):
            with self._runtime.autocast():
                features = torch.cat([network[0](each) for each in piece.flatten(0, 1).split(_PIECE // 8)])
            yield features.float().unflatten(0, piece.shape[:2])


def _pieces(rows: Ints, size: int) -> list[Ints]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
