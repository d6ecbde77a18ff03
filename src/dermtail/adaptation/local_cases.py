"""A clinic's labelled cases, in the model's own classes and inputs, less those that it has seen."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Floats
from dermtail.data.cases.grouping import Grouped, group_images, rows_of
from dermtail.data.cases.named_inputs import NamedInputs
from dermtail.data.cases.schema import CaseSchema
from dermtail.data.cases.table import CaseTable, ImageRow, metadata_of
from dermtail.data.dataset import Dataset
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labelled_files import read_truth
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.labels import Labels
from dermtail.data.names import IdIndex, among, name_key
from dermtail.data.preparation import DataOptions, case_table, load_data, remark_on_unused_modalities
from dermtail.data.tables.frames import TablePlace
from dermtail.errors import DermtailError, counted, listing
from dermtail.model.folder import ModelFolder
from dermtail.predictions.members import find_tables, read_members, tables_of
from dermtail.predictions.table import check_class_names
from dermtail.progress import Progress

LEAST_GROUPS, LEAST_OF_A_NEW_CLASS = 10, 5

_ARCHIVE_ID = re.compile(r"(ISIC|IL|HAM)_\d{7}", re.IGNORECASE)


def local_images(folder: ModelFolder, data: DataOptions, progress: Progress) -> Dataset:
    schema, reading = folder.manifest.cases, data.reading
    data = replace(data, cases=replace(schema.columns, id_column=reading.id_column, group_column=reading.group_column))
    table = None if schema.is_plain else _with_known_modalities(case_table(data, lenient=True), schema)
    dataset = load_data(data, "auto", progress, table)
    folder.check_inputs(dataset.embedding_width)
    remark_on_unused_modalities(data)
    lesions = [row.case for row in rows_of(dataset.labels, table)] if table and schema.per == "lesion" else None
    dataset = dataset.without(_seen_rows(folder, dataset.labels, dataset.fingerprints, lesions))
    if table is not None:
        dataset = _as_cases(dataset, table, schema)
    return replace(dataset, labels=_in_model_classes(dataset.labels, folder))


def local_tables(folder: ModelFolder, paths: Sequence[TablePlace], data: DataOptions) -> tuple[Dataset, Floats]:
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
        notes.warn(f"{subject} no row in the members' tables, and can't be used.")
    labels = truth.without(absent)
    if spare := len(ids) - len(labels):
        subject = counted(spare, "row of the tables has no label and is", "rows of the tables have no label and are")
        notes.remark(f"{subject} not used.")
    labels = labels.without(_seen_rows(folder, labels, Fingerprints.unknown(len(labels))))
    labels = _in_model_classes(labels, folder)
    dataset = Dataset(labels, NamedInputs.one_image_each(labels.ids), (), Fingerprints.unknown(len(labels)))
    return dataset, members[index.locate(labels.ids, "row", "")]


def _seen_rows(
    folder: ModelFolder, labels: Labels, fingerprints: Fingerprints, lesions: Sequence[str] | None = None
) -> Bools:
    """Two clinics may both have an ``IMG_0001``, so an id alone counts only where no picture or archive settles it."""
    index, marks = folder.seen_index, np.array(folder.seen_index.marks(labels.ids, fingerprints))
    shared = [image if mark == "id" else "" for image, mark in zip(labels.ids, marks, strict=True)]
    for row, lesion in enumerate(lesions or ()):
        if name_key(lesion) in index.lesions and not _ARCHIVE_ID.search(shared[row]):
            shared[row] = lesion
    by_id = np.array([bool(name and (folder.manifest.tables or _ARCHIVE_ID.search(name))) for name in shared])
    seen = (marks == "content") | by_id
    if labels.lesions is not None:
        seen = np.isin(labels.lesions, labels.lesions[seen])
    hint = (
        " A table is known by its ids alone; if these are other images, give them other ids."
        if folder.manifest.tables
        else ""
    )
    if seen.all():
        raise DermtailError(
            f"The model has seen all these {len(labels):,} images, or their lesions. Give new ones.{hint}"
        )
    if seen.any():
        examples = listing((labels.ids[row] for row in np.flatnonzero(seen)), 3)
        subject = counted(
            seen.sum(),
            "image is left out, because the model has seen it or its",
            "images are left out, because the model has seen them or their",
        )
        notes.warn(f"{subject} lesion: {examples}.{hint}")
    if kin := np.isin(labels.groups[~seen], labels.groups[seen]).sum():
        subject = counted(kin, "local image shares its", "local images share their")
        notes.warn(f"{subject} {labels.unit} with a seen one, which flatters the figures.")
    if namesakes := [name for name, is_seen in zip(shared, seen, strict=True) if name and not is_seen]:
        subject = counted(len(namesakes), "image has", "images have")
        notes.warn(
            f"{subject} the id of an image or a lesion that the model has seen, and another "
            f"picture ({listing(namesakes, 3)}). They are kept. If they show the same lesions, remove their rows."
        )
    return seen


def _with_known_modalities(table: CaseTable, schema: CaseSchema) -> CaseTable:
    rows = []
    for row in table.rows:
        fault = f"its modality '{row.modality}' is none of the model's: {listing(schema.modalities)}"
        rows.append(row if row.fault or schema.modality(row.modality) else replace(row, fault=fault))
    return replace(table, rows=rows)


def _as_cases(dataset: Dataset, table: CaseTable, schema: CaseSchema) -> Dataset:
    images = dataset.labels
    rows, grouped = rows_of(images, table), Grouped(images, np.arange(len(images)))
    if schema.per == "lesion":
        grouped = group_images(images, [row.case for row in rows])
    by_case: dict[int, list[ImageRow]] = defaultdict(list)
    for owner, row in zip(grouped.owners.tolist(), rows, strict=True):
        by_case[owner].append(row)
    by_column = metadata_of({case: by_case[at] for at, case in enumerate(grouped.labels.ids)}, table)
    values = [{field.name: own.get(field.column) for field in schema.metadata.fields} for own in by_column]
    codes = schema.metadata.code_all(grouped.labels.ids, values)
    kinds = np.array([schema.modalities.index(schema.modality(row.modality) or "") for row in rows])
    return replace(dataset, labels=grouped.labels, inputs=NamedInputs(schema, images.ids, grouped.owners, kinds, codes))


def _in_model_classes(labels: Labels, folder: ModelFolder) -> Labels:
    """The model's classes come first, and any new ones follow."""
    known, groups = np.array(among(labels.classes, folder.classes)), labels.group_counts()
    added = [name for name, is_known in zip(labels.classes, known, strict=True) if not is_known]
    if (n := len(np.unique(labels.groups))) < LEAST_GROUPS or len(labels.classes) < 2:
        raise DermtailError(
            f"There are {n} local {labels.unit}s, of {listing(labels.classes)}. Adapting takes at least "
            f"{LEAST_GROUPS}, of two or more classes, and works best with a few hundred."
        )
    if added:
        remedy = (
            f"If it is another name for one of those, add --map {added[0]}=CLASS; to leave it out, --drop {added[0]}."
        )
        text = f"The model has no class {listing(added)}; its classes are {listing(folder.classes, 30)}."
        if folder.manifest.tables:
            raise DermtailError(f"{text} A model fused from tables can't learn one. {remedy}")
        if groups[~known].sum() > groups[known].sum():
            raise DermtailError(f"{text} Most local {labels.unit}s are of those, so the names may differ. {remedy}")
        if rare := [labels.classes[at] for at in np.flatnonzero(~known & (groups < LEAST_OF_A_NEW_CLASS))]:
            raise DermtailError(
                f"{text} Adding one takes {LEAST_OF_A_NEW_CLASS} {labels.unit}s, which is more than there are of "
                f"{listing(rare)}. Merge each with --map {rare[0]}=CLASS, or leave it out with --drop {rare[0]}."
            )
        check_class_names(tuple(added))
        notes.warn(f"{text} Such a class is added, and known only from these {labels.per}s. {remedy}")
    return labels.in_classes([*folder.classes, *added], "The model")
