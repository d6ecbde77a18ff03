"""A clinic's labelled cases, in the model's own classes and inputs, less those that it has seen."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.cases.table import CaseTable
from dermtail.data.dataset import Dataset
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labelled_files import read_truth
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.foreign import with_stand_ins
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import known_cancers
from dermtail.data.names import IdIndex, among, id_key
from dermtail.data.preparation import DataOptions, describe, load_data, remark_on_unused_modalities
from dermtail.data.seen import Seen
from dermtail.data.seen_index import with_their_groups
from dermtail.data.split import PARTS, Split
from dermtail.data.tables.frames import TablePlace
from dermtail.errors import DermtailError, counted, listing
from dermtail.model.folder import ModelFolder
from dermtail.predictions.members import find_tables, read_members, tables_of
from dermtail.predictions.table import check_class_names
from dermtail.progress import Progress, silent

LEAST_GROUPS, LEAST_OF_A_NEW_CLASS = 10, 5


def local_images(folder: ModelFolder, data: DataOptions, progress: Progress, malignant: Sequence[str] = ()) -> Dataset:
    schema, reading = folder.manifest.cases, data.reading
    data = replace(data, cases=replace(schema.columns, id_column=reading.id_column, group_column=reading.group_column))
    described = describe(data, lenient=True).in_modalities(schema)
    dataset = load_data(data, "auto", progress, described)
    folder.manifest.kind.require(dataset.inputs.kind, folder.path)
    remark_on_unused_modalities(data)
    return _new_cases(dataset.grouped(described, schema), folder, malignant, progress)


def local_tables(
    folder: ModelFolder, paths: Sequence[TablePlace], data: DataOptions, malignant: Sequence[str]
) -> tuple[Dataset, Floats]:
    """For a model fused from tables: the cases, which have no files, and their ``[case, member, class]``."""
    manifest = folder.manifest
    if not data.tables:
        raise DermtailError(f"{folder.path} was fused from tables. Give its members' local tables, and --labels.")
    truth = read_truth(data.tables, data.reading)
    files = tables_of(manifest.tables, find_tables(paths, but=data.tables))
    ids, _, members = read_members(files, manifest.classes, data.reading.encodings, ClassMap(manifest.class_map))
    index = IdIndex(ids, files[0])
    absent = np.array([index.find(image) is None for image in truth.ids])
    if absent.all():
        raise DermtailError(
            f"The labels have {listing(truth.ids, 3)}, and the tables {listing(ids, 3)}. Match their ids."
        )
    if absent.any():
        subject = counted(absent.sum(), "labelled image has", "labelled images have")
        notes.warn(f"{subject} no row in the members' tables, and can't be used.", public=True)
    labels = truth.without(absent)
    if spare := len(ids) - len(labels):
        subject = counted(spare, "row of the tables has no label and is", "rows of the tables have no label and are")
        notes.remark(f"{subject} not used.", public=True)
    dataset = _new_cases(
        Dataset(labels, CaseTable.of_images(labels.ids), Fingerprints.unknown(len(labels))), folder, malignant
    )
    return dataset, members[index.locate(dataset.labels.ids, "row", "")]


def local_cancers(folder: ModelFolder, labels: Labels, named: Sequence[str]) -> tuple[str, ...]:
    """Among the model's classes and the local diagnoses."""
    own, diagnoses = folder.manifest.cancers(), sorted(set(labels.names()))
    added = [name for name, known in zip(diagnoses, among(diagnoses, folder.classes), strict=True) if not known]
    stated = {name: kind for name, kind in labels.stated_malignancies().items() if name in added}
    return known_cancers(
        [*folder.classes, *added], named, [{name: name in own for name in folder.classes if own}, stated]
    )


def _new_cases(dataset: Dataset, folder: ModelFolder, malignant: Sequence[str], progress: Progress = silent) -> Dataset:
    """Without those that the model has seen, and under its names for the classes."""
    labels, index = dataset.labels, folder.seen_index
    folder.note_missing_records()
    seen = with_their_groups(labels, index.knows(dataset, progress))
    hint = " A table is known by its ids alone; if these are other images, give them other ids."
    hint = hint if folder.manifest.tables else ""
    if seen.all():
        raise DermtailError(
            f"The model has seen all these {len(labels):,} {labels.per}s, or their {labels.unit}s. Give new ones.{hint}"
        )
    if seen.any():
        subject = counted(
            seen.sum(),
            f"{labels.per} is left out, because the model has seen it or its",
            f"{labels.per}s are left out, because the model has seen them or their",
        )
        text = f"{subject} {'lesion' if labels.unit == 'image' else labels.unit}"
        notes.warn(f"{text}: {listing(compress(labels.ids, seen), 3)}.{hint}", public=f"{text}.")
    dataset = dataset.without(seen)
    index.warn_of_namesakes(dataset.inputs, set(dataset.labels.ids))
    return replace(dataset, labels=_in_model_classes(_under_stored_map(dataset.labels, folder), folder, malignant))


def _under_stored_map(labels: Labels, folder: ModelFolder) -> Labels:
    """The model's own ``--map`` applies to any label that is none of its classes."""
    foreign = [
        name for name, known in zip(labels.classes, among(labels.classes, folder.classes), strict=True) if not known
    ]
    renames = {old: new for old, new in folder.manifest.class_map.items() if any(among([old], foreign))}
    return ClassMap(renames).in_labels(labels)


def seen_with(earlier: Seen | None, dataset: Dataset, folds: Ints) -> Seen:
    """Every local case is a validation case. The original's are training cases, but for those that it only tested."""
    train, val, test = range(len(PARTS))
    local = Seen.of(dataset, Split(replace(dataset.labels, sources=None), np.full(len(folds), val)), folds)
    if earlier is None:
        return local
    new, tested = local.split.labels, earlier.split.parts == test
    names = set(map(id_key, new.ids))
    is_local = np.array([id_key(image) in names for image in earlier.split.labels.ids])
    rows = np.flatnonzero(~(tested & (is_local | earlier.fingerprints.among(dataset.fingerprints))))
    old, prints = earlier.split.labels.take(rows), earlier.fingerprints.take(rows)
    groups = np.r_[old.groups, earlier.split.labels.groups.max() + 1 + new.groups]
    labels = Labels(old.ids + new.ids, new.classes, np.r_[old.targets, new.targets], groups, new.unit)
    if old.foreign is not None or new.foreign is not None:
        labels = replace(
            labels, foreign=np.concatenate([np.where(each.in_own_classes(), "", each.names()) for each in (old, new)])
        )
    return Seen(
        Split(labels, np.r_[np.where(tested[rows], test, train), local.split.parts]),
        np.r_[0 * rows, local.folds],
        Fingerprints(
            prints.hashes + local.fingerprints.hashes, np.r_[prints.perceptual, local.fingerprints.perceptual]
        ),
        earlier.lesions and local.lesions and (*(earlier.lesions[row] for row in rows), *local.lesions),
        (*(earlier.files[row] if earlier.files else "" for row in rows), *(local.files or [""] * len(new))),
    )


def _in_model_classes(labels: Labels, folder: ModelFolder, malignant: Sequence[str]) -> Labels:
    """The model's classes come first, and any new ones follow. One that can't be learnt counts as cancer or benign."""
    known, groups = np.array(among(labels.classes, folder.classes)), labels.group_counts()
    added = [name for name, is_known in zip(labels.classes, known, strict=True) if not is_known]
    if (n := len(np.unique(labels.groups))) < LEAST_GROUPS or len(labels.classes) < 2:
        raise DermtailError(
            f"There are {n} local {labels.unit}s, of {listing(labels.classes)}. Adapting takes at least "
            f"{LEAST_GROUPS}, of two or more classes, and works best with a few hundred."
        )
    if not added:
        return labels.in_classes(folder.classes, "The model")
    remedy = f"If it is another name for one of those, add --map {added[0]}=CLASS; to leave it out, --drop {added[0]}."
    text = f"The model has no class {listing(added)}; its classes are {listing(folder.classes, 30)}."
    if groups[~known].sum() > groups[known].sum():
        raise DermtailError(f"{text} Most local {labels.unit}s are of those, so the names may differ. {remedy}")
    cancers, enough = local_cancers(folder, labels, malignant), ~known & (groups >= LEAST_OF_A_NEW_CLASS)
    learnt = () if folder.manifest.tables else tuple(compress(labels.classes, enough))
    if rest := [name for name in added if name not in learnt]:
        cause = f"Adding a class takes {LEAST_OF_A_NEW_CLASS} {labels.unit}s, and there are fewer of {listing(rest)}."
        cause = "A model fused from tables can't learn a class." if folder.manifest.tables else cause
        if not cancers:
            raise DermtailError(
                f"{text} {cause} Name all the cancers with --malignant, so that it counts as cancer or benign; merge "
                f"it with --map {rest[0]}=CLASS; or leave it out with --drop {rest[0]}."
            )
        notes.remark(f"{cause} In the fit and the records, the commonest class of its kind stands in.", public=True)
    if learnt:
        check_class_names(learnt)
        notes.warn(
            f"The model has no class {listing(learnt)}. Such a class is added, and known only from these "
            f"{labels.per}s. If it is another name for one of {listing(folder.classes, 30)}, "
            f"add --map {learnt[0]}=CLASS.",
            public=True,
        )
    return with_stand_ins(labels, [*folder.classes, *learnt], cancers, "The model")
