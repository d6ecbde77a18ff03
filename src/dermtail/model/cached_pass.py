"""A model's members on labelled cases, through the cache of features."""

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Ints
from dermtail.data.dataset import Dataset
from dermtail.data.images.decoding import ImageInput
from dermtail.feature_cache import cached_features
from dermtail.model.ensemble import CaseFeatures, Ensemble, membership_of, refuse_if_not_numbers
from dermtail.model.folder import ModelFolder
from dermtail.networks.runtime import PLAIN_CPU, Runtime, choose_runtime
from dermtail.progress import Progress

_CASES_AT_ONCE = 256


class CachedPass:
    """Every backbone of the ``ensemble`` runs once over the images that the cache lacks.

    ``unchanged`` has each fold's ``[case, member, class]``.
    """

    @torch.no_grad()
    def __init__(self, folder: ModelFolder, ensemble: Ensemble, dataset: Dataset, progress: Progress) -> None:
        self._dataset, self._ensemble = dataset, ensemble
        runtime, reads = choose_runtime(folder.device, folder.precision), ensemble.reads(dataset.inputs)
        self._of_images = {key: self._extract(key, np.flatnonzero(reads[key]), runtime, progress) for key in reads}
        self._features = self._by_case()
        self.unchanged = list(ensemble.probabilities(self._features).double().numpy())
        found = {name: np.stack(self.unchanged)[:, :, at] for at, name in enumerate(ensemble.members)}
        refuse_if_not_numbers(found, folder.files, runtime)

    def _extract(self, key: str, images: Ints, runtime: Runtime, progress: Progress) -> Tensor:
        """``[image, view, width]``, with zeros but for these ``images``."""
        slot = self._ensemble.slots[key]
        features = torch.zeros(len(self._dataset.images), len(slot.views), slot.width)
        if len(images):
            views = cached_features(slot.load(), *self._contents(images), len(slot.views), runtime, progress)
            features[images] = torch.from_numpy(np.stack([view.take(np.arange(len(images))) for view in views], axis=1))
        return features

    def _by_case(self) -> CaseFeatures:
        cases, pieces = self._dataset.inputs, []
        for start in range(0, len(cases), _CASES_AT_ONCE):
            images = np.flatnonzero((start <= cases.owners) & (cases.owners < start + _CASES_AT_ONCE))
            own, features = cases.with_images(images), {key: each[images] for key, each in self._of_images.items()}
            pieces.append(
                self._ensemble.by_case(features, membership_of(own, PLAIN_CPU), torch.from_numpy(own.metadata))
            )
        return {reader: torch.cat([piece[reader] for piece in pieces]) for reader in self._ensemble.readers}

    def _contents(self, images: Ints) -> tuple[list[ImageInput], tuple[str, ...]]:
        return [self._dataset.images[at] for at in images], self._dataset.fingerprints.take(images).hashes
