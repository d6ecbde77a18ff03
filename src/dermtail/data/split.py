"""The training, validation and test sets, and the folds within them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.apportion import apportion
from dermtail.data.arrays import Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.linking import mixed_groups
from dermtail.data.names import IdIndex, name_key
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import TableInput, as_table, frame_html
from dermtail.data.tables.table import read_table, write_table
from dermtail.errors import DermtailError, counted, listing
from dermtail.files import StrPath

PARTS = ("train", "val", "test")
UNITS = ("auto", "patient", "lesion", "image")
DEFAULT_SHARES = (0.8, 0.1, 0.1)
MERGE_OR_DROP = "To merge a class with another, add --map OLD=NEW; to leave it out, add --drop CLASS."

_PART_NAMES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}


@dataclass(frozen=True)
class Fold:
    """The rows that one network trains on, and the rows held out from it."""

    train: Ints
    held_out: Ints


@dataclass(frozen=True)
class Split:
    """The set that each image is in.

    Attributes:
        labels: The images' `ids`, `classes` and `targets`, which are positions in the classes.
        parts: For each image, 0 for training, 1 for validation and 2 for test.
    """

    labels: Labels
    parts: Ints

    def rows(self, *parts: str) -> Ints:
        return np.flatnonzero(np.isin(self.parts, [PARTS.index(part) for part in parts]))

    def counts(self, part: str) -> Ints:
        return np.bincount(self.labels.targets[self.rows(part)], minlength=len(self.labels.classes))

    def take(self, rows: Ints) -> "Split":
        return Split(self.labels.take(rows), self.parts[rows])

    def table(self) -> list[tuple[str, str]]:
        return [(image, PARTS[part]) for image, part in zip(self.labels.ids, self.parts, strict=True)]

    def to_frame(self) -> pd.DataFrame:
        """Give a data frame with the columns `image` and `split`, as any `split` argument takes it."""
        return pd.DataFrame(self.table(), columns=["image", "split"])

    def __repr__(self) -> str:
        return f"<Split: {', '.join(f'{part} {len(self.rows(part)):,}' for part in PARTS)}>"

    def _repr_html_(self) -> str:
        counts = pd.DataFrame({"class": self.labels.classes, **{part: self.counts(part) for part in PARTS}})
        return frame_html(counts, self.leak() or f"No {self.labels.unit} is in two sets.")

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""

        def named(counts: Ints) -> dict[str, int]:
            return dict(zip(self.labels.classes, counts.tolist(), strict=True))

        parts = {part: named(self.counts(part)) for part in PARTS}
        return {"n": len(self.labels), "classes": named(self.labels.counts()), "unit": self.labels.unit, "parts": parts}

    def write(self, path: StrPath) -> None:
        """Write the split as CSV.

        Args:
            path: The file. Any file of that name is replaced.

        Raises:
            DermtailError: The file can't be written.
        """
        write_table(Path(path), ("image", "split"), self.table())

    def leak(self, examples: bool = True) -> str | None:
        """Sentences that count the copies and the groups on more than one side, if there are any.

        Args:
            examples: Whether to name some of their images.

        Returns:
            The sentences, or `None` for a split that doesn't leak.
        """
        groups, unit = self.labels.groups, self.labels.unit
        copies, crossing = self.crossing(groups if unit == "image" else self.labels.pictures()), self.crossing(groups)
        if not crossing:
            return None
        text = "The split leaks."
        if copies:
            subject = counted(len(copies), "picture has", "pictures have")
            text += f" {subject} a copy or a near-duplicate in another set{self._example(copies) if examples else ''}."
        if unit == "image":
            return text
        counts = [
            f"{np.isin(groups[rows], groups[self.rows('train')]).sum():,} of {len(rows):,} {name} {self.labels.per}s"
            for name, rows in (("validation", self.rows("val")), ("test", self.rows("test")))
        ]
        subject = counted(len(crossing), f"{unit} lies", f"{unit}s lie")
        return (
            f"{text} {subject} in more than one set{self._example(crossing) if examples else ''}, "
            f"and {' and '.join(counts)} have their {unit} in the training set."
        )

    def stated_leak(self) -> str | None:
        """The leak without the near-duplicates that a search found, any of which may be a mistake."""
        stated = self.labels.stated_groups
        return (self if stated is None else Split(replace(self.labels, groups=stated), self.parts)).leak()

    def crossing(self, groups: Ints) -> list[Ints]:
        """The rows of each group that lies in more than one part."""
        return mixed_groups(groups, self.parts)

    def barely_tested(self) -> list[str]:
        """The classes of which a test set holds at most one group, with their sizes."""
        labels, rows = self.labels, self.rows("test")
        few = np.flatnonzero((labels.take(rows).group_counts() < 2) & (len(rows) > 0))
        return [f"{labels.classes[at]} ({labels.counts()[at]:,} {labels.per}s in all)" for at in few]

    def _example(self, groups: list[Ints]) -> str:
        return f" (one of them is {listing((self.labels.ids[row] for row in groups[0]), 3)})"

    def folds(self, k: int, by_image: bool, seed: int) -> list[Fold]:
        """For ``k`` = 1, the validation set; otherwise ``k`` folds of the training and validation parts together."""
        if k == 1:
            if not len(self.rows("val")):
                raise DermtailError("The split has no validation set. Mark some rows 'val', or use --set folds=5.")
            folds = [Fold(self.rows("train"), self.rows("val"))]
        else:
            rows = self.rows("train", "val")
            groups = (self.labels.pictures() if by_image else self.labels.groups)[rows]
            if len(np.unique(groups)) < k:
                raise DermtailError(f"There are too few training images for {k} folds. Lower them with --set folds=N.")
            fold = apportion(_strata(self.labels.take(rows), k), groups, [1] * k, seed)
            folds = [Fold(rows[fold != at], rows[fold == at]) for at in np.unique(fold)]
        for each in folds:
            if absent := np.flatnonzero(self.labels.take(each.train).counts() == 0).tolist():
                raise DermtailError(
                    f"The split leaves {'a fold with ' if k > 1 else ''}no training image of "
                    f"{listing(self.labels.classes[at] for at in absent)}. Put more {self.labels.unit}s of it in the "
                    f"training set. {MERGE_OR_DROP}"
                )
        return folds


def make_split(labels: Labels, by_image: bool, seed: int, shares: Sequence[float]) -> Split:
    """A stratified split that keeps each group on one side, or with ``by_image`` ignores the groups."""
    check_classes(labels)
    check_shares(shares)
    used = np.flatnonzero(shares)
    groups, unit = (labels.pictures(), "image") if by_image else (labels.groups, labels.unit)
    sizes = replace(labels, groups=groups).group_counts()
    if rare := [f"{name} ({size})" for name, size in zip(labels.classes, sizes, strict=True) if size < len(used)]:
        raise DermtailError(
            f"Too rare to split: {listing(rare)}. A class needs at least {len(used)} {unit}s, one for each set, and "
            f"copies count once. {MERGE_OR_DROP}"
        )
    return Split(
        labels, used[apportion(_strata(labels, len(used)), groups, [share for share in shares if share], seed)]
    )


def check_shares(shares: Sequence[float]) -> None:
    if len(shares) != len(PARTS) or not (shares[0] > 0 and min(shares) >= 0 and abs(sum(shares) - 1) < 0.011):
        raise DermtailError(f"The shares {listing(shares)} must be three that add up to 1, such as 0.8, 0.1 and 0.1.")


def _strata(labels: Labels, n_parts: int) -> Ints:
    """Each class in each source. Where a source has too few groups of one to share out, the sources join them."""
    sources = labels.source_numbers()
    if sources is None:
        return labels.targets
    cells = (sources + 1) * len(labels.classes) + labels.targets
    sizes = np.bincount(np.unique(np.c_[cells, labels.groups], axis=0)[:, 0])
    return np.where(sizes[cells] >= n_parts, cells, labels.targets)


def load_split(given: TableInput, labels: Labels, allow_leak: bool, encodings: Encodings = UTF8) -> Split:
    """The user's own split, which must place every labelled image."""
    check_classes(labels)
    path = as_table(given, "the split")
    split = Split(labels, parts_of(path, labels, encodings))
    if not allow_leak and (leak := split.stated_leak()):
        raise DermtailError(f"{path}: {leak} Make another with `dermtail split`, or add --allow-leak.")
    return split


def parts_of(given: TableInput, labels: Labels, encodings: Encodings) -> Ints:
    """The part that a split file gives each labelled image."""
    path = as_table(given, "the split")
    ids, parts = read_parts(path, encodings)
    index = IdIndex(ids, path)
    rows = index.locate(
        labels.ids,
        "set",
        "Add them, or remove their rows from the label table. If `train` left them out, add --skip-bad.",
    )
    if spare := len(ids) - len({*rows, *map(index.find, labels.left_out)} - {None}):
        subject = counted(
            spare, f"image in {path.name} has no label and is", f"images in {path.name} have no label and are"
        )
        notes.warn(f"{subject} left out. Whether those lesions cross the split can't be checked.", public=True)
    return parts[rows]


def read_parts(given: TableInput, encodings: Encodings = UTF8) -> tuple[list[str], Ints]:
    """The ids in a split file, and the position in ``PARTS`` of each."""
    path = as_table(given, "the split")
    table = read_table(path, encodings)
    ids = table.unique_ids()
    column = next(iter(table.matching(["split", "part", "set", "subset"])), None) or table.column("split")
    for row, name in table.cells[column].items():
        if name_key(name) not in _PART_NAMES:
            raise DermtailError(f"{path}, row {row}: '{name}' is not a set of a split. Write train, val or test.")
    return ids, np.array([_PART_NAMES[name_key(name)] for name in table.cells[column]], dtype=np.int64)


def check_classes(labels: Labels) -> None:
    if len(labels.classes) < 2:
        raise DermtailError(
            f"Every image has the class '{labels.classes[0]}', and a classifier needs at least two. "
            "Add images of another class, or check --label-column."
        )


def review(split: Split, is_test_a_source: bool = False) -> None:
    """Warn of whatever in a split would make its figures mislead."""
    if split.labels.unit == "image":
        notes.warn(
            "No lesion or patient ids are known. A second photograph of a lesion is not always found, and then the "
            "scores are too high. Give a label table with a lesion_id or patient_id column.",
            public=True,
        )
    if leak := split.leak():
        effect = f"Scores will be higher than on new {split.labels.unit}s."
        notes.warn(f"{leak} {effect}", public=f"{split.leak(examples=False)} {effect}")
    for part in PARTS:
        counts = split.counts(part)
        if counts.any() and not counts.all():
            absent = listing(split.labels.classes[at] for at in np.flatnonzero(counts == 0))
            notes.warn(f"The '{part}' set has no image of {absent}.", public=True)
    if (few := split.barely_tested()) and not is_test_a_source:
        notes.warn(
            f"The test set has at most one {split.labels.unit} of {listing(few)}, which says next to nothing. "
            f"Given no split, `dermtail train` cross-validates such data. {MERGE_OR_DROP}",
            public=True,
        )
