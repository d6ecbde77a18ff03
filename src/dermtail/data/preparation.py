"""From a user's files to a reviewed split: load, tie the confirmed pairs, split, and warn of what would mislead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.cases.descriptions import Descriptions, read_descriptions, remark_on_modalities
from dermtail.data.cases.fitting import image_schema, with_metadata
from dermtail.data.cases.schema import CaseColumns
from dermtail.data.cases.table import CaseTable
from dermtail.data.collection import Collection
from dermtail.data.dataset import Dataset, load_dataset
from dermtail.data.download.published import downloaded_tables
from dermtail.data.duplicates.ties import tie_near_duplicates
from dermtail.data.embeddings import is_embeddings_file
from dermtail.data.given_split import column_split, given_parts, leaking_rows
from dermtail.data.kinds import LEARNT, InputKind
from dermtail.data.labelled_files import mapped
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels
from dermtail.data.labels.where import matching_rows
from dermtail.data.names import as_names
from dermtail.data.pairs import tie_pairs
from dermtail.data.sources.cases import join_descriptions, tables_of
from dermtail.data.sources.file import Source, is_sources_file, read_sources
from dermtail.data.sources.hold_out import check_hold_out, hold_out_split, unusable_rows
from dermtail.data.split import DEFAULT_SHARES, MERGE_OR_DROP, Split, load_split, make_split, review
from dermtail.data.tables.frames import TableInput, TablePlace
from dermtail.errors import DermtailError, listing
from dermtail.progress import Progress


@dataclass(frozen=True)
class DataOptions:
    """With no ``tables``, ``images`` holds one folder a class. ``duplicates`` is an audit's folder or pairs."""

    images: Path | Collection | None
    tables: Sequence[TablePlace]
    reading: Reading
    duplicates: TableInput | None = None
    skip_bad: bool = False
    cases: CaseColumns = CaseColumns()  # noqa: RUF009 (it is frozen)

    @cached_property
    def sources(self) -> list[Source]:
        """None, unless ``images`` is a file of sources."""
        if not isinstance(self.images, Path) or not is_sources_file(self.images):
            return []
        return read_sources(self.images, self.tables, self.reading)

    @property
    def has_embeddings(self) -> bool:
        if isinstance(self.images, Collection):
            return not InputKind.of(self.images.items.values()).has_pixels
        return any(is_embeddings_file(source.images) for source in self.sources)


@dataclass(frozen=True)
class SplitOptions:
    """The user's ``file``, or else a new split that keeps each unit ``by`` on one side.

    With several ``folds`` the validation rows train too. With ``fallback_folds``,
    a new split whose test set would say next to nothing becomes all training rows. The sources in ``hold_out`` are the
    whole test set.
    """

    by: str = "auto"
    seed: int = 0
    shares: Sequence[float] = DEFAULT_SHARES
    file: TableInput | None = None
    allow_leak: bool = False
    folds: int = 1
    fallback_folds: int = 0
    hold_out: Sequence[str] = ()


def case_columns(per: str, modality: str | None, metadata: str | Sequence[str], reading: Reading) -> CaseColumns:
    return CaseColumns(per, modality, as_names(metadata), reading.id_column, reading.group_column)


def load_and_split(data: DataOptions, options: SplitOptions, progress: Progress) -> tuple[Dataset, Split]:
    if options.hold_out:
        check_hold_out(options.hold_out, [source.name for source in data.sources])
        if options.file is not None:
            raise DermtailError("--hold-out makes the split. Leave out --split, or put that source in its test set.")
    described = describe(data)
    images = load_data(data, options.by, progress, described)
    if images.inputs.kind.made_by.endswith(LEARNT) and not options.allow_leak:
        raise DermtailError(
            "These embeddings are from a model that was fine-tuned on some of the same images, so they hold those "
            "labels, and every score would be too high. Embed with a frozen backbone, or add --allow-leak."
        )
    if options.hold_out:
        images = images.without(unusable_rows(images.labels, options.hold_out))
    elif not options.allow_leak:
        images = images.without(
            leaking_rows(images.labels, given_parts(images.labels, options.file, data.reading.encodings))
        )
    dataset = images.grouped(described, image_schema(images.labels, described, data.cases))
    split = _reviewed_split(images.labels, dataset.inputs, data, options)
    training = split.rows("train", "val") if options.folds > 1 else split.rows("train")
    cases = with_metadata(dataset.inputs, described, dataset.labels, training, options.allow_leak)
    return replace(dataset, inputs=cases), split


def split_only(data: DataOptions, options: SplitOptions, progress: Progress) -> Split:
    """The split, which can also be made from the tables alone."""
    if data.images is not None:
        return _reviewed_split((images := load_data(data, options.by, progress)).labels, images.inputs, data, options)
    if not data.tables:
        raise DermtailError("There is nothing to split. Give a folder of images, or a table with --labels.")
    labels = mapped(read_labels(data.tables, data.reading, options.by), data.reading)
    notes.remark("Without the folder of images, copies and near-duplicates can't be found.")
    return _reviewed_split(_tied(labels, data), CaseTable.of_images(labels.ids), data, options)


def load_data(data: DataOptions, by: str, progress: Progress, described: Descriptions | None = None) -> Dataset:
    """A case for each labelled image."""
    assert data.images is not None
    unplaced = {row.image: row.fault for row in described.rows if row.fault and data.skip_bad} if described else {}
    dataset = load_dataset(data.images, data.tables, data.reading, by, data.skip_bad, progress, unplaced)
    labels, encodings = _tied(dataset.labels, data), data.reading.encodings
    labels = tie_near_duplicates(labels, dataset.images, dataset.fingerprints, data.duplicates, encodings, progress)
    return replace(dataset, labels=labels)


def describe(data: DataOptions, lenient: bool = False) -> Descriptions:
    """What the label tables say of the images' cases. With ``lenient``, a column of metadata may be absent."""
    if data.cases.is_plain:
        return Descriptions()
    if sources := data.sources:
        return join_descriptions(sources, data.cases, lenient)
    if not (tables := _tables(data)):
        raise DermtailError("--per lesion, --modality and --metadata read columns. Give a label table with --labels.")
    return read_descriptions(data.reading.tables(tables), data.cases, lenient)


def _tables(data: DataOptions) -> Sequence[TablePlace]:
    return data.tables or (downloaded_tables(data.images) if isinstance(data.images, Path) else [])


def remark_on_unused_modalities(data: DataOptions) -> None:
    if data.cases.modality is not None:
        return
    readings = [(tables_of(source), source.reading) for source in data.sources]
    for tables, reading in readings or [(data.reading.tables(_tables(data)), data.reading)]:
        kept = [replace(table, cells=table.cells[matching_rows(table, reading.where)]) for table in tables]
        remark_on_modalities(kept, data.cases)


def _tied(labels: Labels, data: DataOptions) -> Labels:
    if data.duplicates is None:
        return labels
    return tie_pairs(labels, data.duplicates, data.reading.encodings)


def _reviewed_split(images: Labels, cases: CaseTable, data: DataOptions, options: SplitOptions) -> Split:
    """A split of the ``cases``. A file always lists images."""
    labels = cases.labels(images)
    if options.file is not None:
        split = load_split(options.file, images, options.allow_leak, data.reading.encodings)
        split = Split(labels, cases.parts(split.parts))
    elif options.hold_out:
        split = hold_out_split(labels, options.hold_out, options.by == "image", options.seed, options.shares)
    elif given_parts(images, None, data.reading.encodings) is not None:
        parts = column_split(images, options.allow_leak, options.seed, options.shares).parts
        split = Split(labels, cases.parts(parts))
    else:
        split = make_split(labels, options.by == "image", options.seed, options.shares)
        if options.fallback_folds and split.barely_tested():
            notes.warn(
                f"A test set would have at most one {labels.unit} of {listing(split.barely_tested())}, so every image "
                f"is scored by {options.fallback_folds}-fold cross-validation instead. {MERGE_OR_DROP} "
                "--set split_shares=0.8,0.1,0.1 keeps the test set.",
                public=True,
            )
            split = Split(labels, np.zeros_like(split.parts))
    review(split, bool(options.hold_out))
    return split
