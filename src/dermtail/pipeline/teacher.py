"""Distilling: a finished model teaches a student, on its own split and folds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.cases.schema import IMAGE
from dermtail.data.dataset import Dataset
from dermtail.data.names import IdIndex, name_key
from dermtail.data.split import Fold, Split
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.metrics import balanced_accuracy
from dermtail.fusion.calibration import floored_log
from dermtail.model.cached_pass import CachedPass
from dermtail.model.ensemble import load_ensemble
from dermtail.model.folder import ModelFolder
from dermtail.model.layout import VAL
from dermtail.model.manifest import Manifest, read_spec
from dermtail.networks.backbone import Backbone
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import NetworkEntry
from dermtail.progress import Progress
from dermtail.training.job import Lesson
from dermtail.training.recipe import Recipe
from dermtail.training.settings import MemberSettings

_PURPOSE = "Distilling"
_TOLERATED_LOSS = 0.01
_REMEDY = "Give the images, labels and options that it was trained with."


class Teacher:
    """Each fold's student learns from that fold's networks alone, so its held-out cases are new to both."""

    def __init__(self, model: ModelFolder) -> None:
        self.model, self.seen = model, model.required_seen(_PURPOSE)
        self._folds = int(self.seen.folds.max())
        if model.manifest.adaptation or {each.folds for each in model.manifest.members.values()} != {self._folds}:
            raise DermtailError(
                f"{model.path} can't be distilled: that takes networks which all held out the same folds. Give a model "
                "from `dermtail train`, or a fusion of such models with one split."
            )

    def for_students(self, recipe: Recipe, set_keys: Collection[str], has_split: bool) -> Recipe:
        if others := [name for name, each in recipe.members.items() if each.method != "cross-entropy"]:
            raise DermtailError(
                f"Only cross-entropy can learn a teacher's probabilities, and {listing(others)} has another method. "
                "Add --set method=cross-entropy --set adjustment=1."
            )
        if "folds" in set_keys and recipe.run.folds != self._folds:
            raise DermtailError(f"A student has its teacher's folds, here {self._folds}. Leave out --set folds.")
        options = ["--split"] * has_split + [f"--set {key}" for key in set_keys if key.startswith("split")]
        if options:
            raise DermtailError(f"A student has its teacher's split. Leave out {listing(options)}.")
        notes.remark(f"The student takes the teacher's split and folds ({self._folds}), in place of its recipe's.")
        return replace(recipe, run=recipe.run.model_copy(update={"folds": self._folds}))

    def split_and_folds(self, dataset: Dataset) -> tuple[Split, list[Fold]]:
        cases, manifest = dataset.inputs, self.model.manifest
        theirs = ([*map(name_key, manifest.classes)], manifest.cases.per, manifest.cases.modalities, manifest.kind)
        if theirs != ([*map(name_key, dataset.labels.classes)], cases.schema.per, cases.schema.modalities, cases.kind):
            raise DermtailError(f"{self.model.path} has other classes or inputs than these data. {_REMEDY}")
        found = IdIndex(self.seen.split.labels.ids, self.model.path).locate(cases.image_ids, "record", _REMEDY)
        if self.seen.fingerprints.take(found).hashes != dataset.fingerprints.hashes:
            raise DermtailError(f"{self.model.path} has other images under some of these ids. {_REMEDY}")
        split, held_by = (
            Split(dataset.labels, cases.parts(self.seen.split.parts[found])),
            cases.parts(self.seen.folds[found]),
        )
        used = split.rows("train", "val")
        return split, [Fold(used[held_by[used] != at], used[held_by[used] == at]) for at in range(1, self._folds + 1)]

    def check_views(self, members: Mapping[str, MemberSettings]) -> None:
        """The teacher's networks are shown a fine-tuned student's pixels, so those must be prepared as theirs were."""
        entries = _teaching(self.model.manifest, self.model.manifest.cases.modalities).values()
        ways = [read_spec(self.model.files, each.backbone).preprocessing for each in entries if each.backbone]
        for name, member in members.items():
            for key in ("colour", "framing") if member.has_backbone and not member.frozen else ():
                if others := {getattr(way, key) for way in ways} - {getattr(member, key)}:
                    raise DermtailError(
                        f"{name} has {key}={getattr(member, key)}, and the teacher has {listing(sorted(others))}. "
                        "Make them equal, or take a frozen student."
                    )

    def lessons(self, dataset: Dataset, members: Iterable[MemberSettings], progress: Progress) -> "TeacherLessons":
        """One encoder's members run at a time, since a large pool's features don't fit in memory together."""
        manifest, tables = self.model.manifest, {}
        for modality in {each.input or IMAGE for each in members if each.reads_images and each.on_features()}:
            groups, found = defaultdict[object, dict[str, NetworkEntry]](dict), dict[str, Floats]()
            for name, entry in _teaching(manifest, [modality]).items():
                groups[(entry.backbone,) if entry.frozen else name][name] = entry
            for group in groups.values():
                passed = CachedPass(self.model, load_ensemble(self.model.files, manifest, group), dataset, progress)
                found |= zip(group, np.stack(passed.unchanged).transpose(2, 0, 1, 3), strict=True)
            folds = ({name: each[fold] for name, each in found.items()} for fold in range(self._folds))
            tables[modality] = np.stack([_logits(manifest, modality, each) for each in folds])
        return TeacherLessons(self.model, tables)

    def remark_on_loss(self, student: Cases) -> None:
        labels, table = student.labels, self.model.predictions(VAL, _PURPOSE)
        calls = table.calls()[IdIndex(table.ids, self.model.path).locate(labels.ids, "prediction", _REMEDY)]
        before, after = (balanced_accuracy(labels.targets, each) for each in (calls, student.calls))
        (notes.warn if before - after > _TOLERATED_LOSS else notes.remark)(
            f"On the validation {labels.per}s, the teacher has a balanced accuracy of {before:.3f} and this model "
            f"{after:.3f}, each under its own costs.",
            public=True,
        )


@dataclass(frozen=True)
class TeacherLessons:
    """``tables`` has each modality's ``[fold, case, class]`` logits, for the students that train on cached features."""

    model: ModelFolder
    tables: Mapping[str, Floats]

    def __call__(self, member: MemberSettings, fold: int, runtime: Runtime) -> Lesson | None:
        if not member.reads_images:
            return None
        if not member.frozen:
            watching = _Watching(self.model, member.input or IMAGE, fold, runtime)
            return Lesson(watching, watching.backbones.values(), temperature=2)
        table = self.tables[member.input or IMAGE][fold]
        return Lesson(lambda rows, _: table[rows])


class _Watching:
    """A fold's networks, which judge the very pixels that a fine-tuned student sees, with their augmentation."""

    def __init__(self, model: ModelFolder, modality: str, fold: int, runtime: Runtime) -> None:
        self._manifest, self._modality, self._runtime = model.manifest, modality, runtime
        ensemble = load_ensemble(model.files, model.manifest, _teaching(model.manifest, [modality]))
        members = ensemble.members.items()
        self._heads = {name: (each.encoders[fold], runtime.place(each.heads[fold])) for name, each in members}
        keys = {key for key, _ in self._heads.values()}
        self.backbones = {key: cast(Backbone, runtime.place(ensemble.slots[key].load())) for key in keys}

    @torch.no_grad()
    def __call__(self, rows: Ints, pixels: Tensor) -> Floats:
        features = {}
        for key, backbone in self.backbones.items():
            size = backbone.spec.preprocessing.size
            is_equal = size == pixels.shape[2]
            own = pixels if is_equal else functional.interpolate(pixels, size, mode="bilinear", antialias=True)
            features[key] = backbone.encode(own.movedim(1, 3), range(1), self._runtime)
        found = torch.stack([head.probabilities(features[key]) for key, head in self._heads.values()]).cpu().numpy()
        return _logits(self._manifest, self._modality, dict(zip(self._heads, found, strict=True)))


def _teaching(manifest: Manifest, modalities: Sequence[str]) -> dict[str, NetworkEntry]:
    counted = manifest.weighted_members()
    return {name: each for name, each in manifest.members.items() if each.input in modalities and name in counted}


def _logits(manifest: Manifest, modality: str, found: Mapping[str, Floats]) -> Floats:
    """The fusion of the members' ``[case, class]`` probabilities, under equal prevalences."""
    pattern = next(each for each in manifest.all_patterns() if each.inputs == (modality,))
    even = np.full(next(iter(found.values())).shape, 1 / len(manifest.classes))
    fused = pattern.probabilities([np.stack([found.get(name, even) for name in manifest.members], axis=1)])
    # A rule with no calibration decides for the largest score, as equal prevalences do.
    prevalence = pattern.fusion.calibration.prevalence if pattern.fusion.calibration else 1
    return (floored_log(fused) - np.log(prevalence)).astype(np.float32)
