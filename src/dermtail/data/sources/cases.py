"""What the sources' tables say of their images' lesions, modalities and metadata, as one table."""

from collections.abc import Sequence
from dataclasses import replace

from dermtail import notes
from dermtail.data.cases.descriptions import Descriptions, ImageRow, read_descriptions
from dermtail.data.cases.schema import CaseColumns
from dermtail.data.download.published import downloaded_tables
from dermtail.data.labels.joining import GROUP_COLUMNS
from dermtail.data.labels.metadata import SUBGROUP_COLUMNS, kind_of, same_scale
from dermtail.data.sources.file import Source
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, listing


def tables_of(source: Source) -> list[Table]:
    return source.reading.tables(source.tables or downloaded_tables(source.images))


def has_field(source: Source, name: str) -> bool:
    """Whether its tables have a column of metadata, under this name or a well-known other one."""
    return any(table.matching([name, *_other_names(name)]) for table in tables_of(source))


def join_descriptions(sources: Sequence[Source], asked: CaseColumns, lenient: bool = False) -> Descriptions:
    """A source may lack its lesions' ids, or a field of the metadata. With ``lenient``, all may lack a field."""
    parts = []
    for source in sources:
        with source.named():
            parts.append(_own_table(source, asked))
    columns = {}
    for name in asked.metadata:
        found = [part.columns[name] for part in parts if name in part.columns]
        if not found and lenient:
            continue
        if not found:
            raise DermtailError(f"--metadata {name}: no source has such a column. Check its name.")
        if kind_of(name) == "skin tone" and len({tuple(same_scale(column)) for column in found}) > 1:
            raise DermtailError(f"The sources' skin tones ({listing(found)}) are on different scales. Name one column.")
        columns[name] = found[0]
    rows, imageless = [], list[str]()
    for source, part in zip(sources, parts, strict=True):
        imageless += [source.qualified(lesion) for lesion in part.imageless]
        for row in part.rows:
            metadata = {
                name if lenient else column: row.metadata.get(part.columns.get(name, ""), [])
                for name, column in columns.items()
            }
            modality = source.modality if source.modality and asked.modality else row.modality
            rows.append(
                ImageRow(source.qualified(row.image), source.qualified(row.case), modality, metadata, row.fault)
            )
    return Descriptions(rows, columns, imageless, any(part.ids_by_patient for part in parts))


def _own_table(source: Source, asked: CaseColumns) -> Descriptions:
    tables, reading = tables_of(source), source.reading
    if not tables:
        raise DermtailError("--per lesion, --modality and --metadata read columns. Give a label table with --labels.")

    def has(names: Sequence[str]) -> bool:
        return any(table.matching(names) for table in tables)

    own = replace(asked, id_column=reading.id_column, group_column=reading.group_column)
    if asked.per == "lesion" and not (reading.group_column or has(GROUP_COLUMNS["lesion"])):
        notes.warn("No table has a column lesion_id, so each image is a case of its own.", public=True)
        own = replace(own, per="image")
    if asked.modality and bool(source.modality) == has([asked.modality]):
        raise DermtailError(
            f"Its images' kind must come from a column '{asked.modality}' or from a key such as "
            f'modality = "dermoscopic". It has {"both" if source.modality else "neither"}; give it one.'
        )
    metadata = [name for name in asked.metadata if has_field(source, name)]
    if absent := [name for name in asked.metadata if name not in metadata]:
        notes.warn(f"No table has {listing(absent)}, so every case lacks that.", public=True)
    own = replace(own, modality=None if source.modality else asked.modality, metadata=metadata)
    return read_descriptions(tables, own)


def _other_names(name: str) -> Sequence[str]:
    kind = kind_of(name)
    if kind == "skin tone" and "skin_tone" not in same_scale(name):
        return same_scale(name)
    return SUBGROUP_COLUMNS.get(kind, ())
