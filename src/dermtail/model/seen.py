"""``seen.csv``: every image that a model was made or tested with, and what it was used for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dermtail.data.split import PARTS, Fold, Split
from dermtail.data.tables import write_table
from dermtail.model.manifest import Layout


def write_seen(root: Path, split: Split, folds: Sequence[Fold], hashes: Sequence[str]) -> None:
    """``fold`` is the fold that held the image out, from 1, or 0 if none did. Groups are numbered, not named."""
    labels = split.labels
    held_by = np.zeros(len(labels), dtype=int)
    for number, fold in enumerate(folds, 1):
        held_by[fold.held_out] = number
    names, parts = (labels.classes[at] for at in labels.targets), (PARTS[at] for at in split.parts)
    rows = zip(labels.ids, names, labels.groups, parts, held_by, hashes, strict=True)
    write_table(Layout(root).seen, ("image", "label", labels.unit + "_number", "split", "fold", "sha256"), rows)
