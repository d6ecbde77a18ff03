"""Fitting a recipe to the inputs: its members for each modality, one for the metadata, or heads on embeddings."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools
from dermtail.data.cases.schema import IMAGE, METADATA, CaseSchema
from dermtail.data.dataset import Dataset
from dermtail.data.labels.labels import Labels
from dermtail.data.split import Fold
from dermtail.errors import DermtailError, listing
from dermtail.training.recipe import Recipe
from dermtail.training.settings import EMBEDDINGS, MemberSettings

LEAST_HELD_OUT = 10
"""The validation lesions or patients that must have a modality, for its fusion to be fitted; or half of them."""

_METADATA_STEPS, _METADATA_BATCH = 500, 128
_ON_EMBEDDINGS = {
    "backbone": EMBEDDINGS,
    "weights": "pretrained",
    "frozen": True,
    "top_blocks": 0,
    "lora_rank": 0,
    "augmented_views": 0,
    "layers": (),
    "spaced_layers": 0,
    "summaries": ("mean",),
    "size": None,
    "colour": "none",
    "views": 1,
}
_LEAST_STEPS = 300


def for_inputs(recipe: Recipe, dataset: Dataset, folds: Sequence[Fold]) -> Recipe:
    schema, members = dataset.inputs.schema, {}
    for name, member in recipe.members.items():
        if member.input:
            members[name] = _with_own_input(member, schema)
        elif schema.modalities == (IMAGE,):
            members[name] = member
        else:
            for modality, prefix in zip(schema.modalities, _prefixes(schema.modalities), strict=True):
                members[f"{prefix}-{name}"] = member.model_copy(update={"input": modality})
    read = {member.input or IMAGE for member in members.values()}
    if METADATA in schema.inputs and METADATA not in read:
        members[METADATA] = _metadata_member(len(folds[0].train))
    if unread := [name for name in schema.modalities if name not in read]:
        raise DermtailError(f"No member of the recipe reads {listing(unread)}. Add one with that input, or with none.")
    for name, present in dataset.inputs.present().items():
        if present.all():
            continue
        _refuse_if_rare(name, present, dataset.labels, folds)
        if name != METADATA and _lacks_a_class(name, present, dataset.labels, folds):
            own = [key for key, member in members.items() if member.input == name]
            members |= {key: members[key].model_copy(update={"all_modalities": True}) for key in own}
    return replace(recipe, members=members)


def own_rows(member: MemberSettings, fold: Fold, present: Bools) -> Fold:
    """The fold's rows that have the member's input. The metadata's member trains on all, to learn from gaps."""
    on_all = member.all_modalities or not member.reads_images
    return Fold(fold.train if on_all else fold.train[present[fold.train]], fold.held_out[present[fold.held_out]])


def _with_own_input(member: MemberSettings, schema: CaseSchema) -> MemberSettings:
    name = member.input if member.input in schema.inputs else schema.modality_column and schema.modality(member.input)
    if not name:
        raise DermtailError(f"A member reads '{member.input}', and the cases have {listing(schema.inputs)}. Change it.")
    if name == METADATA:  # Whatever the recipe says of backbones is for the other members.
        return member.model_copy(update={"backbone": "none", "weights": "random", "views": 1, "layer_decay": 1.0})
    return member.model_copy(update={"input": name})


def _metadata_member(n_rows: int) -> MemberSettings:
    """A small network, which takes about the same number of steps on any data set."""
    epochs = min(60, math.ceil(_METADATA_STEPS / max(1, n_rows // _METADATA_BATCH)))
    return MemberSettings(
        input=METADATA,
        backbone="none",
        weights="random",
        hidden=32,
        dropout=0.1,
        method="logit-adjustment",
        epochs=epochs,
        batch_size=min(_METADATA_BATCH, max(2, n_rows // 8)),
        learning_rate=1e-2,
        weight_decay=0.1,
        keep="last",
        patience=0,
        switch_patience=0,
    )


def _prefixes(modalities: Sequence[str]) -> list[str]:
    """For the members' names, which are also their folders'."""
    plain = [re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") for name in modalities]
    if all(plain) and len(set(plain)) == len(plain):
        return plain
    return [f"modality{number}" for number in range(1, len(plain) + 1)]


def _refuse_if_rare(name: str, present: Bools, labels: Labels, folds: Sequence[Fold]) -> None:
    held_out = np.concatenate([fold.held_out for fold in folds])
    groups = len(np.unique(labels.groups[held_out[present[held_out]]]))
    needed = 1 if name == METADATA else min(LEAST_HELD_OUT, math.ceil(len(np.unique(labels.groups[held_out])) / 2))
    if groups < needed or any(not present[fold.held_out].any() or present[fold.train].sum() < 2 for fold in folds):
        raise DermtailError(
            f"Only {groups} validation {labels.unit}s have the input '{name}'. Calibrating on it takes {needed}, "
            "and some in every fold. Hold out more with --set folds=5, or go without it."
        )


def _lacks_a_class(modality: str, present: Bools, labels: Labels, folds: Sequence[Fold]) -> bool:
    """Whether some fold has no training image of a class in this modality."""
    trained = [labels.take(fold.train[present[fold.train]]).counts() for fold in folds]
    if absent := [labels.classes[at] for at in np.flatnonzero(np.min(trained, axis=0) == 0)]:
        notes.warn(
            f"Some fold has no training image of {listing(absent)} that is '{modality}', so the members for "
            f"'{modality}' train on the images of every modality.",
            public=True,
        )
    return bool(absent)


def settings_for_embeddings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides that take every backbone out of a recipe. Members that differed only in theirs become one."""
    if clashing := [key for key in _ON_EMBEDDINGS if settings.get(key, _ON_EMBEDDINGS[key]) != _ON_EMBEDDINGS[key]]:
        raise DermtailError(f"The embeddings are made already, so '{clashing[0]}' can't be set. Leave it out.")
    return {**settings, **_ON_EMBEDDINGS}


def with_enough_steps(recipe: Recipe, n_rows: int) -> Recipe:
    """A recipe's epochs suit thousands of rows of wide features. A head on fewer of either would barely move."""

    def lengthened(member: MemberSettings) -> MemberSettings:
        epochs = math.ceil(_LEAST_STEPS / max(1, n_rows // member.batch_size))
        if epochs <= member.epochs or not member.reads_images:
            return member
        notes.remark(
            f"The heads train for {epochs} epochs, to take {_LEAST_STEPS} steps. --set epochs=N changes that.",
            public=True,
        )
        return member.model_copy(update={"epochs": epochs})

    return replace(recipe, members={name: lengthened(member) for name, member in recipe.members.items()})
