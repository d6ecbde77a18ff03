"""The schema of a training set's cases."""

from collections import Counter
from dataclasses import replace
from typing import cast

from dermtail.data.arrays import Ints
from dermtail.data.cases.coding import MetadataCoding, fit_field
from dermtail.data.cases.descriptions import Descriptions
from dermtail.data.cases.schema import IMAGE, METADATA, MOST_MODALITIES, CaseColumns, CaseSchema, Per
from dermtail.data.cases.table import CaseTable, case_values
from dermtail.data.cases.unfit_metadata import refuse_giveaway, without_identities
from dermtail.data.labels.labels import Labels
from dermtail.data.names import column_key
from dermtail.errors import DermtailError, listing


def image_schema(images: Labels, described: Descriptions, asked: CaseColumns) -> CaseSchema:
    """All of the schema but the metadata, which wait for the split."""
    modalities: tuple[str, ...] = (IMAGE,)
    if asked.modality is not None:
        counts = Counter(row.modality for row in described.of(images.ids))
        spellings = {column_key(name): name for name, _ in counts.most_common()[::-1]}
        if len(spellings) > MOST_MODALITIES:
            raise DermtailError(
                f"--modality {asked.modality}: its {len(spellings):,} values ({listing(spellings.values())}) are "
                f"more than the limit of {MOST_MODALITIES}. Merge some, or check the column."
            )
        if taken := spellings.keys() & {METADATA, *map(column_key, described.columns)}:
            raise DermtailError(f"A modality is named '{taken.pop()}', as another input is. Rename it.")
        modalities = tuple(spellings[key] for key in sorted(spellings))
    columns = (asked.modality, asked.id_column, asked.group_column, described.ids_by_patient)
    return CaseSchema(cast(Per, asked.per), modalities, MetadataCoding(), *columns)


def with_metadata(
    cases: CaseTable, described: Descriptions, labels: Labels, training: Ints, allow_leak: bool
) -> CaseTable:
    """The cases with their metadata, which are coded by the ``training`` cases alone."""
    if not described.columns:
        return cases
    owners = cases.owners.tolist()
    rows = [replace(row, case=cases.ids[at]) for row, at in zip(described.of(cases.image_ids), owners, strict=True)]
    values, fields, trained = {}, [], labels.take(training)
    for name, column in described.columns.items():
        values[name] = case_values(rows, cases.ids, column)
        cells = [values[name][row] for row in training]
        fields.append(without_identities(fit_field(name, column, cells), cells, trained))
    coding = MetadataCoding(tuple(fields))
    codes = coding.code_all(cases.ids, values)
    for at, field in enumerate(fields):
        refuse_giveaway(field, codes[training, at], trained, allow_leak)
    return replace(cases, schema=replace(cases.schema, metadata=coding), metadata=codes)
