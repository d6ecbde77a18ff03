"""A split that the user brings: as a file, or as a column of the label table."""

from collections.abc import Sequence

import numpy as np

from dermtail import notes
from dermtail.data.apportion import apportion
from dermtail.data.arrays import Bools, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.linking import mixed_groups
from dermtail.data.split import PARTS, Split, check_classes, check_shares, parts_of
from dermtail.data.tables.encodings import Encodings
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError, counted, listing


def given_parts(labels: Labels, file: TableInput | None, encodings: Encodings) -> Ints | None:
    """Each row's part by the ``file``, or else by the table's column, which has -1 where it says nothing."""
    if file is not None:
        return parts_of(file, labels, encodings)
    if labels.parts is None or labels.parts.max() < 0:
        return None
    if labels.parts.min() == labels.parts.max():
        notes.remark(f"The table marks every row '{PARTS[labels.parts[0]]}', so a new split is made.", public=True)
        return None
    return labels.parts


def column_split(labels: Labels, allow_leak: bool, seed: int, shares: Sequence[float]) -> Split:
    """The table's own split. The ``shares`` divide the rows that it leaves open, and give a missing validation set."""
    assert labels.parts is not None
    check_classes(labels)
    check_shares(shares)
    parts, said = labels.parts.copy(), labels.parts >= 0
    if not allow_leak and (leak := Split(labels, parts).take(np.flatnonzero(said)).stated_leak()):
        raise DermtailError(
            f"The label table has its own split. {leak} Remove that column to get a new split, or give `train` "
            "--allow-leak."
        )
    notes.remark("The split is the label table's own. For a new one, remove that column or give --split.", public=True)
    last = _last_parts(labels.groups, parts)
    parts[~said] = last[~said]

    def divide(rows: Bools, shares: Sequence[float]) -> None:
        used = np.flatnonzero(shares)
        parts[rows] = used[
            apportion(labels.targets[rows], labels.groups[rows], [each for each in shares if each], seed)
        ]

    if not (labels.parts == 1).any() and (last == 0).any() and shares[1]:
        notes.remark("It has no validation set, so one is drawn from its training set.", public=True)
        divide(last == 0, [share / sum(shares[:2]) for share in shares[:2]])
    if (unplaced := last < 0).any():
        subject = counted(unplaced.sum(), "image has", "images have")
        notes.remark(f"{subject} no set in it, so those are split anew.", public=True)
        divide(unplaced, shares)
    return Split(labels, parts)


def leaking_rows(labels: Labels, parts: Ints | None) -> Bools:
    """The rows to leave out of a user's split, so that no near-duplicate links two of its sets.

    The test set stays whole, and then the validation set. A split that divides a stated group loses no row here, since
    it is to be refused. A part of -1 is still open.
    """
    if parts is None or labels.stated_groups is None:
        return np.zeros(len(labels), bool)
    rows = (parts >= 0) & (parts < _last_parts(labels.groups, parts))
    if not rows.any() or mixed_groups(labels.stated_groups[parts >= 0], parts[parts >= 0]):
        return np.zeros(len(labels), bool)
    text = (
        f"{counted(rows.sum(), 'image is', 'images are')} left out of the training or validation set, because the "
        "split has a near-duplicate of the same lesion or patient in a later set"
    )
    examples = listing((labels.ids[row] for row in np.flatnonzero(rows)), 5)
    notes.warn(f"{text}: {examples}. --allow-leak keeps them.", public=f"{text}.")
    return rows


def _last_parts(groups: Ints, parts: Ints) -> Ints:
    """For each row, the highest part in its group."""
    highest = np.full(groups.max() + 1, -1)
    np.maximum.at(highest, groups, parts)
    return highest[groups]
