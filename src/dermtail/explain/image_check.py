"""All that a model keeps to tell an unfamiliar image, and a batch from another clinic."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn

from dermtail.checksums import Stored
from dermtail.data.arrays import Floats
from dermtail.data.cache import Store, cached
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.labels.labels import Labels
from dermtail.explain.image_statistics import image_statistics
from dermtail.explain.ood import OodDetector, fit_ood_detector, limit_of
from dermtail.explain.shift import BatchReference, fit_batch_reference
from dermtail.networks.backbone import Backbone
from dermtail.networks.spec import OOD_REFERENCE, OOD_STATISTICS
from dermtail.networks.weights import stored_weights, under
from dermtail.progress import silent

_STATISTICS, _REFERENCE = f"{OOD_STATISTICS}.", f"{OOD_REFERENCE}."
_STRAY = 6
"""A local image this many robust deviations beyond the median, in log score, can't set the limit."""


@dataclass(frozen=True)
class Described:
    """Some images' ``[image, width]`` features and, for a convolutional backbone, their statistics."""

    features: Tensor
    statistics: Tensor | None


class ImageCheck(nn.Module):
    """Scores above 1 are unfamiliar. A model from the first release has neither ``statistics`` nor ``reference``."""

    def __init__(
        self, features: OodDetector, statistics: OodDetector | None, reference: BatchReference | None = None
    ) -> None:
        super().__init__()
        self.features, self.statistics, self.reference = features, statistics, reference

    def forward(self, features: Tensor, pixels: Tensor) -> Tensor:
        return self.scores(Described(features, None if self.statistics is None else image_statistics(pixels)))

    def scores(self, images: Described) -> Tensor:
        scores: Tensor = self.features(images.features)
        return scores if self.statistics is None else scores.maximum(self.statistics(images.statistics))

    def limited(self, limit: Tensor, held_out: Described, labels: Labels) -> "ImageCheck":
        """The check in which a score of ``limit`` becomes 1, and which holds batches against these images."""
        features = self.features.changed(limit=self.features.limit * limit)
        statistics = self.statistics and self.statistics.changed(limit=self.statistics.limit * limit)
        coordinates = features.coordinates(held_out.features).numpy().astype(float)
        return ImageCheck(features, statistics, fit_batch_reference(coordinates, labels))

    def for_clinic(self, local: Described, labels: Labels) -> "ImageCheck":
        """The same Gaussians, moved to the local images, which also set the limit."""
        statistics = None
        if self.statistics and local.statistics is not None:
            statistics = self.statistics.changed(centre=local.statistics.mean(dim=0))
        moved = ImageCheck(self.features.changed(centre=local.features.mean(dim=0)), statistics)
        logs = moved.scores(local).clamp(min=1e-6).log()
        deviation = 1.4826 * (logs - logs.median()).abs().median()
        return moved.limited(limit_of(logs.exp()).minimum((logs.median() + _STRAY * deviation).exp()), local, labels)

    def to_bytes(self) -> bytes:
        state = dict(self.features.state_dict())
        if self.statistics:
            state |= self.statistics.state_dict(prefix=_STATISTICS)
        if self.reference:
            state |= {_REFERENCE + name: torch.from_numpy(values) for name, values in vars(self.reference).items()}
        return safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in state.items()})

    @staticmethod
    def load(file: Stored) -> "ImageCheck":
        state = stored_weights(file)
        statistics, reference = under(_STATISTICS, state), under(_REFERENCE, state)
        return ImageCheck(
            OodDetector(state),
            OodDetector(statistics) if statistics else None,
            BatchReference(**{name: each.numpy() for name, each in reference.items()}) if reference else None,
        )


def fit_image_check(training: Described, held_out: Described, labels: Labels) -> ImageCheck:
    """``labels`` are the held-out images'. The training images weigh the two scores, so one limit serves both."""
    statistics = None
    if training.statistics is not None:
        statistics = fit_ood_detector(training.statistics, training.statistics, share=0.9)
    check = ImageCheck(fit_ood_detector(training.features, training.features), statistics)
    return check.limited(limit_of(check.scores(held_out)), held_out, labels)


def needs_statistics(backbone: Backbone) -> bool:
    """A convolutional network answers a foreign image weakly, which puts its features amid the lesions'."""
    return sum(isinstance(module, nn.Conv2d) for module in backbone.modules()) > 1


def statistics_of(images: Sequence[ImageInput], hashes: Sequence[str], way: Preprocessing) -> Tensor:
    """``[image, statistic]``. The cache keeps these, and not the pixels."""

    def make(image: Image.Image) -> Floats:
        return image_statistics(torch.tensor(way(image))[None])[0].numpy()

    rows = cached(Store("statistics", asdict(way)), images, hashes, make, "Describing images", silent)
    return torch.from_numpy(rows.take(np.arange(len(rows))))
