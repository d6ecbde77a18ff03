"""The table of cases, which every command assembles in the same way. A plain image is a case of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cases.coding import level
from dermtail.data.cases.descriptions import Descriptions, ImageRow
from dermtail.data.cases.schema import METADATA, CaseSchema
from dermtail.data.images.decoding import ImageInput
from dermtail.data.kinds import PICTURES, InputKind
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.metadata import kind_of
from dermtail.data.linking import linked, mixed_groups, pairs_within
from dermtail.errors import DermtailError, counted, listing


@dataclass(frozen=True)
class CaseTable:
    """``ids`` and the ``[case, field]`` codes of the ``metadata`` go by case.

    Each image has its id, its content, its case's row in ``owners``, and its position among the schema's
    ``modalities``, which is −1 until an unstated one is told. A case may have no image. ``failures`` says why each
    image that was left out can't be used.
    """

    schema: CaseSchema
    ids: tuple[str, ...]
    metadata: Floats
    image_ids: tuple[str, ...]
    images: tuple[ImageInput, ...]
    owners: Ints
    modalities: Ints
    kind: InputKind = PICTURES
    failures: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    @staticmethod
    def of_images(ids: Sequence[str], images: Sequence[ImageInput] = (), kind: InputKind = PICTURES) -> "CaseTable":
        """A case for each image. The rows of a table of predictions have no ``images``."""
        rows, metadata = np.arange(len(ids)), np.empty((len(ids), 0), np.float32)
        return CaseTable(CaseSchema(), tuple(ids), metadata, tuple(ids), tuple(images), rows, 0 * rows, kind)

    @staticmethod
    def join(tables: Sequence["CaseTable"]) -> "CaseTable":
        starts = np.cumsum([0, *map(len, tables)])
        return replace(
            tables[0],
            ids=tuple(case for each in tables for case in each.ids),
            metadata=np.concatenate([each.metadata for each in tables]),
            image_ids=tuple(image for each in tables for image in each.image_ids),
            images=tuple(image for each in tables for image in each.images),
            owners=np.concatenate([each.owners + start for each, start in zip(tables, starts, strict=False)]),
            modalities=np.concatenate([each.modalities for each in tables]),
        )

    def with_images(self, images: Ints) -> "CaseTable":
        """These images, and only the cases that have one of them."""
        cases, owners = np.unique(self.owners[images], return_inverse=True)
        return replace(
            self,
            ids=tuple(self.ids[row] for row in cases.tolist()),
            metadata=self.metadata[cases],
            image_ids=tuple(self.image_ids[at] for at in images.tolist()),
            images=self.images and tuple(self.images[at] for at in images.tolist()),
            owners=owners,
            modalities=self.modalities[images],
        )

    def images_of(self, modality: str) -> Bools:
        return np.asarray(self.modalities == self.schema.modalities.index(modality))

    def modality_of(self, image: int) -> str:
        return self.schema.modalities[self.modalities[image]]

    def present(self) -> dict[str, Bools]:
        """For each input, the cases that have it. The metadata are there if any field is."""
        cases = np.arange(len(self))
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
        return [tuple(name for name, rows in absent.items() if rows[row]) for row in range(len(self))]

    def labels(self, images: Labels) -> Labels:
        """From the images' labels to the cases'. Lesions that share a patient or a copy of an image share a group."""
        if self.schema.per == "image":
            return images
        owners, firsts = self.owners, np.unique(self.owners, return_index=True)[1]
        if torn := mixed_groups(owners, images.targets):
            examples = []
            for rows in torn[:3]:
                shown = {images.classes[images.targets[row]]: images.ids[row] for row in rows}
                named = " and ".join(f"{label} ({image})" for label, image in shown.items())
                examples.append(f"{self.ids[owners[rows[0]]]} is {named}")
            raise DermtailError(
                f"{counted(len(torn), 'lesion has', 'lesions have')} more than one label: {'; '.join(examples)}. "
                "With --per lesion each needs one. Correct the labels, or the lesions' ids."
            )
        traits = {}
        for name, levels in images.traits.items():
            traits[name], known = levels[firsts], np.flatnonzero(levels != "unknown")
            traits[name][owners[known]] = levels[known]
            traits[name][owners[known][traits[name][owners[known]] != levels[known]]] = (
                "unknown"  # Its images disagree.
            )
        return replace(
            images.take(firsts),
            ids=self.ids,
            groups=linked(owners[pairs_within(images.groups)], len(self)),
            lesions=np.arange(len(self)),
            copies=None if images.copies is None else linked(owners[pairs_within(images.copies)], len(self)),
            traits=traits,
            per="lesion",
        )

    def parts(self, of_images: Ints) -> Ints:
        """Each case's set in a split, in which all its images must lie."""
        if torn := mixed_groups(self.owners, of_images):
            lesions = listing((self.ids[self.owners[rows[0]]] for rows in torn), 5)
            raise DermtailError(
                f"The split divides the images of {len(torn):,} lesions ({lesions}), and with --per lesion each is one "
                "row. Make a split by lesion with `dermtail split`."
            )
        return of_images[np.unique(self.owners, return_index=True)[1]]


def assemble(described: Descriptions, schema: CaseSchema, order: Sequence[str] = ()) -> CaseTable:
    """The cases that some images make for a model of this ``schema``: in a given ``order``, or else as they come."""
    described = described.in_modalities(schema)
    ids = tuple(order or dict.fromkeys([*(row.case for row in described.rows), *described.imageless]))
    numbers, usable = {case: at for at, case in enumerate(ids)}, [row for row in described.rows if not row.fault]
    values = {field.name: case_values(described.rows, ids, field.column) for field in schema.metadata.fields}
    return CaseTable(
        schema,
        ids,
        schema.metadata.code_all(ids, values),
        tuple(row.image for row in usable),
        tuple(row.content for row in usable if row.content is not None),
        np.array([numbers[row.case] for row in usable], np.int64),
        np.array([schema.modalities.index(row.modality) if row.modality else -1 for row in usable], np.int64),
        failures={row.image: row.fault for row in described.rows if row.fault},
    )


def labelled_cases(images: Labels, described: Descriptions, schema: CaseSchema) -> CaseTable:
    """The cases of labelled images, which keep their order. Lesions are sorted by id."""
    rows = described.of(images.ids)
    if schema.per == "image":
        return assemble(Descriptions([replace(row, case=row.image) for row in rows]), schema)
    return assemble(Descriptions(rows), schema, sorted({row.case for row in rows}))


def case_values(rows: Sequence[ImageRow], cases: Sequence[str], column: str) -> list[object]:
    """Each case's one value in a column of metadata. Rows that disagree leave it missing."""
    kind, found = kind_of(column), {case: dict[str, object]() for case in cases}
    for row in rows:
        found[row.case] |= {key: cell for cell in row.metadata.get(column, ()) if (key := level(cell, kind))}
    if torn := [case for case, own in found.items() if len(own) > 1]:
        notes.warn(f"The rows of {listing(torn, 5)} disagree on '{column}', which counts as missing there.")
    return [next(iter(own.values())) if len(own) == 1 else "" for own in found.values()]
