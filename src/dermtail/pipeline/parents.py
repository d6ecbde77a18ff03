"""The finished models that a training builds on: a teacher to distil, and models that lend their backbones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.dataset import Dataset
from dermtail.data.names import IdIndex, name_key
from dermtail.data.split import Fold, Split
from dermtail.errors import DermtailError, UnreachableError, listing
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.metrics import balanced_accuracy
from dermtail.fusion.calibration import FLOOR, normalised
from dermtail.model.cached_pass import CachedPass
from dermtail.model.ensemble import load_ensemble
from dermtail.model.folder import ModelFolder
from dermtail.model.layout import VAL
from dermtail.model.manifest import read_origin
from dermtail.model.model import ModelInput, folder_of
from dermtail.model.places import HUB, NoModelError, is_model
from dermtail.networks.backbone import Backbone, no_drop_path
from dermtail.networks.loading.registered import REGISTERED
from dermtail.networks.spec import BackboneRequest
from dermtail.predictions.stack import by_fold
from dermtail.progress import Progress
from dermtail.training.execution.tasks import Lessons
from dermtail.training.recipe import Recipe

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

    @staticmethod
    def of(model: ModelInput | None, device: str) -> "Teacher | None":
        return None if model is None else Teacher(folder_of(model, device))

    def for_students(self, recipe: Recipe) -> Recipe:
        if others := [name for name, each in recipe.members.items() if each.method != "cross-entropy"]:
            raise DermtailError(
                f"Only cross-entropy can learn a teacher's probabilities, and {listing(others)} has another method. "
                "Add --set method=cross-entropy --set adjustment=1."
            )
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

    def lessons(self, dataset: Dataset, progress: Progress) -> Lessons:
        """The members run one at a time, since a large pool's features don't fit in memory together."""
        manifest, members = self.model.manifest, []
        even = np.full((len(dataset.labels), len(manifest.classes)), 1 / len(manifest.classes))
        for name, entry in manifest.members.items():
            if entry.input in manifest.cases.modalities and name in manifest.weighted_members():
                ensemble = load_ensemble(self.model.files, manifest, {name: entry})
                members.append([fold[:, 0] for fold in CachedPass(self.model, ensemble, dataset, progress).unchanged])
            else:
                members.append([even])
        lessons: dict[str, Floats] = {}
        for pattern in manifest.all_patterns():
            if len(pattern.inputs) == 1:
                # A rule with no calibration decides for the largest score, as equal prevalences do.
                prevalence = pattern.fusion.calibration.prevalence if pattern.fusion.calibration else 1
                fused = np.stack([pattern.probabilities([fold]) for fold in by_fold(members)])
                lessons[pattern.inputs[0]] = normalised(np.maximum(fused, FLOOR) / prevalence)
        return lessons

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
class ModelBackbone:
    """The backbone of a model's first network, as tuned there. Only the name travels to a cluster's workers."""

    name: str

    def create(self, request: BackboneRequest) -> Backbone:
        if request.weights != "pretrained":
            raise DermtailError(f"The model '{self.name}' lends the weights that it has. Set weights=pretrained.")
        if request.drop_path:
            raise no_drop_path(self.name)
        with notes.gathering(quiet=True):
            model = ModelFolder(Path(self.name))
        name, entry = next((name, each) for name, each in model.manifest.members.items() if each.backbone)
        (slot,) = load_ensemble(
            model.files, model.manifest, {name: entry.model_copy(update={"folds": 1})}
        ).slots.values()
        backbone = cast(Backbone, slot.load())
        own = backbone.spec
        backbone.origin = read_origin(model.files, str(entry.backbone))
        layers = request.layers or own.layers
        keeps_probe = own.lesion_probe and {*own.lesion_probe.layers} <= {*layers}
        return backbone.reading(
            preprocessing=request.preprocessing(own.preprocessing.size),
            layers=layers,
            summaries=request.summaries,
            lesion_probe=own.lesion_probe if keeps_probe else None,
        )


def models_as_backbones(recipe: Recipe) -> list[ModelFolder]:
    """The models that the recipe names as backbones, which this process can then build."""
    models = []
    for name in filter(is_model, dict.fromkeys(each.backbone for each in recipe.members.values())):
        try:
            models.append(ModelFolder(Path(name)))
        except (NoModelError, UnreachableError):
            if not name.startswith(HUB):  # Or else it may be an ordinary backbone.
                raise
            continue
        models[-1].require_images("lend its backbone")
        REGISTERED[name] = ModelBackbone(name)
    return models


def refuse_seen_cases(bases: Sequence[ModelFolder], dataset: Dataset, allow_leak: bool) -> None:
    for model in bases:
        if seen := sum(map(bool, model.seen_index.marks(dataset.inputs, dataset.fingerprints))):
            text = f"The backbone's model, {model.name}, has seen {seen:,} of these {dataset.labels.per}s."
            if not allow_leak:
                raise DermtailError(f"{text} Leave them out, name the backbone that it began as, or add --allow-leak.")
            notes.warn(f"{text} The scores may be too high.", public=True)
