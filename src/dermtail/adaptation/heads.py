"""A model's heads on a clinic's cases, and copies of them that are tuned to those."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from dermtail import notes
from dermtail.adaptation.fits import Adjustment
from dermtail.adaptation.local_cases import LEAST_GROUPS
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.dataset import Dataset
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.errors import counted, listing
from dermtail.explain.image_check import Described, ImageCheck, statistics_of
from dermtail.model.cached_pass import CachedPass
from dermtail.model.ensemble import Ensemble, load_ensemble
from dermtail.model.folder import ModelFolder
from dermtail.model.layout import fold_folder
from dermtail.model.manifest import refusing_damage
from dermtail.networks.head import Head
from dermtail.networks.runtime import PLAIN_CPU
from dermtail.networks.spec import HEAD_FILE, MEANS_FILE, OOD_FILE
from dermtail.networks.weights import stored_weights
from dermtail.progress import Progress

_MOST_AXES = 512
_SHARE_OF_THE_GAP = 0.7

Reader = tuple[str, str]
"""An encoder, and an input that it reads."""


@dataclass(frozen=True)
class Tuning:
    """The ``ensemble`` with tuned heads, whose centres have moved by their readers' ``shifts``."""

    ensemble: Ensemble
    shifts: Mapping[Reader, Tensor]


class Components:
    """The principal components of one reader's ``[case, view, width]`` features, over the cases that are ``present``.

    ``scale`` is each feature's standard deviation in training. The ``scores`` have a mean square length of 1.
    """

    def __init__(self, features: Tensor, present: Bools, scale: Tensor) -> None:
        self.present, self._scale = present, scale
        own = features[torch.from_numpy(present)].mean(dim=1)
        self._centre = own.mean(dim=0)
        standard = (own - self._centre) / scale
        with PLAIN_CPU.seeded(0):
            axes = torch.svd_lowrank(standard, min(_MOST_AXES, *standard.shape), niter=2)[2]
        self._axes = axes / (standard @ axes).square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
        self.scores: Floats = (((features.mean(dim=1) - self._centre) / scale) @ self._axes).double().numpy()

    def add_to(self, head: Head, correction: Adjustment) -> None:
        """Add a linear function of the scores to a head's logits, in the head's own standardisation."""
        assert head.correction is not None
        weights = self._axes @ torch.from_numpy(correction.weights).float() / self._scale[:, None]
        head.correction.weight.add_((weights * head.scale[:, None]).T)
        head.correction.bias.add_((head.centre - self._centre) @ weights + torch.from_numpy(correction.offsets).float())


class LocalHeads(CachedPass):
    @torch.no_grad()
    def __init__(self, folder: ModelFolder, dataset: Dataset, progress: Progress) -> None:
        super().__init__(folder, load_ensemble(folder.files, folder.manifest), dataset, progress)
        members, present = self._ensemble.members, dataset.inputs.present()
        self.components: dict[Reader, Components] = {}
        for member in members.values():
            for head, key in zip(member.heads, member.encoders, strict=True):
                if present[member.input].any() and (reader := (key, member.input)) not in self.components:
                    self.components[reader] = Components(self._features[reader], present[member.input], head.scale)
        with refusing_damage(folder.path):  # A model from the first release has no class means.
            files = {name: folder.files / fold_folder(name, 0) / MEANS_FILE for name in members}
            self.class_means = {name: stored_weights(file)["means"] for name, file in files.items() if file.exists()}

    @torch.no_grad()
    def probabilities(self, tuning: Tuning, rows: Ints) -> list[Floats]:
        """Each fold's ``[row, member, class]``."""
        features = {reader: each[rows] for reader, each in self._features.items()}
        return list(tuning.ensemble.probabilities(features).double().numpy())

    def recentred(self, rows: Ints) -> Tuning:
        """Take off most of the gap between these rows' features and those of their classes in training.

        What the common classes show of the camera thus serves the rare ones too.
        """
        targets, shifts = self._dataset.labels.targets, {}
        for name, means in self.class_means.items():
            if (reader := self._first_reader(name)) in self.components and reader not in shifts:
                known = np.flatnonzero(~means[:, 0].isnan().numpy())
                if len(own := rows[self.components[reader].present[rows] & np.isin(targets[rows], known)]):
                    gaps = self._features[reader][own].mean(dim=1) - means[targets[own]]
                    shifts[reader] = _SHARE_OF_THE_GAP * gaps.mean(dim=0)
        return self.tuned(shifts, {})

    @torch.no_grad()
    def tuned(self, shifts: Mapping[Reader, Tensor], corrections: Mapping[Reader, Adjustment]) -> Tuning:
        members = {}
        for name, member in self._ensemble.members.items():
            heads = [head.adjustable(len(self._dataset.labels.classes)) for head in member.heads]
            for head, key in zip(heads, member.encoders, strict=True):
                head.centre += shifts.get(reader := (key, member.input), 0)
                if reader in corrections:
                    self.components[reader].add_to(head, corrections[reader])
            members[name] = replace(member, heads=heads)
        return Tuning(Ensemble(members, self._ensemble.slots, self._ensemble.coders), shifts)

    def files(self, tuning: Tuning | None) -> dict[Path, bytes]:
        """What replaces the model's own: the clinic's checks of images, and any tuned heads.

        The class means move with the heads, so that the next adaptation starts from this one.
        """
        files = {fold_folder(name, 0) / OOD_FILE: check.to_bytes() for name, check in self._local_checks().items()}
        for name, member in tuning.ensemble.members.items() if tuning else ():
            for fold, head in enumerate(member.heads):
                files[fold_folder(name, fold) / HEAD_FILE] = safetensors.torch.save(head.state_dict())
            if tuning and name in self.class_means:
                means = self.class_means[name] + tuning.shifts.get(self._first_reader(name), 0)
                files[fold_folder(name, 0) / MEANS_FILE] = safetensors.torch.save({"means": means})
        return files

    @torch.no_grad()
    def _local_checks(self) -> dict[str, ImageCheck]:
        cases, found = self._dataset.inputs, {}
        for name, member in self._ensemble.members.items():
            if member.check is None:
                continue
            if len(images := np.flatnonzero(cases.images_of(member.input))) < LEAST_GROUPS:
                text = f"Too few local images are {member.input}, so the warnings about such images stay as they were."
                notes.warn(text, public=True)
                continue
            key, statistics = member.encoders[0], None
            if member.check.statistics is not None:
                way = cast(Preprocessing, self._ensemble.slots[key].prepare)
                statistics = statistics_of(*self._contents(images), way)
            local = Described(self._of_images[key][images, 0], statistics)
            found[name] = member.check.for_clinic(local, self._dataset.labels.take(cases.owners[images]))
            if marked := [cases.image_ids[at] for at in images[found[name].scores(local).numpy() > 1 + 1e-4]]:
                text = counted(
                    len(marked),
                    "local image is unlike the others, and was",
                    "local images are unlike the others, and were",
                )
                notes.warn(f"{text} used: {listing(marked, 5)}.", public=f"{text} used.")
        return found

    def _first_reader(self, member: str) -> Reader:
        return self._ensemble.members[member].encoders[0], self._ensemble.members[member].input
