"""The members that a user brings to a fusion: prediction tables, or model folders."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np

from dermtail import notes
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labelled_files import read_truth
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading
from dermtail.data.names import IdIndex
from dermtail.data.seen import Seen
from dermtail.data.split import PARTS, Split, parts_of
from dermtail.data.tables.frames import TableInput, TablePlace
from dermtail.data.tables.table import read_table
from dermtail.errors import DermtailError, counted, listing
from dermtail.model.folder import ModelFolder
from dermtail.model.layout import VAL
from dermtail.model.model import Model, ModelInput, folder_of
from dermtail.model.places import is_model
from dermtail.model.stored_members import TO_ADAPT, StoredMember, members_of, merge_seen, read_stack
from dermtail.predictions.members import MemberInputs, as_members, find_tables, read_members
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import check_class_names

MembersOrModels: TypeAlias = MemberInputs | Model | Sequence[ModelInput]


@dataclass(frozen=True)
class Members:
    """``held_out`` may fit a fusion and ``test`` may score it. ``models`` and ``stored`` are empty for tables."""

    seen: Seen
    held_out: Stack
    test: Stack | None
    models: Sequence[ModelFolder] = ()
    stored: dict[str, StoredMember] = field(default_factory=dict)


def load_members(
    given: MembersOrModels, truth: Sequence[TablePlace], split: TableInput | None, reading: Reading
) -> Members:
    """No validation row belongs to a lesion that a member is known to have trained on."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    opened = [folder_of(cast(ModelInput, each)) for each in listed if _is_model(each)]
    models = list({model.files.root: model for model in opened}.values())
    if models and len(opened) < len(listed):
        raise DermtailError(
            f"{models[0].path} is a model folder and the other members are not, so the result could take neither "
            f"images nor tables. Give only models, or only tables, such as {models[0].records / VAL}."
        )
    if models and split is not None:
        raise DermtailError("Model folders know their own splits. Leave out --split.")
    if not models:
        files = find_tables(as_members(cast(MemberInputs, given)), but=[*truth, split])
        members = _from_tables(files, read_truth_for(files, truth, reading), split, reading)
    elif reading.where or reading.class_map.dropped or (reading.class_map.renames and not truth):
        raise DermtailError(
            "Model folders keep their classes and their rows. Give --map, --drop or --where to `train`, or --map to "
            f"`predict`. {TO_ADAPT}"
        )
    else:
        labels = read_truth(truth, reading) if truth else None
        members = _from_models(models, labels)
        if labels is not None:
            _check_used(labels, members.seen)
    counts, classes = members.held_out.labels.counts(), members.held_out.labels.classes
    if np.count_nonzero(counts) < 2:
        raise DermtailError(
            f"Only {counts.sum():,} images can fit the fusion, and they must hold at least two classes. Each needs a "
            "label and a prediction from every member, none of which may have trained on its lesion. Check that the "
            "members share their ids, and one split by lesion."
        )
    if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
        notes.warn(
            f"No validation image is {listing(absent)}, so the fusion can only guess how common it is.", public=True
        )
    return members


def _is_model(given: object) -> bool:
    return isinstance(given, Model) or (isinstance(given, str | Path) and is_model(given))


def _check_used(truth: Labels, seen: Seen) -> None:
    """Model folders are fused on their own validation predictions, so labels of other images can't count."""
    index = IdIndex(seen.split.labels.ids, "The models")
    if unused := sum(not index.matches(image) for image in truth.ids):
        count = "None" if unused == len(truth) else f"Only {len(truth) - unused:,}"
        notes.warn(
            f"{count} of the {len(truth):,} labels in --truth are used: models are fused on their own validation "
            f"images, and the others are new to them. {TO_ADAPT}",
            public=True,
        )


def read_truth_for(files: dict[str, TablePlace], truth: Sequence[TablePlace], reading: Reading) -> Labels:
    """The truth, where ``--map`` may also name a class that only the tables have."""
    tables = [read_table(file, reading.encodings).columns for file in files.values() if reading.class_map.renames]
    return read_truth(truth, reading, [name for columns in tables for name in columns])


def read_table_stack(files: dict[str, TablePlace], labels: Labels, reading: Reading) -> Stack:
    """The labelled rows of the tables, in the truth's order of classes."""
    ids, classes, probabilities = read_members(
        list(files.values()), labels.classes, reading.encodings, reading.class_map, open_ended=True
    )
    check_class_names(classes)
    index = IdIndex(labels.ids, "The truth")
    found = {at: row for row, image in enumerate(ids) if (at := index.find(image)) is not None}
    if not found:
        raise DermtailError(
            f"The truth has none of the tables' ids: it has {listing(labels.ids, 3)}, and they have {listing(ids, 3)}. "
            "Give the labels of the predicted images with --truth."
        )
    if spare := len(ids) - len(found):
        subject = counted(spare, "row of the tables has no label and is", "rows of the tables have no label and are")
        notes.warn(f"{subject} left out.", public=True)
    rows = np.array(sorted(found))
    chosen = labels.take(rows).in_classes(classes, "The tables")
    return Stack(chosen, list(files), [probabilities[[found[at] for at in rows]]])


def _from_tables(files: dict[str, TablePlace], truth: Labels, split: TableInput | None, reading: Reading) -> Members:
    stack = read_table_stack(files, truth, reading)
    labels = stack.labels
    if split is None:
        notes.remark(
            f"The {len(labels):,} images in the tables, of {len(truth):,} with labels, are taken to be new to every "
            "member. Give --split to have that checked.",
            public=True,
        )
        parts = np.full(len(labels), PARTS.index("val"))
    else:
        whole = Split(truth, parts_of(split, truth, reading.encodings))
        # A lesion counts as lying in the earliest part that has any image of it.
        earliest = np.full(truth.groups.max() + 1, len(PARTS))
        np.minimum.at(earliest, truth.groups, whole.parts)
        given = whole.parts[IdIndex(truth.ids, "The truth").locate(labels.ids, "label", "")]
        parts = np.where(earliest[labels.groups] == given, given, PARTS.index("train"))
        if leaked := int(np.count_nonzero(parts != given)):
            subject = counted(
                leaked, "validation or test image is left out: its", "validation or test images are left out: their"
            )
            notes.warn(f"{subject} {labels.unit} is in an earlier set.", public=True)
    seen = Seen(Split(labels, parts), (parts == PARTS.index("val")).astype(int), Fingerprints.unknown(len(labels)))
    test = seen.split.rows("test")
    return Members(seen, stack.take(seen.split.rows("val")), stack.take(test) if len(test) else None)


def _from_models(models: Sequence[ModelFolder], truth: Labels | None) -> Members:
    stored, seen = members_of(models), merge_seen(models, truth)
    labels, val, test = seen.split.labels, seen.split.rows("val"), seen.split.rows("test")
    notes.remark(
        f"Of the {len(labels):,} images that the models have seen, {len(val):,} fit the fusion: no member trained on "
        f"their {labels.unit}. Another {len(test):,} are in every model's test set, and new to all.",
        public=True,
    )
    if labels.unit == "image":
        notes.warn(
            "The models know no lesion or patient ids, so only copies are kept apart. Give --truth.", public=True
        )
    # An adapted model keeps no predictions for its parent's test set.
    has_test = len(test) and not any(model.manifest.adaptation for model in models)
    tested = read_stack(stored, seen.cases(test), test=True) if has_test else None
    return Members(seen, read_stack(stored, seen.cases(val), test=False), tested, models, stored)
