"""The schema of a training set's cases, and their inputs under it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.cases.coding import MetadataCoding, fit_field
from dermtail.data.cases.giveaways import warn_of_giveaway
from dermtail.data.cases.grouping import Grouped, group_images, rows_of
from dermtail.data.cases.named_inputs import NamedInputs
from dermtail.data.cases.schema import IMAGE, METADATA, MOST_MODALITIES, CaseColumns, CaseSchema, Per
from dermtail.data.cases.table import CaseTable, ImageRow, metadata_of
from dermtail.data.labels.labels import Labels
from dermtail.data.names import column_key
from dermtail.errors import DermtailError, counted, listing


@dataclass(frozen=True)
class DescribedImages:
    """The labelled images, what the ``table`` says of each, and the cases that they make."""

    asked: CaseColumns
    table: CaseTable
    rows: list[ImageRow]
    grouped: Grouped

    def named_inputs(self, training: Ints) -> NamedInputs:
        """The metadata are coded by the ``training`` cases alone."""
        labels, asked = self.grouped.labels, self.asked
        by_case: dict[int, list[ImageRow]] = defaultdict(list)
        for owner, row in zip(self.grouped.owners.tolist(), self.rows, strict=True):
            by_case[owner].append(row)
        values = metadata_of({case: by_case[at] for at, case in enumerate(labels.ids)}, self.table)
        fields = [
            fit_field(name, column, [values[row].get(name, "") for row in training])
            for name, column in self.table.columns.items()
        ]
        coding, modalities = MetadataCoding(tuple(fields)), self._modalities()
        schema = CaseSchema(
            cast(Per, asked.per),
            modalities,
            coding,
            asked.modality,
            asked.id_column,
            asked.group_column,
            self.table.ids_by_patient,
        )
        coded = coding.code_all(labels.ids, values)
        for at, field in enumerate(fields):
            warn_of_giveaway(field, coded[training, at], labels.take(training))
        kinds = np.array([modalities.index(schema.modality(row.modality) or "") for row in self.rows])
        return NamedInputs(schema, [row.image for row in self.rows], self.grouped.owners, kinds, coded)

    def _modalities(self) -> tuple[str, ...]:
        if self.asked.modality is None:
            return (IMAGE,)
        counts = Counter(row.modality for row in self.rows)
        spellings = {column_key(name): name for name, _ in counts.most_common()[::-1]}
        if len(spellings) > MOST_MODALITIES:
            raise DermtailError(
                f"--modality {self.asked.modality}: its {len(spellings):,} values ({listing(spellings.values())}) are "
                f"more than the limit of {MOST_MODALITIES}. Merge some, or check the column."
            )
        if taken := spellings.keys() & {METADATA, *map(column_key, self.table.columns)}:
            raise DermtailError(f"A modality is named '{taken.pop()}', as another input is. Rename it.")
        return tuple(spellings[key] for key in sorted(spellings))


def describe_images(images: Labels, table: CaseTable, asked: CaseColumns, skipped: Sequence[str]) -> DescribedImages:
    """``skipped`` has the images that were missing or unreadable."""
    rows = rows_of(images, table)
    if asked.per == "image":
        return DescribedImages(asked, table, rows, Grouped(images, np.arange(len(images))))
    grouped, bad = group_images(images, [row.case for row in rows]), set(skipped)
    if lost := sorted({row.case for row in table.rows if row.image in bad} - set(grouped.labels.ids)):
        subject = counted(len(lost), "lesion has no readable image, and is", "lesions have no readable image, and are")
        notes.warn(f"{subject} left out: {listing(lost, 20)}.")
    return DescribedImages(asked, table, rows, grouped)
