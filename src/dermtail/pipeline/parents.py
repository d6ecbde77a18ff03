"""Finished models that lend their backbones to a training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from dermtail import notes
from dermtail.data.dataset import Dataset
from dermtail.errors import DermtailError, UnreachableError
from dermtail.model.ensemble import load_ensemble
from dermtail.model.folder import ModelFolder
from dermtail.model.manifest import read_origin
from dermtail.model.places import HUB, NoModelError, is_model
from dermtail.networks.backbone import Backbone, no_drop_path
from dermtail.networks.loading.registered import REGISTERED
from dermtail.networks.spec import BackboneRequest
from dermtail.progress import Progress
from dermtail.training.recipe import Recipe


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


def refuse_seen_cases(bases: Sequence[ModelFolder], dataset: Dataset, allow_leak: bool, progress: Progress) -> None:
    for model in bases:
        if seen := int(model.seen_index.knows(dataset, progress).sum()):
            text = f"The backbone's model, {model.name}, has seen {seen:,} of these {dataset.labels.per}s."
            if not allow_leak:
                raise DermtailError(f"{text} Leave them out, name the backbone that it began as, or add --allow-leak.")
            notes.warn(f"{text} The scores may be too high.", public=True)
