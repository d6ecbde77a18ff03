"""A model's heads on a clinic's cases: their logits, the features that may correct them, and the corrected weights."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cache import cached_pixels
from dermtail.data.cases.schema import METADATA
from dermtail.data.dataset import Dataset
from dermtail.data.images.decoding import ImageInput
from dermtail.explain.image_check import Described, ImageCheck, statistics_of
from dermtail.fusion.calibration import softmax
from dermtail.model.ensemble import load_ensemble, not_numbers
from dermtail.model.folder import ModelFolder
from dermtail.model.manifest import Layout, damaged
from dermtail.networks.backbone import Backbone
from dermtail.networks.encoder import Encoder
from dermtail.networks.head import Head
from dermtail.networks.runtime import PLAIN_CPU, choose_runtime
from dermtail.predictions.stack import by_fold
from dermtail.progress import Progress, silent
from dermtail.training.features import cached_features

_MOST_AXES = 512
_SHARE_OF_THE_GAP = 0.7


@dataclass(frozen=True)
class Correction:
    """What is added to the logits of the heads on one encoder: ``[axis, class]`` weights, and an offset a class."""

    weights: Floats
    offsets: Floats


@dataclass(frozen=True)
class Tuning:
    """``shifts`` are taken off the features, and ``corrections`` added to the logits that then result.

    Both go by the encoder's position in ``LocalHeads.encoded``. ``logits`` has each head's ``[case, view, class]``.
    """

    shifts: Mapping[int, Tensor]
    logits: Mapping[Head, Floats]
    corrections: Mapping[int, Correction] = field(default_factory=dict)


class Encoded:
    """One encoder's features for the local cases that are ``present``, and their places along their main axes.

    ``scale`` is each feature's spread in training. The places have a mean square length of 1.
    """

    def __init__(self, features: Tensor, present: Bools, scale: Tensor) -> None:
        self.features, self.present, self._scale = features, present, scale
        own = features[torch.from_numpy(present)].mean(dim=1)
        self._centre = own.mean(dim=0)
        standard = (own - self._centre) / scale
        with PLAIN_CPU.seeded(0):
            axes = torch.svd_lowrank(standard, min(_MOST_AXES, *standard.shape), niter=2)[2]
        self._axes = axes / (standard @ axes).square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
        self.places: Floats = (((features - self._centre) / scale) @ self._axes).double().numpy()

    def add_to(self, head: Head, correction: Correction) -> None:
        """The same term, in the head's own standardisation."""
        assert head.correction is not None
        weights = self._axes @ torch.from_numpy(correction.weights).float() / self._scale[:, None]
        head.correction.weight.add_((weights * head.scale[:, None]).T)
        head.correction.bias.add_((head.centre - self._centre) @ weights + torch.from_numpy(correction.offsets).float())


@dataclass(frozen=True)
class _LocalHead:
    """``encoded`` is the position of its features; ``None`` if no local case has its input."""

    head: Head
    views: int
    encoded: int | None


class LocalHeads:
    """Every backbone runs once over the local images. The rest is arithmetic on its features."""

    @torch.no_grad()
    def __init__(self, folder: ModelFolder, dataset: Dataset, progress: Progress) -> None:
        self._dataset, self._runtime = dataset, choose_runtime(folder.device, folder.precision)
        self._ensemble = load_ensemble(folder.path, folder.manifest.members, len(folder.classes))
        self._of_images: dict[tuple[Encoder, str], Tensor] = {}
        self._heads: dict[str, list[_LocalHead]] = defaultdict(list)
        self.encoded: list[Encoded] = []
        present, positions = dataset.inputs.present(), dict[tuple[Encoder, str], int]()
        for member_name, member in self._ensemble.members.items():
            for network in member.networks:
                name = member.input
                key = network.encoder, name
                if present[name].any() and key not in positions:
                    positions[key] = len(self.encoded)
                    self.encoded.append(Encoded(self._features(*key, progress), present[name], network.head.scale))
                self._heads[member_name].append(_LocalHead(network.head, member.views, positions.get(key)))
        self.class_means = self._read_class_means(folder)
        self.unchanged = self.probabilities(self._shifted({}, len(folder.classes)), np.arange(len(dataset.labels)))
        """Each fold's ``[case, member, class]`` in the model's own classes; NaN where a case lacks the input."""
        finite = np.asarray(np.isfinite(self.unchanged).all(axis=(0, 3)))
        entries = enumerate(folder.manifest.members.items())
        if broken := [name for at, (name, entry) in entries if not finite[present[entry.input], at].all()]:
            raise not_numbers(folder.path, broken, self._runtime)
        for own in self._heads.values():
            for each in own:
                each.head.add_correction(len(dataset.labels.classes))

    def recentred(self, rows: Ints) -> Tuning:
        """Take off most of the gap between these rows' features and those of their classes in training.

        What the common classes show of the camera thus serves the rare ones too.
        """
        targets, shifts = self._dataset.labels.targets, {}
        for name, means in self.class_means.items():
            at = self._heads[name][0].encoded
            if at is not None and at not in shifts:
                known = np.flatnonzero(~means[:, 0].isnan().numpy())
                own = rows[self.encoded[at].present[rows] & np.isin(targets[rows], known)]
                if len(own):
                    gaps = self.encoded[at].features[own].mean(dim=1) - means[targets[own]]
                    shifts[at] = _SHARE_OF_THE_GAP * gaps.mean(dim=0)
        return self._shifted(shifts, len(self._dataset.labels.classes))

    def probabilities(self, tuning: Tuning, rows: Ints) -> list[Floats]:
        """Each fold's ``[row, member, class]``."""
        terms = {
            at: self.encoded[at].places[rows] @ each.weights + each.offsets for at, each in tuning.corrections.items()
        }

        def of(each: _LocalHead) -> Floats:
            logits = tuning.logits[each.head][rows]
            if each.encoded is not None and each.encoded in terms:
                logits = logits + terms[each.encoded][:, : each.views]
            return np.asarray(softmax(logits).mean(axis=1))

        return by_fold([list(map(of, own)) for own in self._heads.values()])

    @torch.no_grad()
    def save_heads(self, root: Path, tuning: Tuning) -> None:
        """The class means move with the heads, so that the next adaptation starts from this one."""
        for name, own in self._heads.items():
            for fold, each in enumerate(own):
                head = copy.deepcopy(each.head)
                if each.encoded is not None and each.encoded in tuning.shifts:
                    head.centre += tuning.shifts[each.encoded]
                    if fold == 0 and name in self.class_means:
                        means = self.class_means[name] + tuning.shifts[each.encoded]
                        save_file({"means": means}, Layout(root).class_means(name))
                if each.encoded is not None and each.encoded in tuning.corrections:
                    self.encoded[each.encoded].add_to(head, tuning.corrections[each.encoded])
                save_file(head.state_dict(), Layout(root).head(name, fold))

    @torch.no_grad()
    def local_checks(self, least: int) -> dict[str, tuple[ImageCheck, list[str]]]:
        """For each member with a check and enough local images: the clinic's check, and the ids that it marks."""
        inputs, found = self._dataset.inputs, {}
        for member_name, member in self._ensemble.members.items():
            name = member.input
            if member.check is None or len(images := np.flatnonzero(inputs.images_of(name))) < least:
                continue
            encoder, statistics = member.networks[0].encoder, None
            if member.check.statistics is not None:
                assert isinstance(encoder, Backbone)
                statistics = statistics_of(cached_pixels(*self._files(images), encoder.prepare, silent))
            local = Described(self._of_images[encoder, name][:, 0], statistics)
            check = member.check.for_clinic(local, self._dataset.labels.take(inputs.owners[images]))
            marked = images[check.scores(local).numpy() > 1 + 1e-4]
            found[member_name] = check, [inputs.image_ids[at] for at in marked]
        return found

    def _features(self, encoder: Encoder, name: str, progress: Progress) -> Tensor:
        """``[case, view, width]``: the mean over each case's images of this modality."""
        inputs, views = self._dataset.inputs, self._ensemble.views[encoder]
        if name == METADATA:
            return encoder.encode(torch.from_numpy(inputs.metadata), range(views), PLAIN_CPU)
        images = np.flatnonzero(inputs.images_of(name))
        if isinstance(encoder, Backbone):
            cached = cached_features(encoder, *self._files(images), views, self._runtime, progress)
            features = torch.from_numpy(np.stack([view.take(np.arange(len(images))) for view in cached], axis=1))
        else:
            features = encoder.encode(torch.from_numpy(np.array(self._files(images)[0])), range(views), PLAIN_CPU)
        self._of_images[encoder, name], owners = features, torch.from_numpy(inputs.owners[images])
        sums = torch.zeros(len(self._dataset.labels), *features.shape[1:]).index_add_(0, owners, features)
        return sums / owners.bincount(minlength=len(sums)).clamp(min=1)[:, None, None]

    def _files(self, images: Ints) -> tuple[list[ImageInput], tuple[str, ...]]:
        return [self._dataset.images[at] for at in images], self._dataset.fingerprints.take(images).hashes

    def _read_class_means(self, folder: ModelFolder) -> dict[str, Tensor]:
        """Of each member's first network. A model from the first release has none."""
        files = {name: Layout(folder.path).class_means(name) for name in self._heads}
        try:
            return {name: load_file(file)["means"] for name, file in files.items() if file.exists()}
        except (OSError, KeyError, SafetensorError) as error:
            raise damaged(folder.path, error) from error

    @torch.no_grad()
    def _shifted(self, shifts: Mapping[int, Tensor], n_classes: int) -> Tuning:
        features = [each.features - shifts.get(at, 0) for at, each in enumerate(self.encoded)]
        logits = {}
        for own in self._heads.values():
            for each in own:
                logits[each.head] = np.full((len(self._dataset.labels), each.views, n_classes), np.nan)
                if each.encoded is not None:
                    present = self.encoded[each.encoded].present
                    logits[each.head][present] = each.head(features[each.encoded][:, : each.views]).numpy()[present]
        return Tuning(shifts, logits)
