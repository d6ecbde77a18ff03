"""From a user's files to a reviewed split: load, tie the confirmed pairs, split, and warn of what would mislead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dermtail.data.dataset import Dataset, load_dataset, mapped
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels
from dermtail.data.pairs import tie_pairs
from dermtail.data.split import DEFAULT_SHARES, MERGE_OR_DROP, Split, load_split, make_split, review
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.notes import Notes
from dermtail.progress import Progress


@dataclass(frozen=True)
class DataOptions:
    """With no ``tables``, ``images`` holds one folder a class. ``duplicates`` is an audit's folder or pairs."""

    images: StrPath | None
    tables: Sequence[Path]
    reading: Reading
    duplicates: StrPath | None = None
    skip_bad: bool = False


@dataclass(frozen=True)
class SplitOptions:
    """The user's ``file``, or else a new split that keeps each unit ``by`` on one side.

    With ``fallback_folds``, a new split whose test part would say next to nothing becomes all training rows.
    """

    by: str = "auto"
    seed: int = 0
    shares: Sequence[float] = DEFAULT_SHARES
    file: StrPath | None = None
    allow_leak: bool = False
    fallback_folds: int = 0


def load_and_split(data: DataOptions, options: SplitOptions, notes: Notes, progress: Progress) -> tuple[Dataset, Split]:
    dataset = load_data(data, options.by, notes, progress)
    return dataset, _reviewed_split(dataset.labels, data, options, notes)


def split_only(data: DataOptions, options: SplitOptions, notes: Notes, progress: Progress) -> Split:
    """The split, which can also be made from the tables alone."""
    if data.images is not None:
        return load_and_split(data, options, notes, progress)[1]
    if not data.tables:
        raise DermtailError("There is nothing to split. Give a folder of images, or a table with --labels.")
    labels = mapped(read_labels(data.tables, data.reading, options.by, notes), data.reading, notes)
    notes.remark("Without the folder of images, copies can't be found.")
    return _reviewed_split(_tied(labels, data, notes), data, options, notes)


def load_data(data: DataOptions, by: str, notes: Notes, progress: Progress) -> Dataset:
    assert data.images is not None
    dataset = load_dataset(Path(data.images), data.tables, data.reading, by, data.skip_bad, notes, progress)
    return replace(dataset, labels=_tied(dataset.labels, data, notes))


def _tied(labels: Labels, data: DataOptions, notes: Notes) -> Labels:
    if data.duplicates is None:
        return labels
    return tie_pairs(labels, Path(data.duplicates), data.reading.encodings, notes)


def _reviewed_split(labels: Labels, data: DataOptions, options: SplitOptions, notes: Notes) -> Split:
    if options.file is not None:
        split = load_split(options.file, labels, options.allow_leak, notes, data.reading.encodings)
    else:
        split = make_split(labels, options.by == "image", options.seed, options.shares)
        if options.fallback_folds and split.barely_tested():
            notes.warn(
                f"A test part would have at most one {labels.unit} of {listing(split.barely_tested())}, so every image "
                f"is scored by {options.fallback_folds}-fold cross-validation instead. {MERGE_OR_DROP} "
                "--set split_shares=0.8,0.1,0.1 keeps the test part."
            )
            split = Split(labels, np.zeros_like(split.parts))
    review(split, notes)
    return split
