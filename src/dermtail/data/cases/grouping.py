"""From one row an image to one row a lesion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.data.cases.schema import CaseColumns
from dermtail.data.cases.table import CaseTable, ImageRow, read_case_table
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading
from dermtail.data.linking import linked, mixed_groups, pairs_within
from dermtail.data.names import IdIndex
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError, counted, listing

_REMEDY = "Correct their rows; `train --skip-bad` goes on without them."


@dataclass(frozen=True)
class Grouped:
    """``labels`` has one row a lesion, sorted by id. ``owners`` has each image's row in it."""

    labels: Labels
    owners: Ints

    def parts(self, of_images: Ints) -> Ints:
        """Each lesion's part of a split, in which all its images must lie."""
        if torn := mixed_groups(self.owners, of_images):
            lesions = listing((self.labels.ids[self.owners[rows[0]]] for rows in torn), 5)
            raise DermtailError(
                f"The split divides the images of {len(torn):,} lesions ({lesions}), and with --per lesion each is one "
                "row. Make a split by lesion with `dermtail split`."
            )
        return of_images[np.unique(self.owners, return_index=True)[1]]


def by_lesion(images: Labels, tables: Sequence[TableInput], reading: Reading) -> Grouped:
    """Group the labels that were read from these tables."""
    if not tables:
        raise DermtailError("Folders by class have no lesions. For --per lesion, give a table with a lesion_id column.")
    asked = CaseColumns("lesion", id_column=reading.id_column, group_column=reading.group_column)
    rows = rows_of(images, read_case_table(reading.tables(tables), asked))
    return group_images(images, [row.case for row in rows])


def rows_of(images: Labels, table: CaseTable) -> list[ImageRow]:
    """What the tables say of each labelled image, none of which may have a fault."""
    index = IdIndex([row.image for row in table.rows], "The tables")
    found = index.locate(images.ids, "row", "Add them.")
    rows = [replace(table.rows[at], image=image) for at, image in zip(found, images.ids, strict=True)]
    if faults := [f"{row.image} ({row.fault})" for row in rows if row.fault]:
        raise DermtailError(
            f"{counted(len(faults), 'image', 'images')} can't be placed: {listing(faults, 5)}. {_REMEDY}"
        )
    return rows


def group_images(images: Labels, lesions: Sequence[str]) -> Grouped:
    """``lesions`` names each image's. Lesions that share a patient or a copy of an image share a group."""
    ids, firsts, owners = np.unique(np.array(lesions, dtype=object), return_index=True, return_inverse=True)
    if torn := mixed_groups(owners, images.targets):
        examples = []
        for rows in torn[:3]:
            shown = {images.classes[images.targets[row]]: images.ids[row] for row in rows}
            named = " and ".join(f"{label} ({image})" for label, image in shown.items())
            examples.append(f"{ids[owners[rows[0]]]} is {named}")
        subject = counted(len(torn), "lesion has", "lesions have")
        raise DermtailError(
            f"{subject} more than one label: {'; '.join(examples)}. With --per lesion each needs one. "
            "Correct the labels, or the lesions' ids."
        )
    traits = {}
    for name, levels in images.traits.items():
        traits[name] = levels[firsts]
        known = np.flatnonzero(levels != "unknown")
        traits[name][owners[known]] = levels[known]
        traits[name][owners[known][traits[name][owners[known]] != levels[known]]] = "unknown"  # Its images disagree.
    labels = replace(
        images.take(firsts),
        ids=tuple(ids),
        groups=linked(owners[pairs_within(images.groups)], len(ids)),
        lesions=np.arange(len(ids)),
        copies=None if images.copies is None else linked(owners[pairs_within(images.copies)], len(ids)),
        traits=traits,
        per="lesion",
    )
    return Grouped(labels, owners)
