"""Which images and metadata each case of a data set has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cases.schema import METADATA, CaseSchema


@dataclass(frozen=True)
class NamedInputs:
    """For each image: its id, its case's row in ``owners``, and its position among the schema's modalities.

    ``metadata`` is ``[case, field]``, as the schema codes it.
    """

    schema: CaseSchema
    image_ids: Sequence[str]
    owners: Ints
    modalities: Ints
    metadata: Floats

    @staticmethod
    def one_image_each(ids: Sequence[str]) -> "NamedInputs":
        n = len(ids)
        return NamedInputs(CaseSchema(), ids, np.arange(n), np.zeros(n, np.int64), np.empty((n, 0), np.float32))

    def images_of(self, modality: str) -> Bools:
        return np.asarray(self.modalities == self.schema.modalities.index(modality))

    def present(self) -> dict[str, Bools]:
        """For each input, the cases that have it. The metadata are there if any field is."""
        cases = np.arange(len(self.metadata))
        found = {name: np.isin(cases, self.owners[self.images_of(name)]) for name in self.schema.modalities}
        if self.schema.metadata.fields:
            found[METADATA] = np.asarray(~np.isnan(self.metadata).all(axis=1))
        return found

    def lacks(self) -> list[tuple[str, ...]]:
        """For each case, the modalities and the fields that it lacks. A single image lacks no modality."""
        absent: dict[str, Bools] = {}
        if self.schema.per == "lesion":
            absent = {name: ~has for name, has in self.present().items() if name != METADATA}
        absent |= {field.name: np.isnan(self.metadata[:, at]) for at, field in enumerate(self.schema.metadata.fields)}
        return [tuple(name for name, rows in absent.items() if rows[row]) for row in range(len(self.metadata))]
