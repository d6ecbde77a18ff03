"""The table of the images that a model was made or tested with."""

import hashlib
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dermtail.checksums import Stored
from dermtail.data.arrays import Ints
from dermtail.data.dataset import Dataset
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import positions
from dermtail.data.split import PARTS, Split
from dermtail.data.tables.table import stored_table, write_table


@dataclass(frozen=True)
class Seen:
    """The table ``seen.csv``, with a row for each image.

    ``folds`` gives the fold that held each out, from 1, or 0 if none did. ``lesions`` names each one's, in a model
    whose cases are lesions, and ``files`` says where it lay, if it was a file.
    """

    split: Split
    folds: Ints
    fingerprints: Fingerprints
    lesions: tuple[str, ...] | None = None
    files: tuple[str, ...] | None = None

    @staticmethod
    def of(dataset: Dataset, split: Split, folds: Ints) -> "Seen":
        """From the ``split`` and the ``folds`` of the cases."""
        cases = dataset.inputs
        lesions = tuple(cases.ids[row] for row in cases.owners) if cases.schema.per == "lesion" else None
        files = tuple(each.absolute().as_posix() if isinstance(each, Path) else "" for each in dataset.images)
        return Seen(dataset.by_image(split), folds[cases.owners], dataset.fingerprints, lesions, files or None)

    def cases(self, images: Ints) -> Labels:
        """The cases of some of the images."""
        return self.split_of_cases(images).labels

    def split_of_cases(self, images: Ints) -> Split:
        if self.lesions is None:
            return Split(self.split.labels.take(images), self.split.parts[images])
        firsts = {self.lesions[row]: row for row in images[::-1].tolist()}
        ids = tuple(sorted(firsts))
        rows = np.array([firsts[each] for each in ids], int)
        return Split(replace(self.split.labels.take(rows), ids=ids, per="lesion"), self.split.parts[rows])

    def held_out(self) -> Labels:
        return self.cases(np.flatnonzero(self.folds))

    def digests(self) -> frozenset[str]:
        """Of the images that made the model, and of their ids in the ISIC Archive. Its test set chose nothing."""
        rows = self.split.rows("train", "val")
        return frozenset([*self.fingerprints.take(rows).hashes, *map(id_digest, self.split.labels.take(rows).ids)]) - {
            ""
        }

    def write(self, file: Path) -> None:
        labels, prints = self.split.labels, self.fingerprints
        columns = {
            "image": labels.ids,
            "label": [labels.classes[at] for at in labels.targets],
            f"{labels.unit}_number": labels.groups.tolist(),
            "split": [PARTS[at] for at in self.split.parts],
            "fold": self.folds.tolist(),
            "sha256": prints.hashes,
            "print": [b64encode(each.tobytes()).decode() if each.any() else "" for each in prints.perceptual],
            "lesion_id": self.lesions,
            "source": None if labels.sources is None else labels.sources.tolist(),
            "diagnosis": None if labels.foreign is None else labels.foreign.tolist(),
            "file": self.files if any(self.files or ()) else None,
        }
        present = {name: values for name, values in columns.items() if values is not None}
        write_table(file, list(present), zip(*present.values(), strict=True))

    @staticmethod
    def read(file: Stored, classes: tuple[str, ...]) -> "Seen":
        table = stored_table(file)
        ids, names, groups, parts, folds, hashes, coded = (table.cells[column].tolist() for column in table.columns[:7])
        targets, unit = np.array(positions(names, classes), dtype=int), table.columns[2].removesuffix("_number")
        sources, foreign = (
            table.cells[k].to_numpy(object) if k in table.columns else None for k in ("source", "diagnosis")
        )
        labels = Labels(
            tuple(ids), classes, targets, np.array(groups, dtype=int), unit, sources=sources, foreign=foreign
        )
        perceptual = Fingerprints.unknown(len(ids)).perceptual
        for row in np.flatnonzero(table.cells["print"] != ""):
            perceptual[row] = np.frombuffer(b64decode(coded[row]), np.uint8)
        lesions, files = (tuple(table.cells[key]) if key in table.columns else None for key in ("lesion_id", "file"))
        split = Split(labels, np.array([PARTS.index(part) for part in parts]))
        return Seen(split, np.array(folds, dtype=int), Fingerprints(tuple(hashes), perceptual), lesions, files)


def id_digest(image: str) -> str:
    """The archive serves one picture in several sizes, so only its public id knows them all. Other ids have none."""
    found = re.search(r"ISIC_\d{7}(?!\d)", image.upper())
    return hashlib.sha256(found[0].encode()).hexdigest() if found else ""
