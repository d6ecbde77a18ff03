"""``seen.csv``: every image that a model was made or tested with, and what it was used for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.data.labels import Labels
from dermtail.data.names import positions
from dermtail.data.split import PARTS, Split
from dermtail.data.tables import read_table, write_table
from dermtail.errors import DermtailError
from dermtail.model.manifest import Layout, damaged


@dataclass(frozen=True)
class Seen:
    """``folds`` gives the fold that held each image out, from 1, or 0 if none did. A hash is empty where unknown."""

    split: Split
    folds: Ints
    hashes: tuple[str, ...]


def write_seen(root: Path, seen: Seen) -> None:
    """Groups are numbered, so that no patient's id is stored."""
    labels = seen.split.labels
    names, parts = (labels.classes[at] for at in labels.targets), (PARTS[at] for at in seen.split.parts)
    rows = zip(labels.ids, names, labels.groups, parts, seen.folds, seen.hashes, strict=True)
    write_table(Layout(root).seen, ("image", "label", f"{labels.unit}_number", "split", "fold", "sha256"), rows)


def read_seen(root: Path, classes: tuple[str, ...]) -> Seen:
    try:
        table = read_table(Layout(root).seen)
        ids, names, groups, parts, folds, hashes = (table.cells[column].tolist() for column in table.columns)
        targets, unit = np.array(positions(names, classes), dtype=int), table.columns[2].removesuffix("_number")
        labels = Labels(tuple(ids), classes, targets, np.array(groups, dtype=int), unit)
        split = Split(labels, np.array([PARTS.index(part) for part in parts]))
        return Seen(split, np.array(folds, dtype=int), tuple(hashes))
    except (DermtailError, ValueError, TypeError) as error:
        raise damaged(root, error) from error
