"""``seen.csv``: every image that a model was made or tested with, and what it was used for."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import IdIndex, id_key, name_key, positions
from dermtail.data.split import PARTS, Split
from dermtail.data.tables.table import read_table, write_table
from dermtail.errors import DermtailError
from dermtail.model.manifest import Layout, damaged


@dataclass(frozen=True)
class Seen:
    """``folds`` gives the fold that held each image out, from 1, or 0 if none did. ``lesions`` names each image's,
    in a model whose rows are lesions."""

    split: Split
    folds: Ints
    fingerprints: Fingerprints
    lesions: tuple[str, ...] | None = None

    def held_out(self) -> Labels:
        """The cases that some fold held out."""
        rows = np.flatnonzero(self.folds)
        if self.lesions is None:
            return self.split.labels.take(rows)
        firsts = {self.lesions[row]: row for row in rows[::-1].tolist()}
        ids = tuple(sorted(firsts))
        return replace(self.split.labels.take(np.array([firsts[each] for each in ids])), ids=ids, per="lesion")


class SeenIndex:
    """The images that made a model. Its test part chose nothing, so it is not among them."""

    def __init__(self, seen: Seen) -> None:
        rows = seen.split.rows("train", "val")
        self._fingerprints = seen.fingerprints.take(rows)
        self._index = IdIndex([_original(seen.split.labels.ids[row]) for row in rows], "The model")
        self.lesions = frozenset(name_key(seen.lesions[row]) for row in rows) if seen.lesions else frozenset()

    def marks(self, ids: Sequence[str], fingerprints: Fingerprints) -> tuple[str, ...]:
        """``content`` for a copy of such an image, ``id`` for another picture under its id, and otherwise nothing."""
        return tuple(
            "content" if copy else "id" if self._index.matches(_original(image)) else ""
            for image, copy in zip(ids, fingerprints.among(self._fingerprints), strict=True)
        )


def write_seen(root: Path, seen: Seen) -> None:
    """Groups are numbered, so that no patient's id is stored."""
    labels = seen.split.labels
    names, parts = (labels.classes[at] for at in labels.targets), (PARTS[at] for at in seen.split.parts)
    perceptual = (b64encode(each.tobytes()).decode() if each.any() else "" for each in seen.fingerprints.perceptual)
    rows = zip(labels.ids, names, labels.groups, parts, seen.folds, seen.fingerprints.hashes, perceptual, strict=True)
    header = ("image", "label", f"{labels.unit}_number", "split", "fold", "sha256", "print")
    optional = {"lesion_id": seen.lesions, "source": labels.sources}
    more = {name: values for name, values in optional.items() if values is not None}
    whole = ((*row, *(values[at] for values in more.values())) for at, row in enumerate(rows))
    write_table(Layout(root).seen, (*header, *more), whole)


def read_seen(root: Path, classes: tuple[str, ...]) -> Seen:
    try:
        table = read_table(Layout(root).seen)
        ids, names, groups, parts, folds, hashes, coded = (table.cells[column].tolist() for column in table.columns[:7])
        targets, unit = np.array(positions(names, classes), dtype=int), table.columns[2].removesuffix("_number")
        sources = table.cells["source"].to_numpy(object) if "source" in table.columns else None
        labels = Labels(tuple(ids), classes, targets, np.array(groups, dtype=int), unit, sources=sources)
        split = Split(labels, np.array([PARTS.index(part) for part in parts]))
        perceptual = Fingerprints.unknown(len(ids)).perceptual
        for row in np.flatnonzero(table.cells["print"] != ""):
            perceptual[row] = np.frombuffer(b64decode(coded[row]), np.uint8)
        lesions = tuple(table.cells["lesion_id"]) if "lesion_id" in table.columns else None
        return Seen(split, np.array(folds, dtype=int), Fingerprints(tuple(hashes), perceptual), lesions)
    except (DermtailError, ValueError, TypeError, KeyError) as error:
        raise damaged(root, error) from error


def _original(image: str) -> str:
    """ISIC 2019 adds ``_downsampled`` to the ids of some images from earlier years."""
    return "/".join(id_key(image)).removesuffix("_downsampled")
