"""What a model keeps of its images' features, so that it can be checked and adapted without them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Ints
from dermtail.data.labels.labels import LEAST_SHARED
from dermtail.explain.image_check import Described, ImageCheck, fit_image_check, needs_statistics, statistics_of
from dermtail.training.execution.tasks import TrainedNetwork

_ROWS = 2000


@dataclass(frozen=True)
class FeatureSummary:
    """``class_means`` is ``[class, width]``, and NaN for a class whose few lesions could be traced from it."""

    check: ImageCheck
    class_means: Tensor


def summarise_features(trained: TrainedNetwork) -> FeatureSummary:
    """From one image of each of a sample of the training rows, and of the held-out ones."""
    labels = trained.dataset.labels
    samples = [
        np.sort(np.random.default_rng(0).permutation(rows)[:_ROWS])
        for rows in (trained.rows.train, trained.rows.held_out)
    ]
    training, held_out = (_described(trained, rows) for rows in samples)
    features, targets = torch.cat([training.features, held_out.features]), labels.targets[np.concatenate(samples)]
    is_shared = labels.take(np.concatenate(samples)).group_counts() >= LEAST_SHARED
    means = [features[torch.from_numpy((targets == at) & shared)].mean(dim=0) for at, shared in enumerate(is_shared)]
    return FeatureSummary(fit_image_check(training, held_out, labels.take(samples[1])), torch.stack(means))


def _described(trained: TrainedNetwork, rows: Ints) -> Described:
    dataset, backbone = trained.dataset, trained.backbone
    images, features = trained.job.feed.first_images(trained.network, rows)
    if backbone is None or not needs_statistics(backbone):
        return Described(features, None)
    paths, hashes = [dataset.images[at] for at in images], dataset.fingerprints.take(images).hashes
    return Described(features, statistics_of(paths, hashes, backbone.prepare))
